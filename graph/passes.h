/* The passes over a graph that need to know no particular op. One file each. */
#ifndef WEFT_GRAPH_PASSES_H
#define WEFT_GRAPH_PASSES_H

#include "graph/builder.h"

/* Checks that values are defined before use, sections are in order, only variables are mutated and
 * not read afterwards, placements fit, and each node's outputs are what its op infers. */
WEFT_CHECKED weft_status weft_graph_verify(const weft_graph *graph);

/* Drops what neither an output nor a mutation needs, puts the sections in order, and renumbers. */
WEFT_CHECKED weft_status weft_graph_prune(weft_graph *graph);

/* The same, but leaves the order of the nodes as it is. */
WEFT_CHECKED weft_status weft_graph_sweep(weft_graph *graph);

/* Adds up two or more gradients of one shape. */
typedef weft_value *(*weft_sum_builder)(weft_builder *b, weft_value *const *terms, int count);

/* Appends the backward section of `result`, whose own gradient is `seed`. Sets gradients[i] to that
 * of wanted[i], or to NULL where none reaches it. Errors go to the builder. */
void weft_differentiate(weft_builder *b, weft_value *result, weft_value *seed,
                        weft_value *const *wanted, int count, weft_sum_builder sum,
                        weft_value **gradients);

/* The mesh position that selects this value's share for the rank at `position`. It differs from
 * `position` where the value belongs to a micro-batch (see graph/mesh.h). `data_ranks` is the size
 * of the data axis. */
weft_position weft_position_for(const weft_value *value, const weft_position *position,
                                int data_ranks);

/* The share of a placed value that the rank at `position` holds. For selected rows the capacity is
 * an upper bound. */
weft_value weft_local_value(const weft_value *value, const weft_position *position, int data_ranks);

/* Refuses a wanted value that got no gradient although `result` depends on it, and names the node
 * at which the path stops being floating-point. A path through a detaching op is no error. */
WEFT_CHECKED weft_status weft_check_unreachable_parameters(const weft_graph *graph,
                                                           const weft_value *result,
                                                           weft_value *const *wanted, int count,
                                                           weft_value *const *gradients);

/* Makes `local` the graph that the rank computes: a copy of `placed` with its shares' shapes. */
WEFT_CHECKED weft_status weft_graph_localize(const weft_graph *placed,
                                             const weft_position *position, int data_ranks,
                                             weft_graph *local);

#endif
