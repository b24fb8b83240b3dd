/* Plans, and their form on the wire. */
#ifndef WEFT_PROTO_PLAN_H
#define WEFT_PROTO_PLAN_H

#include "core/file.h"
#include "graph/graph.h"

#define WEFT_PLAN_VERSION 1

/* The scalar inputs that the step loop feeds. All other inputs name arrays of the data. */
#define WEFT_STEP_INPUT "@step"                   /* int64, from 1 */
#define WEFT_LEARNING_RATE_INPUT "@learning_rate" /* float64 */
#define WEFT_RANDOM_KEY_INPUT "@random_key"       /* uint64 */

/* Followed by a ragged array's name: int64 [samples, 2], where each sample's values start and end
 * in the input of that name, which has the whole batch's on every rank. */
#define WEFT_SPANS_INPUT "@spans of "

/* The float64 scalar outputs of a training plan, and of a validation plan, in order. */
enum {
    WEFT_TRAINING_LOSS
};
enum {
    WEFT_VALIDATION_SUM,
    WEFT_VALIDATION_COUNT,
    WEFT_VALIDATION_CORRECT, /* absent where the loss has no accuracy */
};

/* Run one section for one micro-batch. */
typedef struct weft_task {
    weft_section section;
    int micro_batch;
} weft_task;

typedef struct weft_plan {
    weft_graph graph; /* global and placed */
    int ranks;        /* on the mesh's data axis */
    weft_task *schedule;
    int task_count;
} weft_plan;

WEFT_CHECKED weft_status weft_plan_encode(weft_arena *arena, const weft_plan *plan,
                                          weft_bytes *bytes);

/* Checks all that it reads, and verifies the graph. The arena owns the result; `bytes` may go. */
WEFT_CHECKED weft_status weft_plan_decode(weft_arena *arena, weft_bytes bytes, weft_plan *plan);

#endif
