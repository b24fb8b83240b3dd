/* What place.c, which chooses placements, shares with conversions.c, which converts between them.
 */
#ifndef WEFT_COORDINATOR_PARTITION_PLACER_H
#define WEFT_COORDINATOR_PARTITION_PLACER_H

#include "coordinator/strategy.h"
#include "graph/placement_rule.h"

/* The versions of a global value in the placed graph, which differ in placement: as it was
 * produced, then each conversion so far. */
typedef struct weft_versions {
    weft_value *first, **values;
    int count;
} weft_versions;

typedef struct weft_placer {
    weft_graph *placed;
    const weft_strategy *strategy;
    weft_mesh_axis axis;
    weft_arena scratch;
    weft_versions *versions;  /* by global value */
    int *reads;               /* by global value */
    bool *weighted;           /* by global value: it depends on a variable */
    bool *has_sharded_update; /* by global value, of a weight */
    const weft_node **nodes;  /* by global node: as first placed */
    /* The global node for which conversions are being made, and whether it is one of a
     * micro-batch's statistics, which are summed over that micro-batch only. */
    const weft_node *reader;
    bool within_micro_batch;
} weft_placer;

static inline const weft_placement *weft_placement_of(const weft_placer *p,
                                                      const weft_value *value) {
    return &value->placements[p->axis];
}

/* Whether this is a variable that the data axis splits, or its bfloat16 copy. Only the update and
 * that cast take it as it is. */
bool weft_is_sharded(const weft_placer *p, const weft_value *global);

/* As weft_place_node, for options that agree with the placements on the mesh's other axis, and that
 * selected rows can be given. */
bool weft_ask_rule(const weft_placer *p, const weft_node *node, int operand,
                   const weft_placement *given, weft_placement *placements);

WEFT_CHECKED weft_status weft_add_version(weft_placer *p, const weft_value *global,
                                          const weft_placement *placement, weft_value **value);

/* A version that the reader can use as it is, or NULL. */
weft_value *weft_find_version(const weft_placer *p, const weft_value *global,
                              const weft_placement *placement);

/* Finds or makes a version with the wanted placement. `depth` counts the nodes that are being
 * placed again. */
WEFT_CHECKED weft_status weft_redistribute(weft_placer *p, const weft_value *global,
                                           const weft_placement *wanted, int depth,
                                           weft_value **result);

/* Adds a copy of a global node whose operands are placed so, in the reader's section and stage. */
WEFT_CHECKED weft_status weft_add_placed_node(weft_placer *p, const weft_node *global,
                                              const weft_placement *placements, int depth,
                                              weft_node **node);

/* Adds a node to the placed graph, and notes which of its outputs differ between micro-batches. */
WEFT_CHECKED weft_status weft_add_to_placed(weft_placer *p, const weft_node *like,
                                            weft_node **node);

/* If the node looks rows up in a table that is sharded by row: adds nodes that fetch just those. */
WEFT_CHECKED weft_status weft_place_lookup(weft_placer *p, const weft_node *global,
                                           const weft_placement *placements, weft_node **node);

#endif
