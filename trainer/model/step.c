/* Feeding a batch, running its program, and counting the step.
 *
 * A GPU is kept busy by working one step ahead. While it computes step n, the host reads and
 * uploads batch n + 1, launches step n + 1 behind step n, and only then waits for the loss of step
 * n. Step n + 1 reads that loss on the GPU, and changes nothing unless it is finite. */
#include "trainer/model/step.h"

#include <inttypes.h>

#include "checkpoint/write.h"
#include "core/clock.h"
#include "core/random.h"
#include "trainer/model/plan_cache.h"

/* The seed is inverted, so that no step's stream is also an epoch's order. Steps count from 1,
 * which leaves stream 0 to the batches outside training. */
static weft_controls controls_for(const weft_model *model, const weft_batch *batch, int64_t step) {
    const weft_session *session = &model->session;
    uint64_t seed = ~session->options.seed;
    if (batch->action == WEFT_ACTION_VALIDATE || batch->action == WEFT_ACTION_RUN)
        return (weft_controls){
            .random_key = weft_random_key(weft_random_key(seed, 0), (uint64_t)batch->index)};
    const weft_optimizer *optimizer = &session->optimizer;
    int64_t steps = model->total_steps;
    return (weft_controls){
        .step = step,
        .learning_rate = weft_scheduled_rate(optimizer, optimizer->learning_rate, step, steps),
        .random_key = weft_random_key(seed, (uint64_t)step),
        .rate_factor = weft_scheduled_rate(optimizer, 1, step, steps)};
}

static weft_computation computation_of(const weft_model *model, weft_cached_plan *plan,
                                       const weft_batch *batch, int64_t step) {
    return (weft_computation){plan, *batch, .controls = controls_for(model, batch, step)};
}

static const weft_program *program_of(const weft_computation *c) {
    return c->plan->feed.program;
}

static weft_status within_step(const weft_computation *c, weft_status status) {
    return c->batch.action == WEFT_ACTION_STEP
               ? weft_within(status, "step %" PRId64, c->controls.step)
               : status;
}

static weft_status feed(weft_model *model, weft_computation *c, const weft_computation *next) {
    weft_feed *own = &c->plan->feed;
    weft_status status = NULL;
    weft_profile_begin(own->program->profile);
    weft_feed_read_ahead(own, &c->batch, next->plan ? &next->plan->feed : NULL,
                         next->plan ? &next->batch : NULL);
    if (!c->run.program)
        status = weft_feed_batch(own, &model->scratch, &c->batch, &c->controls);
    weft_profile_end(own->program->profile, WEFT_FEEDING);
    return weft_batch_is_callers(&c->batch) ? weft_job_agree(model->session.job, status)
                                            : within_step(c, status);
}

/* Does its work once, however often it is called. */
static weft_status feed_ahead(void *computation) {
    weft_computation *next = computation;
    if (!next->plan || next->plan->feed.on_host || next->fed_at > 0)
        return NULL;
    WEFT_TRY(weft_feed_ahead(&next->plan->feed, &next->batch, &next->controls));
    next->fed_at = weft_now();
    return NULL;
}

static weft_status launch(weft_model *model, weft_computation *c, weft_run_request request) {
    const weft_comm *comm = model->session.job->comm;
    const weft_program *program = program_of(c);
    weft_action action = c->batch.action;
    int64_t before = weft_comm_exchanged_bytes(comm);
    request.is_step = action == WEFT_ACTION_STEP;
    if (model->lends_gpu_memory) /* all but the loss */
        request.kept_outputs = program->output_count - (action != WEFT_ACTION_RUN);
    WEFT_TRY(weft_program_launch(program, &request, &c->run));
    c->exchanged_bytes = weft_comm_exchanged_bytes(comm) - before;
    return NULL;
}

/* A rank that found a bad value in the batch launches nothing, and reports the value in the batch's
 * turn. It still counts as ahead, so that it decides as the other ranks do until then. In a plan's
 * first launch they would wait for that rank, so there all go ahead or none does. */
static weft_status go_ahead(weft_model *model, const weft_computation *c,
                            const weft_computation *next) {
    weft_feed *feed = &next->plan->feed;
    bool alike = true;
    if (!weft_program_has_run(feed->program))
        WEFT_TRY(weft_comm_all_equal(model->session.job->comm, feed->has_next, &alike));
    if (!alike)
        return NULL;
    model->ahead = *next;
    if (!feed->has_next)
        return NULL;
    feed->has_next = false;
    model->ahead.error = launch(model, &model->ahead, (weft_run_request){.follows = &c->run});
    return NULL;
}

/* After a step that has failed on all ranks, the step behind it changes nothing. Every rank must
 * still take part in its exchanges, on whatever inputs it has. */
static void abandon_step_ahead(weft_model *model, const weft_computation *failed) {
    weft_computation *ahead = &model->ahead;
    if (ahead->plan && !ahead->run.program && !ahead->error)
        ahead->error = launch(model, ahead, (weft_run_request){.follows = &failed->run});
    weft_status_free(ahead->run.program ? weft_program_finish(&ahead->run) : ahead->error);
    *ahead = (weft_computation){0};
}

static weft_status run(weft_model *model, weft_computation *c, weft_computation *next,
                       bool may_launch) {
    weft_profile *profile = program_of(c)->profile;
    if (!c->run.program)
        WEFT_TRY(launch(model, c, (weft_run_request){.meanwhile = {feed_ahead, next}}));
    WEFT_TRY(feed_ahead(next));
    if (may_launch && next->plan && weft_program_can_overlap(program_of(c)) &&
        weft_program_can_overlap(program_of(next)))
        WEFT_TRY(go_ahead(model, c, next));
    WEFT_TRY(weft_program_finish(&c->run));
    weft_profile_end(profile, WEFT_RUNNING);
    weft_profile_starved(profile, next->fed_at - c->run.ended_at);
    return NULL;
}

/* The plan changes nothing unless the loss is finite. A GPU goes on after a bad id and makes the
 * loss NaN on every rank, so a failure that leaves such a loss is one that all ranks can share. */
static weft_status take_step(weft_model *model, weft_computation *c, weft_computation *next,
                             bool may_launch, double *loss) {
    weft_job *job = model->session.job;
    bool on_host = c->plan->feed.on_host;
    double *output = program_of(c)->outputs[WEFT_TRAINING_LOSS].tensor.data;
    if (!on_host)
        *output = 0;
    weft_status status = within_step(c, run(model, c, next, may_launch));
    if (status && (on_host || !isnan(*output)))
        return status;
    *loss = *output;
    if (isfinite(*loss)) {
        model->state.step++;
        return NULL;
    }
    abandon_step_ahead(model, c);
    WEFT_TRY(weft_job_agree(job, status));
    return weft_job_agree(job,
                          weft_fail("the loss is %s at step %" PRId64 "; " WEFT_DIVERGENCE_ADVICE,
                                    isnan(*loss) ? "NaN" : "infinite", c->controls.step));
}

static weft_status compute(weft_model *model, weft_computation *c, weft_next_batch next,
                           double *loss) {
    weft_cached_plan *plan = next.batch ? weft_model_find_plan(model, next.batch) : NULL;
    weft_computation after = plan ? computation_of(model, plan, next.batch, model->state.step + 2)
                                  : (weft_computation){0};
    WEFT_TRY(within_step(c, c->error));
    WEFT_TRY(feed(model, c, &after));
    if (c->batch.action == WEFT_ACTION_STEP)
        return take_step(model, c, &after, next.may_launch, loss);
    WEFT_TRY(run(model, c, &after, false));
    if (c->batch.action == WEFT_ACTION_GRADIENTS)
        *loss = *(const double *)program_of(c)->outputs[WEFT_TRAINING_LOSS].tensor.data;
    return NULL;
}

static double gradient_norm_of(const weft_program *step) {
    return step->output_count > WEFT_TRAINING_GRADIENT_NORM
               ? *(const double *)step->outputs[WEFT_TRAINING_GRADIENT_NORM].tensor.data
               : NAN;
}

weft_status weft_model_compute(weft_model *model, const weft_batch *batch, weft_next_batch next,
                               weft_outcome *outcome) {
    weft_computation c = weft_model_is_ahead(model)
                             ? model->ahead
                             : computation_of(model, NULL, batch, model->state.step + 1);
    model->ahead = (weft_computation){0};
    *outcome = (weft_outcome){
        .loss = NAN, .gradient_norm = NAN, .learning_rate = c.controls.learning_rate};
    if (!c.plan)
        WEFT_TRY(weft_model_plan(model, batch, &c.plan));
    WEFT_TRY(compute(model, &c, next, &outcome->loss));
    if (batch->action == WEFT_ACTION_STEP)
        outcome->gradient_norm = gradient_norm_of(program_of(&c));
    outcome->plan = c.plan;
    outcome->ended_at = c.run.ended_at;
    outcome->exchanged_bytes = c.exchanged_bytes;
    return NULL;
}

weft_status weft_model_compute_loaded(weft_model *model, weft_loader *loader, int64_t index,
                                      weft_outcome *outcome) {
    weft_batch batch = weft_loader_batch(loader, (weft_order){0}, index);
    if (index + 1 == weft_loader_batch_count(loader))
        return weft_model_compute(model, &batch, (weft_next_batch){0}, outcome);
    weft_batch next = weft_loader_batch(loader, batch.order, index + 1);
    return weft_model_compute(model, &batch, (weft_next_batch){.batch = &next}, outcome);
}
