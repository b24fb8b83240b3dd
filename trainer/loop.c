/* Steps, epochs and validation. */
#include "trainer/loop.h"

#include <inttypes.h>

#include "checkpoint/write.h"
#include "core/clock.h"
#include "core/random.h"

static weft_status add_numbers(const weft_port *port, double *totals) {
    const double *numbers;
    WEFT_TRY(weft_tensor_access(&port->tensor, &numbers));
    for (int64_t i = 0; i < weft_shape_count(&port->tensor.shape); i++)
        totals[i] += numbers[i];
    return NULL;
}

static weft_status measure_in(weft_arena *scratch, const weft_loop *loop,
                              weft_validation_report *report) {
    const weft_batches *batches = loop->validation;
    const weft_program *program = batches->full.program;
    bool has_accuracy = program->output_count > WEFT_VALIDATION_CORRECT;
    double *sums, counted = 0, correct = has_accuracy ? 0 : NAN;
    WEFT_TRY_NEW(scratch, sums,
                 weft_shape_count(&program->outputs[WEFT_VALIDATION_SUM].tensor.shape));
    for (int64_t index = 0; index < weft_batch_count(batches); index++) {
        const weft_port *outputs;
        weft_controls controls = weft_evaluation_controls(loop->seed, index);
        WEFT_TRY(weft_run_batch(batches, &(weft_order){0}, index, &controls, &outputs));
        WEFT_TRY(add_numbers(&outputs[WEFT_VALIDATION_SUM], sums));
        WEFT_TRY(add_numbers(&outputs[WEFT_VALIDATION_COUNT], &counted));
        if (has_accuracy)
            WEFT_TRY(add_numbers(&outputs[WEFT_VALIDATION_CORRECT], &correct));
    }
    report->loss = sums[0] / counted; /* if nothing counts, neither figure is a number */
    report->accuracy = correct / counted;
    return loop->loss_of_sums ? loop->loss_of_sums(loop->context, sums, counted, &report->loss)
                              : NULL;
}

static weft_status measure(const weft_loop *loop, weft_validation_report *report) {
    weft_arena scratch = {0};
    weft_status status = measure_in(&scratch, loop, report);
    weft_arena_release(&scratch);
    return status;
}

weft_controls weft_controls_at(const weft_optimizer *optimizer, uint64_t seed, int64_t step,
                               int64_t steps) {
    /* The seed is inverted, so that no step's stream is also an epoch's order. */
    return (weft_controls){step, weft_learning_rate(optimizer, step, steps),
                           weft_random_key(~seed, (uint64_t)step)};
}

weft_controls weft_evaluation_controls(uint64_t seed, int64_t index) {
    uint64_t before_training = weft_random_key(~seed, 0); /* steps count from 1 */
    return (weft_controls){.random_key = weft_random_key(before_training, (uint64_t)index)};
}

weft_status weft_diverged(double loss, int64_t step) {
    return weft_fail("the loss is %s at step %" PRId64 "; " WEFT_DIVERGENCE_ADVICE,
                     isnan(loss) ? "NaN" : "infinite", step);
}

/* Fills in the report, which has its step and epoch. */
static weft_status take_step(const weft_loop *loop, int64_t index, weft_step_report *report) {
    const weft_batches *batches = loop->training;
    weft_order order = {0};
    if (loop->shuffle)
        order = weft_order_shuffled(batches->samples, loop->seed, report->epoch);
    weft_controls controls =
        weft_controls_at(loop->optimizer, loop->seed, report->step, loop->steps);
    report->learning_rate = controls.learning_rate;
    const weft_port *outputs;
    int64_t exchanged = weft_comm_exchanged_bytes(loop->comm);
    WEFT_TRY(weft_run_batch(batches, &order, index, &controls, &outputs));
    report->exchanged_bytes = weft_comm_exchanged_bytes(loop->comm) - exchanged;
    report->samples = weft_batch_samples(batches, index);
    return add_numbers(&outputs[WEFT_TRAINING_LOSS], &report->loss);
}

/* A wait that ran out does not know where it stood, as the other errors here do. */
static weft_status go_between(const weft_loop *loop, int64_t step, bool validated) {
    weft_status status = loop->between_steps(loop->context, validated);
    return weft_comm_is_broken(loop->comm)
               ? weft_within(status, "step %" PRId64 ": after its last node", step)
               : status;
}

weft_status weft_loop_run(const weft_loop *loop) {
    int64_t per_epoch = weft_batch_count(loop->training);
    double start = weft_now() - loop->resumed_seconds;
    for (int64_t step = loop->resumed_step + 1; step <= loop->steps; step++) {
        weft_step_report report = {.step = step,
                                   .steps = loop->steps,
                                   .resumed_step = loop->resumed_step,
                                   .resumed_seconds = loop->resumed_seconds,
                                   .epoch = (step - 1) / per_epoch + 1,
                                   .epochs = (loop->steps - 1) / per_epoch + 1};
        WEFT_TRY(
            weft_within(take_step(loop, (step - 1) % per_epoch, &report), "step %" PRId64, step));
        report.seconds = weft_now() - start;
        WEFT_TRY(loop->on_step(loop->context, &report));

        bool due = step % per_epoch == 0 || step == loop->steps ||
                   (loop->validate_every && step % loop->validate_every == 0);
        if (loop->validation && due) {
            weft_validation_report result = {.step = step, .epoch = report.epoch};
            WEFT_TRY(weft_within(measure(loop, &result), "validation after step %" PRId64, step));
            WEFT_TRY(loop->on_validation(loop->context, &result));
        }
        if (step < loop->steps)
            WEFT_TRY(go_between(loop, step, loop->validation && due));
    }
    return NULL;
}
