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

/* What a parameter has in place of the optimizer's own settings. All zeros for nothing. */
typedef struct weft_overrides {
    bool has_learning_rate, has_weight_decay;
    double learning_rate, weight_decay;
    enum {
        WEFT_MATRIX_AS_IT_IS,
        WEFT_MATRIX_TO_MUON,
        WEFT_MATRIX_TO_ADAMW,
    } matrix; /* under Muon */
} weft_overrides;

typedef struct weft_parameter_group {
    const char *glob;
    weft_overrides overrides;
} weft_parameter_group;

typedef struct weft_optimizer {
    weft_update_attributes update;
    double learning_rate;
    weft_schedule_kind schedule;
    int64_t warmup;
    double clip_norm;                   /* 0 for none */
    double ema_decay;                   /* of the weights' moving average; 0 for none */
    const weft_parameter_group *groups; /* all that match a parameter apply, in order */
    int group_count;
} weft_optimizer;

/* Fills in PyTorch's defaults, and refuses a setting that is out of range or does not apply. It
 * leaves the groups empty. */
WEFT_CHECKED weft_status weft_optimizer_configure(const weft_train_options *options,
                                                  weft_optimizer *optimizer);

/* The rate whose full value is `peak`, at `step`, from 1, of a run of `steps`. It rises to that at
 * step `warmup`, and from the next step on falls, to reach zero one step after the last. */
double weft_scheduled_rate(const weft_optimizer *optimizer, double peak, int64_t step,
                           int64_t steps);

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
