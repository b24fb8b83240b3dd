/* A session's options, and reading its model. */
#include "trainer/session/session.h"

#include "onnx/intent/evaluation/evaluation.h"
#include "onnx/intent/intent.h"
#include "onnx/intent/training/freezing.h"
#include "ops/training/loss.h"
#include "trainer/session/groups.h"

static weft_status keep_strings(weft_arena *arena, weft_strings *list) {
    const char **items;
    WEFT_TRY_NEW(arena, items, list->count);
    for (int i = 0; i < list->count; i++)
        WEFT_TRY_POINTER(items[i] = weft_arena_string(arena, list->items[i]));
    list->items = items;
    return NULL;
}

weft_status weft_session_configure(weft_session *session, const weft_model_spec *spec) {
    const weft_train_options *options = &spec->options;
    session->options = *options;
    session->trains = spec->trains;
    if (!weft_loss_is_known(options->loss) || (size_t)options->batch_norm > WEFT_BATCH_NORM_FROZEN)
        return weft_refuse("unknown loss or BatchNorm mode");
    if ((size_t)options->device > WEFT_DEVICE_CUDA ||
        (size_t)options->kernels > WEFT_KERNELS_PORTABLE ||
        (size_t)options->precision > WEFT_PRECISION_TF32)
        return weft_refuse("unknown device, kernels or precision");
    WEFT_TRY(keep_strings(&session->arena, &session->options.sample_axes));
    if (options->augment.count && !spec->trains)
        return weft_refuse("--augment applies only in training; give a loss, or leave it out");
    WEFT_TRY(weft_augmentations_parse(&session->arena, options->augment, &session->augmentations));
    WEFT_TRY(weft_optimizer_configure(options, &session->optimizer));
    return weft_groups_parse(&session->arena, options->groups, &session->optimizer);
}

static weft_status read_file(weft_session *session, const char *path, weft_bytes bytes) {
    if (!path && !bytes.data)
        return weft_refuse("no model was given");
    WEFT_TRY(path ? weft_onnx_read(&session->arena, path, &session->file)
                  : weft_onnx_read_bytes(&session->arena, bytes, &session->file));
    weft_onnx_model *model = session->model = weft_onnx_file_model(session->file);
    WEFT_TRY(weft_intent_decide(&session->arena, model));
    model->operators = session->job ? &session->job->operators : NULL;
    for (int i = 0; i < model->input_count; i++)
        if (weft_is_control_input(model->inputs[i].name) ||
            weft_spanned_array(model->inputs[i].name) ||
            weft_added_term_of_input(model->inputs[i].name) >= 0)
            return weft_refuse("%s: the input name \"%s\" is reserved", model->path,
                               model->inputs[i].name);
    for (int i = 0; i < model->initializer_count; i++)
        WEFT_TRY(weft_table_name(&session->arena, &session->initializers,
                                 model->initializers[i].name, &model->initializers[i]));
    return NULL;
}

static weft_status find_outputs(weft_arena *arena, const weft_onnx_model *model, weft_strings names,
                                weft_onnx_outputs *outputs) {
    int *items;
    WEFT_TRY_NEW(arena, items, names.count);
    for (int i = 0; i < names.count; i++)
        WEFT_TRY(weft_onnx_find_output(model, names.items[i], &items[i]));
    *outputs = (weft_onnx_outputs){items, names.count};
    return NULL;
}

weft_status weft_session_read_model(weft_session *session, const weft_model_spec *spec) {
    const weft_train_options *options = &spec->options;
    weft_arena *arena = &session->arena;
    weft_compiler *compiler = &session->compiler;
    weft_strings labels = {0};
    WEFT_TRY(read_file(session, options->model, spec->bytes));
    weft_onnx_model *model = compiler->model = session->model;
    WEFT_TRY(weft_loss_terms_read(arena, model, options, spec->trains, &compiler->terms));
    WEFT_TRY(spec->trains ? weft_loss_terms_labels(arena, compiler->terms, &labels) : NULL);
    WEFT_TRY(find_outputs(arena, model, spec->outputs, &compiler->outputs));
    WEFT_TRY(weft_intent_choose_parameters(model, options->freeze, options->train));
    WEFT_TRY(weft_groups_check(&session->optimizer, model));
    WEFT_TRY(weft_intent_choose_normalization(arena, model, options->normalize, &labels,
                                              &session->normalize));
    WEFT_TRY(weft_intent_choose_evaluation(arena, model, options->eval_random));
    WEFT_TRY(weft_ask_for_action(compiler, WEFT_ACTION_RUN)); /* which shows the inputs it needs */
    WEFT_TRY(weft_signature_list(arena, model, spec->shared, compiler->terms, &session->signature));
    compiler->optimizer = spec->trains ? &session->optimizer : NULL;
    WEFT_TRY(spec->trains ? weft_ask_for_action(compiler, WEFT_ACTION_STEP) : NULL);
    return weft_onnx_check_support(model);
}

void weft_session_advise(const weft_session *session) {
    const weft_core_share *share = &session->share;
    int threads = session->device.threads;
    const weft_candidate *chosen = session->compiler.ranking.candidates;
    const weft_strategy *strategy = chosen ? &chosen->strategy : NULL;
    if (strategy && (strategy->mesh.sizes[WEFT_DATA_AXIS] < weft_rank_count(session->job) ||
                     strategy->micro_batches > 1 || strategy->shard != WEFT_SHARD_NONE))
        weft_job_note(session->job, "layout: %s", weft_describe_strategy(strategy).text);
    if (session->gpus > share->ranks_on_host)
        weft_job_note(session->job, "%d of the %d GPUs of %s are in use; %s", share->ranks_on_host,
                      session->gpus, session->cores.host,
                      weft_rank_count(session->job) > 1 ? "start one rank for each"
                                                        : "--gpus N uses more");
    if (session->gpus)
        return;
    if (share->ranks_on_host > share->used_on_host)
        weft_job_note(session->job, "%d ranks share %d cores on %s; fewer ranks would be faster",
                      share->ranks_on_host, share->used_on_host, session->cores.host);
    else if (threads > share->threads)
        weft_job_note(session->job, "--threads %d is more than a rank has cores (%d); leave it out",
                      threads, share->threads);
    else if (weft_rank_count(session->job) > 1 &&
             2 * share->used_on_host <= session->cores.on_host &&
             session->cores.limits[WEFT_CPU_QUOTA][0].amount == 0)
        weft_job_note(session->job,
                      "the ranks are bound to %d of the %d cores of %s; to use them "
                      "all, start more ranks or pass mpirun --bind-to none",
                      share->used_on_host, session->cores.on_host, session->cores.host);
}
