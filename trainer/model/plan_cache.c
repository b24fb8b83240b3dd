/* Planning a batch of new sizes. All ranks see the same keys, so they keep and drop alike. */
#include "trainer/model/plan_cache.h"

#include "coordinator/partition/partition.h"
#include "devices/cpu/cpu.h"
#include "onnx/import/import.h"

static weft_status describe_feed(weft_arena *arena, const weft_onnx_model *onnx,
                                 const weft_batch *batch, weft_onnx_feed *feed) {
    weft_tensor *inputs;
    bool *batched;
    WEFT_TRY_NEW(arena, inputs, onnx->input_count);
    WEFT_TRY_NEW(arena, batched, onnx->input_count);
    for (int i = 0; i < onnx->input_count; i++) {
        inputs[i] =
            (weft_tensor){.data = batch->inputs[i].decides ? batch->inputs[i].own.data : NULL,
                          .dtype = onnx->inputs[i].dtype,
                          .shape = weft_batch_shape(batch, i)};
        batched[i] = batch->inputs[i].has_rows;
    }
    *feed = (weft_onnx_feed){onnx, inputs, batched, .rows = batch->samples,
                             .evaluate = weft_cpu_evaluate};
    return NULL;
}

static bool one_rank_has_all_rows(const weft_batch *batch) {
    int rank = 0;
    while (batch->samples && batch->bounds[rank + 1] == 0)
        rank++;
    return batch->bounds[rank + 1] == batch->samples;
}

static weft_status build_step(weft_model *model, const weft_batch *batch, weft_cached_plan *cached,
                              weft_graph *step, weft_step_facts *facts) {
    weft_onnx_model *onnx = model->session.model;
    bool infers = batch->action == WEFT_ACTION_RUN;
    weft_batch_questions questions =
        weft_training_questions(&model->options, model->signature.loss_output);
    weft_batch_intent intent;
    weft_step_request request = {.purpose = infers ? WEFT_INFERENCE : WEFT_TRAINING,
                                 .optimizer =
                                     batch->action == WEFT_ACTION_STEP ? &model->optimizer : NULL,
                                 .precision = model->session.compiler.precision,
                                 .batch_norm = model->options.batch_norm,
                                 .defers_faults = model->session.device.driver != NULL};
    if (batch->count > onnx->input_count)
        request.label_shape = questions.loss.label_shape =
            weft_batch_shape(batch, onnx->input_count);
    questions.has_loss = !infers;
    WEFT_TRY(weft_onnx_ask_for(onnx, infers ? WEFT_ONNX_ALL_OUTPUTS : questions.loss.output));
    WEFT_TRY(weft_onnx_check_support(onnx));
    WEFT_TRY(describe_feed(step->arena, onnx, batch, &request.feed));
    request.feed.trains = model->trains;
    WEFT_TRY(weft_intent_of_batch(step->arena, &request.feed, &questions, &intent));
    if (!one_rank_has_all_rows(batch))
        WEFT_TRY(weft_within(weft_check_sample_axis(step->arena, &intent.axes), "%s", onnx->path));
    for (int i = 0; i < onnx->output_count; i++) {
        weft_sample_axis on = intent.axes.outputs[i].on;
        cached->has_rows[i] = on.axis == 0 && on.outer == 1 && on.inner == 1;
    }
    request.target = intent.target;
    return weft_build_step(&request, step, facts);
}

/* By now the files' names may lead to other files, such as the saved model. The coordinator still
 * has those that it opened. */
static void take_weights_from_coordinator(weft_graph *step) {
    for (int i = 0; i < step->value_count; i++)
        if (step->values[i]->source.kind == WEFT_FROM_FILE)
            step->values[i]->source = (weft_source){.kind = WEFT_FROM_COORDINATOR};
}

static weft_status compile(weft_model *model, weft_arena *scratch, const weft_batch *batch,
                           weft_cached_plan *cached, weft_bytes *bytes) {
    weft_compiler *compiler = &model->session.compiler;
    bool infers = batch->action == WEFT_ACTION_RUN;
    weft_graph step = {.arena = scratch};
    weft_step_facts facts;
    weft_plan plan;
    WEFT_TRY(build_step(model, batch, cached, &step, &facts));
    if (cached != model->plan_cache)
        take_weights_from_coordinator(&step);
    cached->classes = facts.classes;
    compiler->homes.rows = cached->keeps_rows ? batch->bounds : NULL;
    WEFT_TRY(weft_within(weft_compile_step(compiler, scratch, &step,
                                           infers ? WEFT_INFERENCE : WEFT_TRAINING, batch->samples,
                                           &plan),
                         "%s", model->session.model->path));
    if (infers && cached->keeps_rows)
        WEFT_TRY(weft_leave_rows_in_place(&plan, cached->has_rows, batch->bounds));
    return weft_plan_encode(scratch, &plan, bytes);
}

/* What a branch alone holds goes with it. */
static weft_status check_branch(const weft_worker *branch) {
    for (int i = 0; i < weft_worker_variable_count(branch); i++) {
        const weft_local_variable *variable = weft_worker_variable_at(branch, i);
        if (variable->changes)
            return weft_refuse(
                "this batch trains \"%s\", which the example did not; open the model "
                "with an example that does",
                variable->name);
    }
    return NULL;
}

static weft_status plan(weft_model *model, weft_arena *scratch, const weft_batch *batch,
                        weft_cached_plan *cached) {
    weft_session *session = &model->session;
    weft_job *job = session->job;
    bool is_first = cached == model->plan_cache;
    bool is_cut = batch->action != WEFT_ACTION_RUN && model->options.micro_batches > 1;
    weft_bytes bytes = {0};
    int outputs = model->signature.outputs.count;
    WEFT_TRY_NEW(&cached->arena, cached->has_rows, outputs);
    cached->keeps_rows =
        weft_job_size(job) == 1 || (model->options.parallel.data == weft_job_size(job) && !is_cut);
    WEFT_TRY(weft_job_agree(
        job, weft_is_coordinator(job) ? compile(model, scratch, batch, cached, &bytes) : NULL));
    WEFT_TRY(weft_comm_broadcast(job->comm, &cached->classes, sizeof cached->classes));
    WEFT_TRY(weft_comm_broadcast(job->comm, cached->has_rows, (size_t)outputs * sizeof(bool)));
    cached->worker = session->worker;
    if (!is_first)
        WEFT_TRY(weft_worker_branch(&cached->arena, session->worker, &cached->worker));
    WEFT_TRY(weft_session_bind(session, is_first ? &session->arena : &cached->arena, cached->worker,
                               bytes, &cached->program));
    if (!is_first)
        WEFT_TRY(weft_job_agree(job, check_branch(cached->worker)));
    return weft_session_load(session, cached->worker);
}

static void drop(weft_cached_plan *cached) {
    weft_arena_release(&cached->arena);
    *cached = (weft_cached_plan){0};
}

weft_status weft_plan_cache_get(weft_model *model, const weft_batch *batch,
                                weft_cached_plan **cached) {
    weft_cached_plan *all = model->plan_cache, *oldest = all->program ? all + 1 : all;
    for (*cached = all; *cached < all + WEFT_PLAN_CACHE_SIZE; ++*cached) {
        if ((*cached)->program && (*cached)->key == batch->key) {
            (*cached)->used_at = ++model->uses;
            return NULL;
        }
        if (*cached != all && (*cached)->used_at < oldest->used_at)
            oldest = *cached;
    }
    weft_arena scratch = {0};
    drop(*cached = oldest);
    weft_status status = plan(model, &scratch, batch, oldest);
    weft_arena_release(&scratch);
    oldest->key = batch->key;
    oldest->used_at = ++model->uses;
    if (status && !weft_job_failed_alone(model->session.job))
        drop(oldest);
    return status;
}
