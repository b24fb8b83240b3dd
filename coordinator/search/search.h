/* Choosing a strategy. */
#ifndef WEFT_COORDINATOR_SEARCH_SEARCH_H
#define WEFT_COORDINATOR_SEARCH_SEARCH_H

#include "coordinator/search/estimate.h"
#include "coordinator/strategy.h"

/* What the user has fixed. Zeros leave the choice to the search. */
typedef struct weft_strategy_options {
    int ranks;
    weft_parallel parallel;
    int micro_batches;
    weft_shard shard;
    double memory_limit;   /* bytes a rank: no plan may need more */
    double memory_at_hand; /* bytes a rank: a plan that needs more is taken only if all do */
} weft_strategy_options;

WEFT_CHECKED weft_status weft_check_strategy_options(const weft_strategy_options *options);

typedef struct weft_candidate {
    weft_strategy strategy;
    double seconds, memory_bytes;
    bool fits;
} weft_candidate;

typedef struct weft_ranking {
    weft_candidate *candidates; /* those that were estimated, the chosen one first */
    int count;
} weft_ranking;

/* It never chooses micro-batches that would change the result. If nothing fits, it refuses and says
 * what would. */
WEFT_CHECKED weft_status weft_search(weft_arena *arena, const weft_graph *step, int64_t samples,
                                     const weft_strategy_options *options,
                                     const weft_machine *machine, weft_ranking *ranking);

/* As flags, such as "--parallel data=2,pipeline=4 --micro-batches 8". */
typedef struct weft_strategy_text {
    char text[128];
} weft_strategy_text;

weft_strategy_text weft_describe_strategy(const weft_strategy *strategy);

#endif
