/* Optimizers: their settings, their state, and the schedule of the learning rate. */
#ifndef WEFT_OPS_TRAINING_OPTIMIZER_H
#define WEFT_OPS_TRAINING_OPTIMIZER_H

#include "weft/weft.h"

/* The attributes of weft_op_update. Each setting means what it means in torch.optim. */
typedef struct weft_update_attributes {
    int64_t optimizer; /* a weft_optimizer_kind */
    double momentum, weight_decay, beta1, beta2, epsilon;
    int64_t lazy; /* rows that a selected-rows gradient lacks keep their value and state */
} weft_update_attributes;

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

/* The values of weft_optimizer_kind are below this. */
int weft_optimizer_count(void);

/* Whether the optimizer has that setting at all, whatever its value. */
bool weft_optimizer_has_momentum(const weft_update_attributes *attributes);
bool weft_optimizer_has_betas(const weft_update_attributes *attributes);

/* How many tensors of state each parameter has. */
int weft_update_state_count(const weft_update_attributes *attributes);

/* Whether the arithmetic depends on the step's number, as Adam's bias correction does. */
bool weft_update_reads_step(const weft_update_attributes *attributes);

/* Whether an update with a sparse gradient can skip the unselected rows: either it is lazy, or it
 * would leave those rows unchanged anyway. */
bool weft_update_skips_rows(const weft_update_attributes *attributes);

#endif
