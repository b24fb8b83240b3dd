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
} weft_strategy;

typedef struct weft_home {
    weft_placement placements[WEFT_PLACED_AXES];
    int stage;
} weft_home;

/* All plans of a job share its variables, so the first decides where each lives, and the others
 * follow. Starts as {.arena = ...}, which must outlive those plans. */
typedef struct weft_homes {
    weft_arena *arena;
    weft_table by_name;
    /* For the next plan, unless NULL or it has micro-batches: the bounds of the rows that the ranks
     * of the data axis have already. */
    const int64_t *rows;
} weft_homes;

/* NULL if no plan has had this variable yet. */
static inline const weft_home *weft_home_of(const weft_homes *homes, const weft_value *variable) {
    return weft_table_find(&homes->by_name, variable->name);
}

#endif
