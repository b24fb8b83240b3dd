/* From a step graph to a plan for some ranks. */
#ifndef WEFT_COORDINATOR_PARTITION_H
#define WEFT_COORDINATOR_PARTITION_H

#include "proto/plan.h"

/* Data parallelism: splits the inputs whose first axis has `samples` entries and that are not
 * packed, marks them so in `step`, and lets the rest follow. The plan is in the step's arena. */
WEFT_CHECKED weft_status weft_partition(weft_graph *step, int64_t samples, int ranks,
                                        weft_plan *plan);

/* The passes behind it. */

/* Makes `placed` compute what `global` does, on an axis of ranks, given the placements that the
 * global graph's inputs and variables have. Its outputs are replicated. It is pruned, and each
 * all_reduce in it has one input. */
WEFT_CHECKED weft_status weft_place_graph(const weft_graph *global, weft_graph *placed);

/* Sums are started when this much is ready: enough to hide a transport's latency, yet little enough
 * that the first bucket travels while the backward pass goes on. */
#define WEFT_BUCKET_BYTES ((size_t)4 << 20)

/* Merges the all_reduce nodes of a placed graph into buckets, and starts each as early as can be.
 */
WEFT_CHECKED weft_status weft_fill_buckets(weft_graph *graph, size_t bucket_bytes);

#endif
