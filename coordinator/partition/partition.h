/* From a step graph to a plan for some ranks. */
#ifndef WEFT_COORDINATOR_PARTITION_PARTITION_H
#define WEFT_COORDINATOR_PARTITION_PARTITION_H

#include "coordinator/strategy.h"
#include "graph/plan.h"

/* The batch is the first axis of the inputs that are neither scalars nor `unbatched`.
 * The plan is in `arena`, and borrows from `step`, which is left as it is. Refuses micro-batches
 * where the samples of a batch depend on each other, other than through batch statistics. */
WEFT_CHECKED weft_status weft_partition_as(weft_arena *arena, const weft_graph *step,
                                           int64_t samples, const weft_strategy *strategy,
                                           weft_placement_table *recorded, weft_plan *plan);

/* Plain data parallelism, in the step's arena. */
WEFT_CHECKED weft_status weft_partition(const weft_graph *step, int64_t samples, int ranks,
                                        weft_plan *plan);

/* For a plan of plain data parallelism: each output that `has_rows` is not gathered, if it is split
 * at `rows`. */
WEFT_CHECKED weft_status weft_leave_rows_in_place(weft_plan *plan, const bool *has_rows,
                                                  const int64_t *rows);

/* ---- The passes behind it, in order ---- */

/* Gives a dense gradient to each weight whose update an earlier plan has sharded, unless the update
 * is lazy. */
WEFT_CHECKED weft_status weft_densify_sharded_gradients(weft_graph *graph,
                                                        const weft_placement_table *recorded);

/* Gives each node its stage. A variable is read in one stage only, which sends it to any
 * other in the prelude. */
WEFT_CHECKED weft_status weft_cut_stages(weft_graph *graph, const weft_strategy *strategy,
                                         const weft_placement_table *recorded);

/* Sets, on the tensor axis, the placements of the variables that are not recorded yet. */
WEFT_CHECKED weft_status weft_split_weights(weft_graph *graph, int ranks,
                                            const weft_placement_table *recorded);

/* Does the same on the data axis. Adds an all_gather_in_place for each update that it shards, and
 * decides the transport of those updates. */
WEFT_CHECKED weft_status weft_choose_shards(weft_plan *plan, const weft_strategy *strategy,
                                            const weft_placement_table *recorded);

/* Makes `placed` compute what `global` does, along one axis of the mesh, given the placements that
 * the global graph's inputs and variables have there. Its outputs are replicated. It is pruned, and
 * each all_reduce in it has one input. */
WEFT_CHECKED weft_status weft_place_graph(const weft_graph *global, const weft_strategy *strategy,
                                          weft_mesh_axis axis, weft_graph *placed);

/* For updates through a window: moves the node that makes each gradient's flat shard to the stage
 * and the section of the update, with which a worker will fuse it. */
WEFT_CHECKED weft_status weft_join_scatters_to_updates(weft_graph *graph);

/* Moves into the prelude the totals that each micro-batch needs, such as the loss's divisor. */
WEFT_CHECKED weft_status weft_order_micro_batches(weft_plan *plan);

/* Sums are started when this much is ready: enough to hide a transport's latency, yet little enough
 * that the first bucket travels while the backward pass goes on. */
#define WEFT_BUCKET_BYTES ((size_t)4 << 20)

/* Merges the all_reduce nodes of one axis into buckets, and starts each as early as can be. */
WEFT_CHECKED weft_status weft_fill_buckets(weft_graph *graph, weft_mesh_axis axis,
                                           size_t bucket_bytes);

/* For a plan of one stage: moves each update into the backward section, to the first place where
 * it has its gradient and nothing needs the old weight any more. The gradient is then still in the
 * cache, and its memory is soon free. */
WEFT_CHECKED weft_status weft_hoist_updates(weft_graph *graph);

/* Starts each split weight's all-gather ahead of its reader, and delays the reader of each
 * micro-batch's reduce-scatter. */
WEFT_CHECKED weft_status weft_overlap_shard_exchanges(weft_plan *plan);

/* One forward, one backward: stage s of P has at most P - s micro-batches in flight. An `eager`
 * schedule leaves a task between each transfer and its reader, and has 2 (P - s) - 1 in flight. */
WEFT_CHECKED weft_status weft_make_schedule(weft_plan *plan, bool eager);

#endif
