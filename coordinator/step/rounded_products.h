/* Which products may take their factors in bfloat16 or TF32. */
#ifndef WEFT_COORDINATOR_STEP_ROUNDED_PRODUCTS_H
#define WEFT_COORDINATOR_STEP_ROUNDED_PRODUCTS_H

#include "graph/graph.h"

/* For each node's id, whether it is Muon's product, or a forward product that does a
 * layer's arithmetic on activations and weights. `fed` says of each value whether it depends on an
 * input. The graph is a whole step's, with its sections in order. */
WEFT_CHECKED weft_status weft_find_rounded_products(weft_arena *arena, const weft_graph *graph,
                                                    const bool *fed, bool **rounded);

/* --precision tf32: sets `allows_tf32` on those products, and on the products of their gradients.
 */
WEFT_CHECKED weft_status weft_allow_tf32(weft_graph *graph);

#endif
