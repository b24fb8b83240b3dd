/* Opening and ending a session. */
#include "trainer/model/session.h"

#include <math.h>
#include <string.h>

#include "onnx/intent/evaluation/evaluation.h"
#include "onnx/intent/intent.h"
#include "onnx/intent/training/parameters.h"

enum {
    MAX_THREADS = WEFT_MAX_CORES
};

static weft_status check_options(const weft_machine_options *options) {
    if ((size_t)options->device > WEFT_DEVICE_CUDA ||
        (size_t)options->kernels > WEFT_KERNELS_PORTABLE ||
        (size_t)options->precision > WEFT_PRECISION_BF16)
        return weft_refuse("unknown device, kernels or precision");
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return weft_refuse("--threads is %d, but must be from 1 to %d", options->threads,
                           MAX_THREADS);
    return NULL;
}

/* `sizes` is room for a size for each rank. */
static weft_status find_least_memory(weft_session *session, double own, size_t *sizes) {
    int ranks = weft_job_size(session->job);
    double *all;
    WEFT_TRY_NEW(&session->arena, all, ranks);
    for (int r = 0; r < ranks; r++)
        sizes[r] = sizeof own;
    WEFT_TRY(weft_comm_all_gather(session->job->comm, &own, all, sizes));
    session->host_memory = own;
    for (int r = 0; r < ranks; r++)
        session->host_memory = fmin(session->host_memory, all[r]);
    return NULL;
}

static weft_status share_cores(weft_session *session) {
    weft_comm *comm = session->job->comm;
    int ranks = weft_comm_size(comm);
    weft_cores *all;
    size_t *sizes;
    WEFT_TRY(weft_job_agree(session->job, weft_cores_find(&session->cores)));
    WEFT_TRY_NEW(&session->arena, all, ranks);
    WEFT_TRY_NEW(&session->arena, sizes, ranks);
    for (int r = 0; r < ranks; r++)
        sizes[r] = sizeof *all;
    WEFT_TRY(weft_comm_all_gather(comm, &session->cores, all, sizes));
    session->share = weft_cores_share(all, ranks, weft_comm_rank(comm));
    for (int r = 0; r < weft_comm_rank(comm); r++)
        session->local_rank += strcmp(all[r].host, session->cores.host) == 0;
    return find_least_memory(
        session, weft_cores_allowance(all, ranks, weft_comm_rank(comm), WEFT_MEMORY_BYTES), sizes);
}

weft_status weft_session_read_model(weft_session *session, const char *path, weft_strings freeze,
                                    weft_strings train) {
    if (!path && !session->bytes.data)
        return weft_refuse("no model was given");
    WEFT_TRY(path ? weft_onnx_read(&session->arena, path, &session->file)
                  : weft_onnx_read_bytes(&session->arena, session->bytes, &session->file));
    weft_onnx_model *model = session->model = weft_onnx_file_model(session->file);
    WEFT_TRY(weft_intent_decide(&session->arena, model));
    model->operators = session->job ? &session->job->operators : NULL;
    for (int i = 0; i < model->input_count; i++)
        if (weft_is_control_input(model->inputs[i].name) ||
            weft_spanned_array(model->inputs[i].name))
            return weft_refuse("%s: the input name \"%s\" is reserved", model->path,
                               model->inputs[i].name);
    for (int i = 0; i < model->initializer_count; i++)
        WEFT_TRY(weft_table_name(&session->arena, &session->initializers,
                                 model->initializers[i].name, &model->initializers[i]));
    return weft_intent_choose_parameters(model, freeze, train);
}

static weft_status start_coordinator(weft_session *session, const char *model,
                                     const weft_machine_options *options, weft_strings freeze,
                                     weft_strings train) {
    int per_node = session->share.ranks_on_host;
    bool gpu = session->device.driver != NULL;
    weft_strategy_options strategy = {
        weft_job_size(session->job),   options->parallel,
        options->micro_batches,        options->shard,
        (double)options->memory_limit, gpu ? session->gpu_memory : session->host_memory};
    WEFT_TRY(weft_compiler_start(&session->arena, strategy, options->plan, &session->compiler));
    session->compiler.precision = options->precision;
    session->compiler.machine =
        gpu ? weft_gpu_machine(per_node) : weft_cpu_machine(session->device.threads, per_node);
    return weft_session_read_model(session, model, freeze, train);
}

weft_status weft_session_open(weft_session *session, const char *model,
                              const weft_machine_options *options, weft_strings freeze,
                              weft_strings train) {
    weft_job *job = session->job;
    WEFT_TRY(weft_job_agree(job, check_options(options)));
    WEFT_TRY(share_cores(session));
    WEFT_TRY(weft_session_open_device(session, options));
    return weft_job_agree(job, weft_is_coordinator(job)
                                   ? start_coordinator(session, model, options, freeze, train)
                                   : NULL);
}

weft_status weft_session_normalize(weft_session *session, weft_strings flags, bool labelled) {
    weft_job *job = session->job;
    weft_arena *arena = &session->arena;
    weft_strings chosen = {0};
    bool coordinates = weft_is_coordinator(job);
    WEFT_TRY(weft_job_agree(job, coordinates ? weft_intent_choose_normalization(
                                                   arena, session->model, flags, labelled, &chosen)
                                             : NULL));
    WEFT_TRY(weft_comm_broadcast(job->comm, &chosen.count, sizeof chosen.count));
    const char **texts;
    WEFT_TRY_NEW(arena, texts, chosen.count);
    for (int i = 0; i < chosen.count; i++) {
        size_t size = chosen.items ? strlen(chosen.items[i]) + 1 : 0;
        WEFT_TRY(weft_comm_broadcast(job->comm, &size, sizeof size));
        char *text = chosen.items ? weft_arena_string(arena, chosen.items[i])
                                  : weft_arena_alloc(arena, 1, size);
        WEFT_TRY_POINTER(texts[i] = text);
        WEFT_TRY(weft_comm_broadcast(job->comm, text, size));
    }
    session->normalize = (weft_strings){texts, chosen.count};
    for (int i = flags.count; i < chosen.count; i++)
        weft_job_note(job, "the model was trained with --normalize %s, which still applies",
                      texts[i]);
    return NULL;
}

weft_status weft_session_settle_random(weft_session *session, weft_strings flags, bool infers) {
    weft_onnx_model *model = session->model;
    WEFT_TRY(weft_job_agree(
        session->job, model ? weft_intent_choose_evaluation(&session->arena, model, flags) : NULL));
    const weft_onnx_node *node = model && infers ? weft_intent_doubtful_draw(model) : NULL;
    if (node)
        weft_job_note(session->job, "%s node %s draws as written; %s", node->type, node->name,
                      node->doubt);
    return NULL;
}

static const weft_onnx_initializer *find_weights(void *context, const char *name) {
    const weft_session *session = context;
    return weft_table_find(&session->initializers, name);
}

/* A branch takes from the model's mappings only the weights that it alone holds, and the constants
 * in its plan. If it needs none, those files may have been written over meanwhile. */
static weft_status check_what_was_loaded(const weft_session *session, const weft_worker *worker) {
    if (worker == session->worker)
        return weft_onnx_check_files(session->file);
    for (int i = 0; i < session->model->initializer_count; i++) {
        const weft_onnx_initializer *one = &session->model->initializers[i];
        bool needed = weft_shape_count(&one->shape) <= WEFT_MAX_FOLDED_ELEMENTS ||
                      weft_worker_find_variable(worker, one->name);
        if (needed && !weft_worker_find_variable(session->worker, one->name))
            WEFT_TRY(weft_onnx_check_intact(session->file, one));
    }
    return NULL;
}

/* A file that has changed may be why the loading failed, so that error comes first. */
static weft_status agree_on_loading(weft_session *session, const weft_worker *worker,
                                    weft_status loaded) {
    weft_status changed = session->file ? check_what_was_loaded(session, worker) : NULL;
    return weft_job_agree(session->job, weft_first_error(changed, loaded));
}

weft_status weft_session_load(weft_session *session, weft_worker *worker) {
    WEFT_TRY(agree_on_loading(session, worker, weft_worker_load(worker)));
    WEFT_TRY(weft_job_agree(session->job,
                            weft_within(weft_worker_connect(worker),
                                        "joining the GPUs (--transport mpi does without NCCL)")));
    WEFT_TRY(weft_worker_receive_weights(worker, find_weights, session));
    return agree_on_loading(session, worker, NULL);
}

void weft_session_advise(const weft_session *session) {
    const weft_core_share *share = &session->share;
    int threads = session->device.threads;
    const weft_candidate *chosen = session->compiler.ranking.candidates;
    const weft_strategy *strategy = chosen ? &chosen->strategy : NULL;
    if (strategy && (strategy->mesh.sizes[WEFT_DATA_AXIS] < weft_job_size(session->job) ||
                     strategy->micro_batches > 1 || strategy->shard != WEFT_SHARD_NONE))
        weft_job_note(session->job, "layout: %s", weft_describe_strategy(strategy).text);
    if (session->gpus > share->ranks_on_host)
        weft_job_note(session->job, "%d of the %d GPUs of %s are in use; %s", share->ranks_on_host,
                      session->gpus, session->cores.host,
                      weft_job_size(session->job) > 1 ? "start one rank for each"
                                                      : "--gpus N uses more");
    if (session->gpus)
        return;
    if (share->ranks_on_host > share->used_on_host)
        weft_job_note(session->job, "%d ranks share %d cores on %s; fewer ranks would be faster",
                      share->ranks_on_host, share->used_on_host, session->cores.host);
    else if (threads > share->threads)
        weft_job_note(session->job, "--threads %d is more than a rank has cores (%d); leave it out",
                      threads, share->threads);
    else if (weft_job_size(session->job) > 1 && 2 * share->used_on_host <= session->cores.on_host &&
             session->cores.limits[WEFT_CPU_QUOTA][0].amount == 0)
        weft_job_note(session->job,
                      "the ranks are bound to %d of the %d cores of %s; to use them "
                      "all, start more ranks or pass mpirun --bind-to none",
                      share->used_on_host, session->cores.on_host, session->cores.host);
}

weft_status weft_session_blame(const weft_session *session, weft_status status) {
    if (!status || !weft_job_failed_alone(session->job))
        return status;
    status = weft_within(status, "rank %d on %s", weft_job_rank(session->job), session->cores.host);
    return weft_recode(status, WEFT_FAILED);
}

weft_status weft_session_end(weft_session *session, weft_status status) {
    /* Alone, the transport may still be summing into the arena, which the abort will take along. */
    if (!status || !weft_job_failed_alone(session->job))
        weft_arena_release(&session->arena);
    return weft_session_blame(session, status);
}
