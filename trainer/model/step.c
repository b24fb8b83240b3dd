/* Feeding a batch, running its program, and counting the step. */
#include "trainer/model/step.h"

#include <inttypes.h>

#include "checkpoint/write.h"
#include "core/random.h"
#include "trainer/model/plan_cache.h"
#include "worker/run/upload.h"

/* The seed is inverted, so that no step's stream is also an epoch's order. Steps count from 1,
 * which leaves stream 0 to the batches outside training. */
static weft_controls controls_for(const weft_model *model, const weft_batch *batch) {
    const weft_session *session = &model->session;
    uint64_t seed = ~session->options.seed;
    int64_t step = model->state.step + 1;
    if (batch->action == WEFT_ACTION_VALIDATE || batch->action == WEFT_ACTION_RUN)
        return (weft_controls){
            .random_key = weft_random_key(weft_random_key(seed, 0), (uint64_t)batch->index)};
    return (weft_controls){step, weft_learning_rate(&session->optimizer, step, model->total_steps),
                           weft_random_key(seed, (uint64_t)step)};
}

typedef struct upcoming {
    weft_feed *feed;
    const weft_batch *batch;
} upcoming;

static weft_status feed_ahead(void *context) {
    const upcoming *next = context;
    return weft_feed_ahead(next->feed, next->batch);
}

static weft_status within_step(const weft_model *model, const weft_batch *batch,
                               weft_status status) {
    return batch->action == WEFT_ACTION_STEP
               ? weft_within(status, "step %" PRId64, model->state.step + 1)
               : status;
}

static weft_status feed(weft_model *model, weft_feed *own, const weft_batch *batch,
                        const upcoming *next, const weft_controls *controls) {
    weft_profile_begin(own->program->profile);
    weft_feed_read_ahead(own, batch, next->feed, next->batch);
    weft_status status = weft_feed_batch(own, &model->scratch, batch, controls);
    weft_profile_end(own->program->profile, WEFT_FEEDING);
    return weft_batch_is_callers(batch) ? weft_job_agree(model->session.job, status)
                                        : within_step(model, batch, status);
}

static weft_status run(const weft_program *program, upcoming *next) {
    WEFT_TRY(weft_program_run_uploaded(program, next->batch ? feed_ahead : NULL, next));
    weft_profile_end(program->profile, WEFT_RUNNING);
    return NULL;
}

/* The plan changes nothing unless the loss is finite. A GPU goes on after a bad id and makes the
 * loss NaN on every rank, so a failure that leaves such a loss is one that all ranks can share. */
static weft_status take_step(weft_model *model, const weft_feed *own, const weft_batch *batch,
                             upcoming *next, double *loss) {
    weft_job *job = model->session.job;
    double *output = own->program->outputs[WEFT_TRAINING_LOSS].tensor.data;
    if (!own->on_host)
        *output = 0;
    weft_status status = within_step(model, batch, run(own->program, next));
    if (status && (own->on_host || !isnan(*output)))
        return status;
    *loss = *output;
    if (isfinite(*loss)) {
        model->state.step++;
        return NULL;
    }
    WEFT_TRY(weft_job_agree(job, status));
    return weft_job_agree(job,
                          weft_fail("the loss is %s at step %" PRId64 "; " WEFT_DIVERGENCE_ADVICE,
                                    isnan(*loss) ? "NaN" : "infinite", model->state.step + 1));
}

weft_status weft_model_compute(weft_model *model, const weft_batch *batch, const weft_batch *next,
                               weft_outcome *outcome) {
    weft_controls controls = controls_for(model, batch);
    weft_cached_plan *plan;
    *outcome = (weft_outcome){.loss = NAN, .learning_rate = controls.learning_rate};
    WEFT_TRY(weft_model_plan(model, batch, &plan));
    outcome->plan = plan;
    weft_cached_plan *next_plan = next ? weft_model_find_plan(model, next) : NULL;
    upcoming ahead = next_plan ? (upcoming){&next_plan->feed, next} : (upcoming){0};
    WEFT_TRY(feed(model, &plan->feed, batch, &ahead, &controls));
    if (batch->action == WEFT_ACTION_STEP)
        return take_step(model, &plan->feed, batch, &ahead, &outcome->loss);
    const weft_program *program = plan->feed.program;
    WEFT_TRY(run(program, &ahead));
    if (batch->action == WEFT_ACTION_GRADIENTS)
        outcome->loss = *(const double *)program->outputs[WEFT_TRAINING_LOSS].tensor.data;
    return NULL;
}

weft_status weft_model_compute_loaded(weft_model *model, weft_loader *loader, weft_order order,
                                      int64_t index, weft_outcome *outcome) {
    weft_batch batch = weft_loader_batch(loader, order, index);
    if (index + 1 == weft_loader_batch_count(loader))
        return weft_model_compute(model, &batch, NULL, outcome);
    weft_batch next = weft_loader_batch(loader, order, index + 1);
    return weft_model_compute(model, &batch, &next, outcome);
}
