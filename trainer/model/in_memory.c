/* From a caller's tensors to a batch, and from a program's outputs to tensors for the caller. */
#include "trainer/model/in_memory.h"

#include <inttypes.h>

#include "trainer/dlpack.h"
#include "trainer/loader/tensors.h"
#include "trainer/model/checkpoints.h"
#include "trainer/model/plan_cache.h"
#include "trainer/model/step.h"
#include "worker/run/device_memory.h"

/* The compiler keeps the strategy that its first search finds. */
static weft_status search_mesh(weft_model *model, const weft_batch *batch, weft_parallel *mesh) {
    weft_compiler *compiler = &model->session.compiler;
    weft_batch_intent intent;
    compiler->options.parallel = (weft_parallel){0};
    WEFT_TRY(weft_interpret(compiler, &model->scratch, batch, &intent));
    WEFT_TRY(weft_choose_strategy(compiler, &model->scratch, batch, &intent));
    const weft_strategy *strategy = &compiler->ranking.candidates->strategy;
    const int *sizes = strategy->mesh.sizes;
    *mesh =
        (weft_parallel){sizes[WEFT_DATA_AXIS], sizes[WEFT_PIPELINE_AXIS], sizes[WEFT_TENSOR_AXIS]};
    if (mesh->data != compiler->options.ranks || strategy->shard != WEFT_SHARD_NONE)
        weft_job_note(model->session.job, "layout: %s", weft_describe_strategy(strategy).text);
    return NULL;
}

/* Collective. The ranks must know the mesh before they plan, since it decides whether they keep
 * their rows or gather the batch. */
static weft_status choose_mesh(weft_model *model, const weft_tensor_request *example) {
    weft_session *session = &model->session;
    weft_job *job = session->job;
    weft_parallel mesh = {0};
    weft_batch batch;
    int ranks = weft_rank_count(job);
    if (ranks == 1 || session->share.ranks_on_host < ranks || session->device.driver)
        return NULL;
    WEFT_TRY(weft_batch_of_tensors(session, &model->scratch, example, &batch));
    WEFT_TRY(
        weft_job_agree(job, weft_is_coordinator(job) ? search_mesh(model, &batch, &mesh) : NULL));
    WEFT_TRY(weft_comm_broadcast(job->comm, &mesh, sizeof mesh));
    session->options.parallel = mesh;
    return NULL;
}

weft_status weft_model_start_on(weft_model *model, const weft_model_spec *spec,
                                weft_tensors example) {
    weft_session *session = &model->session;
    weft_tensor_request request = {spec->trains ? WEFT_ACTION_STEP : WEFT_ACTION_RUN, example,
                                   .is_example = true};
    weft_batch batch;
    weft_cached_plan *plan;
    WEFT_TRY(weft_model_start(model, spec));
    weft_worker_borrow_inputs(session->worker);
    model->gradient_norm = NAN;
    model->callers_stream = spec->callers_stream;
    WEFT_TRY(weft_job_agree(session->job, weft_model_follow_caller(model)));
    WEFT_TRY(spec->chooses_mesh ? choose_mesh(model, &request) : NULL);
    WEFT_TRY(weft_batch_of_tensors(session, &model->scratch, &request, &batch));
    WEFT_TRY(weft_model_plan(model, &batch, &plan));
    WEFT_TRY(weft_model_load(model));
    if (!spec->trains)
        return NULL;
    WEFT_TRY(weft_model_warn(model));
    return weft_model_prepare_checkpoints(model, NULL, NULL);
}

weft_status weft_model_lend_on(weft_model *model, DLDeviceType type) {
    weft_status refusal = NULL;
    if (type != kDLCPU && type != kDLCUDA)
        refusal = weft_refuse("results can be on kDLCPU or kDLCUDA, but not on DLPack type %d",
                              (int)type);
    else if (type == kDLCUDA && !model->session.device.driver)
        refusal = weft_refuse("results cannot be in a GPU's memory, as the model runs on the CPU; "
                              "open it with WEFT_DEVICE_CUDA");
    WEFT_TRY(weft_job_agree(model->session.job, refusal));
    model->lends_gpu_memory = type == kDLCUDA;
    return NULL;
}

/* For an output with rows. If the plan has left it split, it has only this rank's rows already. */
static void cut_own_rows(const weft_model *model, const weft_batch *batch, weft_tensor *view) {
    const int64_t *own = batch->bounds + weft_rank(model->session.job);
    if (view->shape.dims[0] < batch->samples)
        return;
    view->shape.dims[0] = own[0];
    view->data = (char *)view->data + weft_tensor_bytes(view);
    view->shape.dims[0] = own[1] - own[0];
}

static bool is_an_input(const weft_program *program, const void *data) {
    for (int i = 0; i < program->input_count; i++)
        if (program->inputs[i].tensor.data == data)
            return true;
    return false;
}

static weft_status lend_output(weft_model *model, const weft_program *program, int output,
                               weft_tensor *view) {
    *view = program->outputs[output].tensor;
    if (model->lends_gpu_memory) { /* a run copies its inputs before it writes any output */
        view->data = (void *)weft_program_output_on_device(program, output);
        view->device = model->session.device.id;
    } else if (is_an_input(program, view->data)) { /* whose memory may only be borrowed */
        view->data = weft_arena_copy(&model->lent, view->data, 1, weft_tensor_bytes(view));
        WEFT_TRY_POINTER(view->data);
    } else {
        WEFT_TRY_APPEND(&model->lent, model->unstable, model->unstable_count, *view);
    }
    return NULL;
}

static weft_status lend_results(weft_model *model, const weft_batch *batch,
                                const weft_cached_plan *plan, weft_tensors *results) {
    const weft_program *program = plan->feed.program;
    int first = batch->action == WEFT_ACTION_RUN ? 0 : WEFT_TRAINING_LOSS + 1;
    int count = program->output_count - first;
    weft_named_tensor *items;
    weft_tensor *views;
    weft_strides *strides;
    WEFT_TRY_NEW(&model->lent, strides, count);
    WEFT_TRY_NEW(&model->lent, items, count);
    WEFT_TRY_NEW(&model->lent, views, count);
    for (int i = 0; i < count; i++) {
        WEFT_TRY(lend_output(model, program, first + i, &views[i]));
        if (batch->action == WEFT_ACTION_RUN && plan->has_rows[i])
            cut_own_rows(model, batch, &views[i]);
        items[i] = (weft_named_tensor){program->outputs[first + i].name,
                                       weft_dlpack_of(&views[i], &strides[i])};
    }
    *results = (weft_tensors){items, count};
    return NULL;
}

static weft_status check_schedule(const weft_model *model) {
    if (model->session.optimizer.schedule == WEFT_SCHEDULE_CONSTANT ||
        model->state.step < model->total_steps)
        return NULL;
    return weft_job_agree(
        model->session.job,
        weft_refuse("the schedule has ended, after its %" PRId64 " `steps`", model->total_steps));
}

static weft_status compute_on(weft_model *model, const weft_tensor_request *request, double *loss,
                              weft_tensors *results) {
    weft_action action = request->action;
    weft_batch batch;
    weft_outcome outcome;
    if (action != WEFT_ACTION_RUN)
        WEFT_TRY(weft_model_check_trains(model));
    if (action == WEFT_ACTION_STEP) {
        model->gradient_norm = NAN;
        WEFT_TRY(check_schedule(model));
    }
    WEFT_TRY(weft_batch_of_tensors(&model->session, &model->scratch, request, &batch));
    batch.index = model->runs;
    weft_status status = weft_model_compute(model, &batch, (weft_next_batch){0}, &outcome);
    *loss = outcome.loss;
    if (action == WEFT_ACTION_STEP)
        model->gradient_norm = outcome.gradient_norm;
    if (status || action == WEFT_ACTION_STEP)
        return status;
    model->runs += action == WEFT_ACTION_RUN;
    return lend_results(model, &batch, outcome.plan, results);
}

/* What was lent before stays to the end of the call, since the batch may be made of it. */
weft_status weft_model_compute_on(weft_model *model, weft_action action, weft_tensors tensors,
                                  double *loss, weft_tensors *results) {
    weft_tensor_request request = {action, tensors, false, model->unstable, model->unstable_count};
    weft_arena earlier = model->lent;
    model->lent = (weft_arena){0};
    model->unstable = NULL;
    model->unstable_count = 0;
    weft_status status = compute_on(model, &request, loss, results);
    weft_arena_release(&earlier);
    return status;
}
