/* How a step is spread over ranks, and where that leaves the variables. */
#ifndef WEFT_COORDINATOR_STRATEGY_H
#define WEFT_COORDINATOR_STRATEGY_H

#include "core/table.h"
#include "graph/graph.h"
#include "weft/weft.h"

typedef struct weft_strategy {
    weft_mesh mesh;
    int micro_batches; /* at least 1. A batch of fewer samples has one for each */
    weft_shard shard;

    /* No flag sets the rest. The search chooses it. */
    bool hoists_updates; /* each update runs as soon as it can, within the backward pass */
    /* The ranks of the data axis sum through a shared window. Sharding the updates then saves time,
     * so it is done even under WEFT_SHARD_NONE. */
    bool has_window;
    /* Under WEFT_SHARD_OPTIMIZER: weights are stored split, and gathered at the start of a step. */
    bool splits_weights;
    /* Weights are gathered, and a stage's inputs are sent, some time before they are read. That
     * takes memory, and gains time where exchanges run beside the computation. */
    bool prefetches;
    /* For balancing stages: a product's operations that take as long as moving a byte. 0 stands for
     * a CPU's. */
    double work_per_byte;
} weft_strategy;

typedef struct weft_variable_placement {
    weft_placement placements[WEFT_PLACED_AXES];
    int stage;
    bool has_sharded_update; /* a weight whose gradient and optimizer state are flat shards */
} weft_variable_placement;

/* All plans of a job share its variables, so the first decides where each lives, and the others
 * follow. Starts as {.arena = ...}, which must outlive those plans. */
typedef struct weft_placement_table {
    weft_arena *arena;
    weft_table by_name;
    /* For the next plan, unless NULL or it has micro-batches: the bounds of the rows that the ranks
     * of the data axis have already. */
    const int64_t *rows;
} weft_placement_table;

/* NULL if no plan has had this variable yet. */
static inline const weft_variable_placement *
weft_recorded_placement(const weft_placement_table *recorded, const weft_value *variable) {
    return weft_table_find(&recorded->by_name, variable->name);
}

#endif
