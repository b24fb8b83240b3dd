/* The primitives that change variables. They have no outputs. */
#ifndef WEFT_OPS_TRAINING_UPDATE_H
#define WEFT_OPS_TRAINING_UPDATE_H

#include <string.h>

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
    WEFT_UPDATE_MUON_DIRECTION, /* only read; it has the place of a second state */
};

/* In a plan the gradient and the state may be flat shards. A rank then changes only that shard of
 * the replicated parameter, and an all_gather_in_place follows.
 *
 * A worker may give its kernel one more input after the state: the weight's bfloat16
 * copy, in the weight's layout, to write too. */
extern const weft_op_def weft_op_update;

/* An update whose one state is Muon's momentum, which the gradient moves. The parameter decays, and
 * moves against the direction, which muon.h computes from those two. Nothing is ever a flat shard.
 */
extern const weft_op_def weft_op_muon_update;

/* PARAMETER@SKIPPED is a float64 scalar variable that counts the steps in which the parameter got
 * no gradient. It exists only if control flow can bypass the parameter and the optimizer reads the
 * step's number. */
#define WEFT_SKIPPED_SUFFIX "@SKIPPED"

/* Whether a variable's name, from its last @ on, is `suffix`. */
static inline bool weft_has_suffix(const char *name, const char *suffix) {
    const char *last = strrchr(name, '@');
    return last && !strcmp(last, suffix);
}

/* How one parameter's update differs from the others'. */
typedef struct weft_update_variant {
    weft_overrides overrides;
    bool is_transposed; /* a matrix that is stored [in, out], where PyTorch has [out, in] */
} weft_update_variant;

/* Appends the update section. A parameter whose gradient is NULL is left alone. `variants` has one
 * for each parameter, or is NULL. The optimizer's state is in variables named PARAMETER@STATE0 and
 * PARAMETER@STATE1, and Muon's in PARAMETER@STATE_MUON.
 *
 * Returns the float64 norm of all gradients if the optimizer clips, and else NULL. */
weft_value *weft_build_updates(weft_builder *b, const weft_optimizer *optimizer,
                               weft_value *learning_rate, weft_value *step,
                               weft_value *const *parameters, weft_value *const *gradients,
                               int count, const weft_update_variant *variants);

typedef struct weft_running_average_attributes {
    double keep;
    int64_t once; /* x must be the whole batch's, and not differ between micro-batches */
    /* The rest is only for weft_op_weight_average. */
    int64_t starts_at_x; /* in step 1, keep is 0 */
    /* Set by a worker if the variable is a flat shard: which one, and of how many. Else zeros. */
    int64_t shard, shards;
} weft_running_average_attributes;

/* (variable, x, optional step as for an update): variable = keep variable + (1 - keep) x.
 * If keep is 0 the variable is not read, so an infinity or a NaN in it is overwritten. */
extern const weft_op_def weft_op_running_average;

/* Adds the node to the update section, whichever section is being built. */
void weft_running_average(weft_builder *b, weft_value *variable, weft_value *x, double keep);

/* The same for variable = x, with x as it is before any variable changes. */
void weft_assign(weft_builder *b, weft_value *variable, weft_value *x);

/* A running average of a weight, as the step's update leaves it. It is placed as the weight's
 * optimizer state is, so it may be a flat shard of a weight that is whole. */
extern const weft_op_def weft_op_weight_average;

#define WEFT_AVERAGE_SUFFIX "@AVERAGE"

/* After the updates: keeps the weight's moving average in the variable WEIGHT@AVERAGE. It starts as
 * the weight after step 1. */
void weft_average_weight(weft_builder *b, weft_value *weight, weft_value *step, double decay);

#endif
