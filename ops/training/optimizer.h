/* Optimizers: their settings, the schedule of the learning rate, and the update section. */
#ifndef WEFT_OPS_TRAINING_OPTIMIZER_H
#define WEFT_OPS_TRAINING_OPTIMIZER_H

#include "ops/training/update.h"

typedef struct weft_optimizer {
    weft_update_attributes update;
    double learning_rate;
    weft_schedule_kind schedule;
    int64_t warmup;
    double clip_norm; /* 0 for none */
} weft_optimizer;

/* Fills in PyTorch's defaults, and refuses a setting that is out of range or does not apply. */
WEFT_CHECKED weft_status weft_optimizer_configure(const weft_train_options *options,
                                                  weft_optimizer *optimizer);

/* At `step`, from 1, of a run of `steps`. It rises to its full value at step `warmup`, and from the
 * next step on falls, to reach zero one step after the last. */
double weft_learning_rate(const weft_optimizer *optimizer, int64_t step, int64_t steps);

/* Appends the update section. A parameter whose gradient is NULL is left alone. The optimizer's
 * state is in variables named PARAMETER@STATE0 and PARAMETER@STATE1. */
void weft_build_updates(weft_builder *b, const weft_optimizer *optimizer, weft_value *learning_rate,
                        weft_value *step, weft_value *const *parameters,
                        weft_value *const *gradients, int count);

#endif
