/* The training loop. Every rank runs it, and all see the same losses. */
#ifndef WEFT_TRAINER_LOOP_H
#define WEFT_TRAINER_LOOP_H

#include "ops/training/optimizer.h"
#include "trainer/loader/feed.h"

typedef struct weft_loop {
    const weft_comm *comm;
    const weft_batches *training;
    const weft_batches *validation; /* may be NULL */
    const weft_optimizer *optimizer;
    int64_t steps;
    int64_t resumed_step; /* the steps that are already taken, and the time that they took */
    double resumed_seconds;
    int64_t validate_every; /* steps, or 0; it also follows each epoch and the last step */
    bool shuffle;
    uint64_t seed;
    /* Called on every rank. An error ends the loop, and is returned as it is. */
    weft_status (*on_step)(void *context, const weft_step_report *report);
    weft_status (*on_validation)(void *context, const weft_validation_report *report);
    weft_status (*between_steps)(void *context, bool validated);
    /* Replaces a validation's loss, where that is not one sum over the count. May be NULL. */
    weft_status (*loss_of_sums)(void *context, const double *sums, double count, double *loss);
    void *context;
} weft_loop;

/* At `step`, from 1, of a run of `steps`. */
weft_controls weft_controls_at(const weft_optimizer *optimizer, uint64_t seed, int64_t step,
                               int64_t steps);

/* For the batch or call number `index`, from 0, outside training: each draws numbers of its own. */
weft_controls weft_evaluation_controls(uint64_t seed, int64_t index);

/* The failure of a loss that is not finite. */
WEFT_CHECKED weft_status weft_diverged(double loss, int64_t step);

/* Collective. An error of this rank's own names the step. */
WEFT_CHECKED weft_status weft_loop_run(const weft_loop *loop);

#endif
