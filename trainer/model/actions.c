/* Steps, gradients and inference on a batch from memory. */
#include <inttypes.h>

#include "core/fingerprint.h"
#include "trainer/dlpack.h"
#include "trainer/loop.h"
#include "trainer/model/plan_cache.h"

/* For an output with rows. One that the plan has left split is this rank's rows already. */
static void cut_own_rows(const weft_model *model, const weft_batch *batch, weft_tensor *view) {
    const int64_t *own = batch->bounds + weft_job_rank(model->session.job);
    if (view->shape.dims[0] < batch->samples)
        return;
    view->shape.dims[0] = own[0];
    view->data = (char *)view->data + weft_tensor_bytes(view);
    view->shape.dims[0] = own[1] - own[0];
}

static bool is_an_input(const weft_program *program, const void *const *inputs, const void *data) {
    for (int i = 0; i < program->input_count; i++)
        if (inputs[i] == data)
            return true;
    return false;
}

static void forget_results(weft_model *model) {
    model->results = (weft_tensors){0};
    model->fleeting = NULL;
    model->fleeting_count = 0;
}

static weft_status list_results(weft_model *model, const weft_batch *batch,
                                const weft_cached_plan *cached, const void *const *inputs) {
    const weft_program *program = cached->program;
    int first = batch->action == WEFT_ACTION_RUN ? 0 : WEFT_TRAINING_LOSS + 1;
    int count = program->output_count - first;
    weft_named_tensor *items;
    weft_tensor *views;
    weft_strides *strides;
    WEFT_TRY_NEW(&model->lent, strides, count);
    WEFT_TRY_NEW(&model->lent, items, count);
    WEFT_TRY_NEW(&model->lent, views, count);
    for (int i = 0; i < count; i++) {
        views[i] = program->outputs[first + i].tensor;
        if (is_an_input(program, inputs, views[i].data)) /* which is only borrowed */
            WEFT_TRY_POINTER(views[i].data = weft_arena_copy(&model->lent, views[i].data, 1,
                                                             weft_tensor_bytes(&views[i])));
        else
            WEFT_TRY_APPEND(&model->lent, model->fleeting, model->fleeting_count, views[i]);
        if (batch->action == WEFT_ACTION_RUN && cached->has_rows[i])
            cut_own_rows(model, batch, &views[i]);
        items[i] = (weft_named_tensor){program->outputs[first + i].name,
                                       weft_dlpack_of(&views[i], &strides[i])};
    }
    model->results = (weft_tensors){items, count};
    return NULL;
}

static weft_status check_schedule(const weft_model *model) {
    if (model->optimizer.schedule == WEFT_SCHEDULE_CONSTANT || model->steps < model->options.steps)
        return NULL;
    return weft_job_agree(
        model->session.job,
        weft_refuse("the schedule has ended, after its %" PRId64 " `steps`", model->options.steps));
}

/* The plan changes nothing unless the loss is finite. A GPU goes on after a bad id and makes the
 * loss NaN on every rank, so a failure that leaves such a loss is one that all ranks can share. */
static weft_status take_step(weft_model *model, const weft_cached_plan *cached,
                             const void *const *memory, double *loss) {
    weft_job *job = model->session.job;
    const weft_tensor *port = &cached->program->outputs[WEFT_TRAINING_LOSS].tensor;
    bool defers_faults = model->session.device.driver != NULL;
    if (defers_faults)
        *(double *)port->data = 0;
    weft_status status = weft_program_run_on(cached->worker, cached->program, memory);
    if (status && !(defers_faults && isnan(*(const double *)port->data)))
        return status;
    *loss = *(const double *)port->data;
    if (isfinite(*loss)) {
        model->steps++;
        return NULL;
    }
    WEFT_TRY(weft_job_agree(job, status));
    return weft_job_agree(job, weft_diverged(*loss, model->steps + 1));
}

static weft_status act(weft_model *model, weft_action action, weft_tensors given, double *loss) {
    weft_batch batch;
    weft_cached_plan *cached;
    const void **memory;
    if (action != WEFT_ACTION_RUN)
        WEFT_TRY(weft_model_check_trains(model));
    if (action == WEFT_ACTION_STEP)
        WEFT_TRY(check_schedule(model));
    WEFT_TRY(weft_batch_take(model, action, given, false, &batch));
    forget_results(model);
    WEFT_TRY(weft_plan_cache_get(model, &batch, &cached));
    weft_controls controls = action == WEFT_ACTION_RUN
                                 ? weft_evaluation_controls(model->options.seed, model->runs)
                                 : weft_controls_at(&model->optimizer, model->options.seed,
                                                    model->steps + 1, model->options.steps);
    WEFT_TRY(weft_batch_feed(model, &batch, cached, &controls, &memory));
    model->runs += action == WEFT_ACTION_RUN;
    if (action == WEFT_ACTION_STEP)
        return take_step(model, cached, memory, loss);
    WEFT_TRY(weft_program_run_on(cached->worker, cached->program, memory));
    if (action != WEFT_ACTION_RUN)
        *loss = *(const double *)cached->program->outputs[WEFT_TRAINING_LOSS].tensor.data;
    return list_results(model, &batch, cached, memory);
}

/* What was lent before stays to the end of the call, since the batch may be made of it. */
static weft_status perform(weft_model *model, weft_action action, weft_tensors given, double *loss,
                           weft_tensors *results) {
    weft_arena scratch = {0}, earlier = model->lent;
    double found = NAN;
    model->lent = (weft_arena){0};
    weft_status status = weft_model_enter(model, &scratch);
    status = status ? status : act(model, action, given, &found);
    if (status)
        forget_results(model);
    if (loss)
        *loss = found;
    if (results)
        *results = model->results;
    weft_arena_release(&earlier);
    return weft_model_leave(model, &scratch, status);
}

weft_status weft_model_step(weft_model *model, weft_tensors batch, double *loss) {
    return perform(model, WEFT_ACTION_STEP, batch, loss, NULL);
}

weft_status weft_model_gradients(weft_model *model, weft_tensors batch, double *loss,
                                 weft_tensors *gradients) {
    return perform(model, WEFT_ACTION_GRADIENTS, batch, loss, gradients);
}

weft_status weft_model_run(weft_model *model, weft_tensors inputs, weft_tensors *outputs) {
    return perform(model, WEFT_ACTION_RUN, inputs, NULL, outputs);
}

int64_t weft_model_steps(const weft_model *model) {
    return model->steps;
}

static weft_status set_learning_rate(weft_model *model, double rate) {
    weft_job *job = model->session.job;
    bool alike;
    WEFT_TRY(weft_model_check_trains(model));
    WEFT_TRY(weft_comm_all_equal(job->comm, weft_checksum(&rate, sizeof rate, 0), &alike));
    WEFT_TRY(weft_job_agree(
        job,
        alike && rate >= 0 && isfinite(rate)
            ? NULL
            : weft_refuse(
                  "the learning rate is %g, but must be finite, at least 0, and alike on all ranks",
                  rate)));
    model->optimizer.learning_rate = rate;
    return NULL;
}

weft_status weft_model_set_learning_rate(weft_model *model, double rate) {
    weft_arena scratch = {0};
    weft_status status = weft_model_enter(model, &scratch);
    return weft_model_leave(model, &scratch, status ? status : set_learning_rate(model, rate));
}
