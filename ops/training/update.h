/* The primitives that change variables. They have no outputs. */
#ifndef WEFT_OPS_TRAINING_UPDATE_H
#define WEFT_OPS_TRAINING_UPDATE_H

#include "graph/builder.h"
#include "ops/training/optimizer.h"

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

/* In a plan the gradient and the state may be flat shards. A rank then changes only that shard of
 * the replicated parameter, and an all_gather_in_place follows.
 *
 * A worker may give its kernel one more input after the state: the weight's bfloat16
 * copy, in the weight's layout, to write too. */
extern const weft_op_def weft_op_update;

/* PARAMETER@SKIPPED is a float64 scalar variable that counts the steps in which the parameter got
 * no gradient. It exists only if control flow can bypass the parameter and the optimizer reads the
 * step's number. */
#define WEFT_SKIPPED_SUFFIX "@SKIPPED"

/* Appends the update section. A parameter whose gradient is NULL is left alone. The optimizer's
 * state is in variables named PARAMETER@STATE0 and PARAMETER@STATE1. */
void weft_build_updates(weft_builder *b, const weft_optimizer *optimizer, weft_value *learning_rate,
                        weft_value *step, weft_value *const *parameters,
                        weft_value *const *gradients, int count);

typedef struct weft_running_average_attributes {
    double keep;
    int64_t once; /* x must be the whole batch's, and not differ between micro-batches */
} weft_running_average_attributes;

/* (variable, x, optional step as for an update): variable = keep variable + (1 - keep) x.
 * If keep is 0 the variable is not read, so an infinity or a NaN in it is overwritten. */
extern const weft_op_def weft_op_running_average;

/* Adds the node to the update section, whichever section is being built. */
void weft_running_average(weft_builder *b, weft_value *variable, weft_value *x, double keep);

/* The same for variable = x, with x as it is before any variable changes. */
void weft_assign(weft_builder *b, weft_value *variable, weft_value *x);

#endif
