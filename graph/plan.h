/* A plan: one step, placed on a mesh and scheduled. The coordinator makes it, and every worker
 * obeys it. */
#ifndef WEFT_GRAPH_PLAN_H
#define WEFT_GRAPH_PLAN_H

#include <string.h>

#include "graph/graph.h"

/* The scalar inputs that the step loop feeds. All other inputs name arrays of the data. */
#define WEFT_STEP_INPUT "@step"                   /* int64, from 1 */
#define WEFT_LEARNING_RATE_INPUT "@learning_rate" /* float64 */
#define WEFT_RANDOM_KEY_INPUT "@random_key"       /* uint64 */
/* float64: the schedule's factor, for the parameters that have a learning rate of their own. */
#define WEFT_RATE_FACTOR_INPUT "@rate_factor"
/* float64, on a GPU: the loss of the step before if the host has not seen it yet, and else 0. */
#define WEFT_PREVIOUS_LOSS_INPUT "@previous_loss"

static inline bool weft_is_control_input(const char *name) {
    return !strcmp(name, WEFT_STEP_INPUT) || !strcmp(name, WEFT_LEARNING_RATE_INPUT) ||
           !strcmp(name, WEFT_RATE_FACTOR_INPUT) || !strcmp(name, WEFT_RANDOM_KEY_INPUT) ||
           !strcmp(name, WEFT_PREVIOUS_LOSS_INPUT);
}

/* Followed by a ragged array's name: int64 [samples, 2], where each sample's values start and end
 * in the input of that name, which has the whole batch's on every rank. */
#define WEFT_SPANS_INPUT "@spans of "

/* The float64 scalar outputs of a training plan, and of a validation plan, in order. The sums of a
 * validation's metrics follow these, and are found by name. */
enum {
    WEFT_TRAINING_LOSS,
    WEFT_TRAINING_GRADIENT_NORM, /* only in a step that clips */
};
enum {
    WEFT_VALIDATION_SUM, /* a vector of several, for a loss that the model computes itself */
    WEFT_VALIDATION_COUNT,
};

/* A stage runs its forward or its backward section for one micro-batch. What the tasks of one tick
 * have made for other stages is then transferred, all at once. */
typedef struct weft_task {
    int tick, stage;
    weft_section section;
    int micro_batch;
} weft_task;

#define WEFT_MAX_RANKS (1 << 20)
#define WEFT_MAX_MICRO_BATCHES 4096

/* Each stage runs its prelude, then its tasks, then its update section. */
typedef struct weft_plan {
    weft_graph graph; /* global and placed */
    weft_mesh mesh;
    int micro_batches;
    const int64_t *first_samples; /* of each micro-batch, and then the batch's size */
    int output_stage;             /* that gets the graph's outputs; WEFT_ANY_STAGE for all */
    weft_task *schedule;          /* by tick */
    int task_count;
    /* The transport of the sharded updates is the shared window of a node. Workers then run each
     * one's reduce-scatter, update and all-gather as one kernel. */
    bool updates_through_window;
} weft_plan;

#endif
