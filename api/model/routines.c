/* Planning a batch of new sizes. All ranks see the same keys, so they keep and drop alike. */
#include "api/model/routines.h"

#include "coordinator/partition.h"
#include "devices/cpu/cpu.h"
#include "ops/onnx/import.h"

static weft_status build_step(weft_model *model, const weft_batch *batch, weft_graph *step,
                              weft_step_facts *facts) {
    weft_onnx_model *onnx = model->session.model;
    bool infers = batch->action == WEFT_ACTION_RUN;
    weft_tensor *inputs;
    WEFT_TRY_NEW(step->arena, inputs, onnx->input_count);
    for (int i = 0; i < onnx->input_count; i++)
        inputs[i] =
            (weft_tensor){.data = batch->inputs[i].decides ? batch->inputs[i].own.data : NULL,
                          .dtype = onnx->inputs[i].dtype,
                          .shape = weft_batch_shape(batch, i)};
    weft_step_request request = {.model = onnx,
                                 .purpose = infers ? WEFT_INFERENCE : WEFT_TRAINING,
                                 .inputs = inputs,
                                 .evaluate = weft_cpu_evaluate,
                                 .loss = model->options.loss,
                                 .output = model->outline.loss_output,
                                 .class_place = model->class_place,
                                 .optimizer =
                                     batch->action == WEFT_ACTION_STEP ? &model->optimizer : NULL,
                                 .batch_norm = model->options.batch_norm,
                                 .defers_faults = model->session.device.driver != NULL};
    if (batch->count > onnx->input_count)
        request.label_shape = weft_batch_shape(batch, onnx->input_count);
    WEFT_TRY(weft_onnx_ask_for(onnx, infers ? WEFT_ONNX_ALL_OUTPUTS : request.output));
    WEFT_TRY(weft_onnx_check_support(onnx));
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
                           weft_routine *routine, weft_bytes *bytes) {
    weft_compiler *compiler = &model->session.compiler;
    bool infers = batch->action == WEFT_ACTION_RUN;
    weft_graph step = {.arena = scratch};
    weft_step_facts facts;
    weft_plan plan;
    WEFT_TRY(build_step(model, batch, &step, &facts));
    if (routine != model->routines)
        take_weights_from_coordinator(&step);
    routine->classes = facts.classes;
    compiler->homes.rows = routine->keeps_rows ? batch->bounds : NULL;
    WEFT_TRY(weft_within(weft_compile_step(compiler, scratch, &step,
                                           infers ? WEFT_INFERENCE : WEFT_TRAINING, batch->samples,
                                           &plan),
                         "%s", model->session.model->path));
    if (infers && routine->keeps_rows)
        WEFT_TRY(weft_leave_rows_in_place(&plan, batch->bounds));
    return weft_plan_encode(scratch, &plan, bytes);
}

/* What a branch alone holds goes with it. */
static weft_status check_branch(const weft_worker *branch) {
    for (int i = 0; i < weft_worker_variable_count(branch); i++) {
        const weft_held *held = weft_worker_variable_at(branch, i);
        if (held->changes)
            return weft_refuse(
                "this batch trains \"%s\", which the example did not; open the model "
                "with an example that does",
                held->name);
    }
    return NULL;
}

static weft_status plan(weft_model *model, weft_arena *scratch, const weft_batch *batch,
                        weft_routine *routine) {
    weft_session *session = &model->session;
    weft_job *job = session->job;
    bool is_first = routine == model->routines;
    bool is_cut = batch->action != WEFT_ACTION_RUN && model->options.micro_batches > 1;
    weft_bytes bytes = {0};
    routine->keeps_rows =
        weft_job_size(job) == 1 || (model->options.parallel.data == weft_job_size(job) && !is_cut);
    WEFT_TRY(weft_job_agree(
        job, weft_is_coordinator(job) ? compile(model, scratch, batch, routine, &bytes) : NULL));
    WEFT_TRY(weft_comm_broadcast(job->comm, &routine->classes, sizeof routine->classes));
    routine->worker = session->worker;
    if (!is_first)
        WEFT_TRY(weft_worker_branch(&routine->arena, session->worker, &routine->worker));
    WEFT_TRY(weft_session_bind(session, is_first ? &session->arena : &routine->arena,
                               routine->worker, bytes, &routine->program));
    if (!is_first)
        WEFT_TRY(weft_job_agree(job, check_branch(routine->worker)));
    return weft_session_load(session, routine->worker);
}

static void drop(weft_routine *routine) {
    weft_arena_release(&routine->arena);
    *routine = (weft_routine){0};
}

weft_status weft_routine_for(weft_model *model, const weft_batch *batch, weft_routine **routine) {
    weft_routine *all = model->routines, *oldest = all->program ? all + 1 : all;
    for (*routine = all; *routine < all + WEFT_MAX_ROUTINES; ++*routine) {
        if ((*routine)->program && (*routine)->key == batch->key) {
            (*routine)->used_at = ++model->uses;
            return NULL;
        }
        if (*routine != all && (*routine)->used_at < oldest->used_at)
            oldest = *routine;
    }
    weft_arena scratch = {0};
    drop(*routine = oldest);
    weft_status status = plan(model, &scratch, batch, oldest);
    weft_arena_release(&scratch);
    oldest->key = batch->key;
    oldest->used_at = ++model->uses;
    if (status && !weft_job_failed_alone(model->session.job))
        drop(oldest);
    return status;
}
