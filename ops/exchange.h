/* The primitives that convert between placements. Only the coordinator makes these nodes. In the
 * placed graph each output is its input, placed otherwise on one axis of the mesh. */
#ifndef WEFT_OPS_EXCHANGE_H
#define WEFT_OPS_EXCHANGE_H

#include "graph/graph.h"

/* Where exchanges run beside the computation, this many of a kind may hold memory at one time:
 * prefetched weights, gradients that are being scattered, or a stage's transfers. */
#define WEFT_EXCHANGES_IN_FLIGHT 2

typedef struct weft_exchange_attributes {
    int64_t mesh_axis; /* the group: the ranks that differ from this one on this axis only */
    /* The rest is filled in for each rank, and plans do not store it. Of the value that is split,
     * the group holds [runs, bounds[group size], unit] elements, and its member c the part
     * [bounds[c], bounds[c + 1]) of the middle. An all-reduce splits nothing, and for selected rows
     * at planned sizes its `bounds` are each member's capacities, [inputs, group size]. */
    int64_t runs, unit;
    const int64_t *bounds;
    int64_t silent; /* the input is replicated, and another member contributes it */
} weft_exchange_attributes;

/* (partial sums of one dtype, all dense or all selected rows...) -> each replicated. It starts
 * where it stands in the graph, and is waited for where one of its results is first needed. */
extern const weft_op_def weft_op_all_reduce;

/* (split or flat) -> replicated */
extern const weft_op_def weft_op_all_gather;

/* (weight), which it mutates. Ends a sharded update: each rank has changed only its flat shard of
 * the replicated weight, and now gets the others. */
extern const weft_op_def weft_op_all_gather_in_place;

/* (partial sum) -> split or flat. Selected rows, which may also be replicated, go to the ranks that
 * have those rows of the table, and their ids then count from the start of that share; `runs` is
 * the whole batch's capacity. */
extern const weft_op_def weft_op_reduce_scatter;

/* (table split by row, int64 ids that are this rank's own) -> as gather on axis 0. Ids and rows
 * travel all-to-all. `runs` is the number of ids in the whole batch. */
extern const weft_op_def weft_op_fetch_rows;

/* (a value of each micro-batch) -> their sum. Unrolling turns it into sums, so no kernel has it. */
extern const weft_op_def weft_op_accumulate;

typedef struct weft_take_share_attributes {
    weft_share share; /* y is these elements of x; filled in for each rank */
    int64_t mesh_axis;
} weft_take_share_attributes;

/* (replicated) -> split or flat, with no traffic. A GPU's worker also gives it selected rows, of
 * which it keeps those of a share, as a reduce-scatter does. */
extern const weft_op_def weft_op_take_share;

/* The axis of the mesh along which a node exchanges or takes a share, or -1 for any other node. */
int weft_conversion_axis(const weft_node *node);

/* If the node joins or cuts shares, checks that they are split over the ranks of its axis. */
WEFT_CHECKED weft_status weft_check_conversion(const weft_node *node, const weft_mesh *mesh);

#endif
