/* The primitives that change variables. They have no outputs. */
#ifndef WEFT_OPS_TRAINING_UPDATE_H
#define WEFT_OPS_TRAINING_UPDATE_H

#include "graph/builder.h"
#include "weft/weft.h"

/* Each means what it means in torch.optim. */
typedef struct weft_update_attributes {
    int64_t optimizer; /* a weft_optimizer_kind */
    double momentum, weight_decay, beta1, beta2, epsilon;
    int64_t lazy; /* rows that a selected-rows gradient lacks keep their value and state */
} weft_update_attributes;

/* The inputs of an update. */
enum {
    WEFT_UPDATE_PARAMETER,      /* mutated */
    WEFT_UPDATE_GRADIENT,       /* of the parameter's dtype and shape; may be selected rows */
    WEFT_UPDATE_LEARNING_RATE,  /* float64 scalar */
    WEFT_UPDATE_STEP,           /* int64 scalar, from 1. If it is less, nothing changes */
    WEFT_UPDATE_GRADIENT_SCALE, /* float64 scalar: clipping's factor, applied before weight decay */
    /* Mutated, like the parameter, zero at first. SGD: the momentum buffer, unless momentum is 0.
     * Adam and AdamW: the first moment, then the second. Adagrad: the sum of squares. */
    WEFT_UPDATE_STATE,
};

extern const weft_op_def weft_op_update;

int weft_update_state_count(const weft_update_attributes *attributes);

/* Whether the arithmetic depends on the step's number, as Adam's bias correction does. */
bool weft_update_reads_step(const weft_update_attributes *attributes);

/* After a parameter's name, that of a float64 scalar variable: how many steps gave the parameter no
 * gradient. Only a weight that control flow may pass over has one, if the optimizer reads the step.
 */
#define WEFT_SKIPPED_SUFFIX "@SKIPPED"

/* Whether only the selected rows need be visited: the others are to stay, or would anyway. */
bool weft_update_skips_rows(const weft_update_attributes *attributes);

typedef struct weft_running_average_attributes {
    double keep;
} weft_running_average_attributes;

/* (variable, x, optional step as for an update): variable = keep variable + (1 - keep) x */
extern const weft_op_def weft_op_running_average;

/* Adds the node to the update section, whichever section is being built. */
void weft_running_average(weft_builder *b, weft_value *variable, weft_value *x, double keep);

#endif
