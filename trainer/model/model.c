/* Opening and closing a model. */
#include <stdlib.h>
#include <string.h>

#include "core/fingerprint.h"
#include "onnx/intent/training/warnings.h"
#include "trainer/model/plan_cache.h"

void weft_model_options_init(weft_model_options *options, size_t size) {
    weft_train_options same = WEFT_TRAIN_OPTIONS;
    weft_model_options all = {.size = size, .optimizer = same.optimizer, .keep = same.keep};
    all.learning_rate = all.momentum = all.weight_decay = all.beta1 = all.beta2 = all.epsilon = NAN;
    memcpy(options, &all, size < sizeof all ? size : sizeof all);
}

static weft_train_options as_training(const weft_model_options *given, int ranks) {
    const weft_parallel *mesh = &given->parallel;
    bool has_mesh = mesh->data || mesh->pipeline || mesh->tensor;
    return (weft_train_options){.loss = given->loss,
                                .optimizer = given->optimizer,
                                .learning_rate = given->learning_rate,
                                .momentum = given->momentum,
                                .weight_decay = given->weight_decay,
                                .beta1 = given->beta1,
                                .beta2 = given->beta2,
                                .epsilon = given->epsilon,
                                .sparse_update = given->sparse_update,
                                .schedule = given->schedule,
                                .warmup = given->warmup,
                                .steps = given->steps,
                                .clip_norm = given->clip_norm,
                                .seed = given->seed,
                                .batch_norm = given->batch_norm,
                                .class_axis = given->class_axis,
                                .output_holds = given->output_holds,
                                .keep = given->keep,
                                .eval_random = given->eval_random,
                                .resume = true,
                                .parallel = has_mesh ? *mesh : (weft_parallel){.data = ranks},
                                .micro_batches = given->micro_batches ? given->micro_batches : 1};
}

static weft_status check_strings(const char *field, weft_strings list) {
    bool whole = list.count == 0 || (list.count > 0 && list.items);
    for (int i = 0; whole && i < list.count; i++)
        whole = list.items[i] != NULL;
    return whole
               ? NULL
               : weft_refuse("`%s` has a count of %d, but not so many strings", field, list.count);
}

static weft_status keep_strings(weft_arena *arena, weft_strings given, weft_strings *kept) {
    const char **items;
    WEFT_TRY_NEW(arena, items, given.count);
    for (int i = 0; i < given.count; i++)
        WEFT_TRY_POINTER(items[i] = weft_arena_string(arena, given.items[i]));
    *kept = (weft_strings){items, given.count};
    return NULL;
}

static weft_status check_options(weft_model *model, const weft_model_options *given,
                                 weft_model_options *options) {
    WEFT_TRY(weft_copy_options(options, given));
    model->trains = !options->inference_only;
    model->options = as_training(options, weft_job_size(model->session.job));
    model->session.bytes = (weft_bytes){options->bytes, options->byte_count};
    if (options->path && options->bytes)
        return weft_refuse("a model has a `path` or `bytes`, but both are given");
    if ((size_t)options->loss > WEFT_LOSS_OUTPUT ||
        (size_t)options->batch_norm > WEFT_BATCH_NORM_FROZEN)
        return weft_refuse("unknown loss or BatchNorm mode");
    WEFT_TRY(check_strings("shared", options->shared));
    WEFT_TRY(check_strings("sample_axes", options->sample_axes));
    WEFT_TRY(
        keep_strings(&model->session.arena, options->sample_axes, &model->options.sample_axes));
    WEFT_TRY(check_strings("freeze", options->freeze));
    WEFT_TRY(check_strings("train", options->train));
    WEFT_TRY(check_strings("normalize", options->normalize));
    WEFT_TRY(check_strings("eval_random", options->eval_random));
    if (options->keep < 1)
        return weft_refuse("`keep` is %d, but must be at least 1", options->keep);
    if (options->schedule != WEFT_SCHEDULE_CONSTANT && options->steps < 1)
        return weft_refuse("a schedule needs its length in `steps`");
    return weft_optimizer_configure(&model->options, &model->optimizer);
}

/* Each rank acts on these by itself, so a difference would part the replicas or stall them. Of most
 * other options, only the coordinator's are read. */
static weft_status check_alike(const weft_model *model, weft_precision precision) {
    const weft_train_options *own = &model->options;
    const struct {
        const char *field;
        uint64_t number;
    } fields[] = {
        {"inference_only", model->trains},
        {"loss", own->loss},
        {"learning_rate", weft_checksum(&model->optimizer.learning_rate, sizeof(double), 0)},
        {"schedule", own->schedule},
        {"warmup", (uint64_t)own->warmup},
        {"steps", (uint64_t)own->steps},
        {"seed", own->seed},
        {"precision", precision},
        {"parallel", weft_checksum(&own->parallel, sizeof own->parallel, 0)},
        {"micro_batches", (uint64_t)own->micro_batches}};
    weft_job *job = model->session.job;
    for (int i = 0; i < WEFT_COUNT_OF(fields); i++) {
        bool alike;
        WEFT_TRY(weft_comm_all_equal(job->comm, fields[i].number, &alike));
        if (!alike)
            return weft_job_agree(
                job, weft_refuse("the ranks differ in the option `%s`; all must give the same",
                                 fields[i].field));
    }
    return NULL;
}

static weft_status warn(weft_model *model) {
    weft_session *session = &model->session;
    weft_strings warnings = {0};
    if (weft_is_coordinator(session->job))
        WEFT_TRY(weft_onnx_list_warnings(&session->arena, session->model, model->options.batch_norm,
                                         &warnings));
    for (int i = 0; i < warnings.count; i++)
        weft_job_note(session->job, "%s", warnings.items[i]);
    return NULL;
}

static weft_status open_model(weft_model *model, const weft_model_options *given,
                              weft_tensors example) {
    weft_session *session = &model->session;
    weft_model_options options = WEFT_MODEL_OPTIONS;
    weft_batch batch;
    weft_cached_plan *first;
    WEFT_TRY(weft_job_agree(session->job, check_options(model, given, &options)));
    WEFT_TRY(check_alike(model, options.precision));
    weft_machine_options machine = {.parallel = model->options.parallel,
                                    .device = options.device,
                                    .kernels = options.kernels,
                                    .threads = options.threads,
                                    .precision = options.precision,
                                    .micro_batches = model->options.micro_batches,
                                    .shard = options.shard};
    WEFT_TRY(weft_session_open(session, options.path, &machine, options.freeze, options.train));
    WEFT_TRY(weft_session_normalize(session, options.normalize,
                                    model->trains && options.loss != WEFT_LOSS_OUTPUT));
    WEFT_TRY(
        weft_normalizations_parse(&session->arena, session->normalize, &model->normalizations));
    WEFT_TRY(weft_session_settle_random(session, options.eval_random, !model->trains));
    weft_worker_borrow_inputs(session->worker);
    WEFT_TRY(weft_signature_share(session, options.shared, options.output, &model->signature));
    WEFT_TRY(weft_batch_take(model, model->trains ? WEFT_ACTION_STEP : WEFT_ACTION_RUN, example,
                             true, &batch));
    WEFT_TRY(weft_plan_cache_get(model, &batch, &first));
    if (!model->trains)
        return NULL;
    WEFT_TRY(weft_job_agree(session->job, warn(model)));
    weft_run_givens givens = {.options = &model->options,
                              .optimizer = &model->optimizer,
                              .output =
                                  model->signature.outputs.items[model->signature.loss_output].name,
                              .steps = options.steps};
    return weft_checkpoints_start(session, &givens, &model->checkpoints);
}

weft_status weft_model_open(weft_job *job, const weft_model_options *options, weft_tensors example,
                            weft_model **model) {
    weft_arena scratch = {0};
    weft_model *made = calloc(1, sizeof *made);
    *model = NULL;
    WEFT_TRY_POINTER(made);
    made->session.job = job;
    weft_status status = weft_model_enter(made, &scratch);
    status = status ? status : open_model(made, options, example);
    status = weft_model_leave(made, &scratch, status);
    if (status)
        weft_model_close(made);
    else
        *model = made;
    return status;
}

/* A rank that has failed alone may have sums in flight, so its memory is left to the abort. */
void weft_model_close(weft_model *model) {
    if (!model || model->broken)
        return;
    weft_arena scratch = {0};
    weft_status_free(weft_cpu_use_threads(&scratch, model->session.device.threads));
    weft_arena_release(&model->lent);
    for (int i = 0; i < WEFT_PLAN_CACHE_SIZE; i++)
        weft_arena_release(&model->plan_cache[i].arena);
    weft_arena_release(&model->session.arena);
    weft_arena_release(&scratch);
    free(model);
}

weft_status weft_model_enter(weft_model *model, weft_arena *scratch) {
    model->session.job->failed_together = false;
    if (model->broken)
        return weft_fail("the model has failed on this rank alone, so the job must be aborted");
    return weft_cpu_use_threads(scratch, model->session.device.threads);
}

weft_status weft_model_leave(weft_model *model, weft_arena *scratch, weft_status status) {
    model->broken |= status && weft_job_failed_alone(model->session.job);
    weft_arena_release(scratch);
    return weft_session_blame(&model->session, status);
}

weft_status weft_model_check_trains(const weft_model *model) {
    return model->trains
               ? NULL
               : weft_job_agree(model->session.job,
                                weft_refuse("the model was opened with `inference_only`"));
}
