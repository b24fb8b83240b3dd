/* Plans, and their form on the wire. */
#ifndef WEFT_PROTO_PLAN_H
#define WEFT_PROTO_PLAN_H

#include <string.h>

#include "core/file.h"
#include "graph/graph.h"
#include "weft/weft.h"

#define WEFT_PLAN_VERSION 1

/* The scalar inputs that the step loop feeds. All other inputs name arrays of the data. */
#define WEFT_STEP_INPUT "@step"                   /* int64, from 1 */
#define WEFT_LEARNING_RATE_INPUT "@learning_rate" /* float64 */
#define WEFT_RANDOM_KEY_INPUT "@random_key"       /* uint64 */

static inline bool weft_is_control_input(const char *name) {
    return !strcmp(name, WEFT_STEP_INPUT) || !strcmp(name, WEFT_LEARNING_RATE_INPUT) ||
           !strcmp(name, WEFT_RANDOM_KEY_INPUT);
}

/* Followed by a ragged array's name: int64 [samples, 2], where each sample's values start and end
 * in the input of that name, which has the whole batch's on every rank. */
#define WEFT_SPANS_INPUT "@spans of "

/* The float64 scalar outputs of a training plan, and of a validation plan, in order. */
enum {
    WEFT_TRAINING_LOSS
};
enum {
    WEFT_VALIDATION_SUM, /* a vector of several, for a loss that the model computes itself */
    WEFT_VALIDATION_COUNT,
    WEFT_VALIDATION_CORRECT, /* absent where the loss has no accuracy */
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
    weft_shard shard;             /* that it was made with */
    const int64_t *first_samples; /* of each micro-batch, and then the batch's size */
    int output_stage;             /* that gets the graph's outputs; WEFT_ANY_STAGE for all */
    weft_task *schedule;          /* by tick */
    int task_count;
} weft_plan;

/* Fills an empty graph with all that the ranks of one stage do in a step, in order and with global
 * shapes: a node for each micro-batch that needs one, and the transfers. It has every input of the
 * plan, in the plan's order, and those that the stage does not read have no rows. */
WEFT_CHECKED weft_status weft_plan_unroll(const weft_plan *plan, int stage, weft_graph *graph);

/* For each node's id, whether it runs for every micro-batch rather than once in a step. */
WEFT_CHECKED weft_status weft_plan_find_repeated(weft_arena *arena, const weft_graph *graph,
                                                 bool **repeats);

WEFT_CHECKED weft_status weft_plan_encode(weft_arena *arena, const weft_plan *plan,
                                          weft_bytes *bytes);

/* Checks all that it reads, and verifies the graph. The arena owns the result; `bytes` may go. */
WEFT_CHECKED weft_status weft_plan_decode(weft_arena *arena, weft_bytes bytes, weft_plan *plan);

#endif
