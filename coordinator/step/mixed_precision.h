/* Which products --precision bf16 must leave in float32. */
#ifndef WEFT_COORDINATOR_STEP_MIXED_PRECISION_H
#define WEFT_COORDINATOR_STEP_MIXED_PRECISION_H

#include "graph/graph.h"

/* Sets `keeps_float32` on each matrix product, convolution and attention that is not a layer's
 * arithmetic on activations and weights, and on the nodes of its gradient. The graph is a whole
 * step's, before placement. */
WEFT_CHECKED weft_status weft_mark_float32_products(weft_graph *graph);

#endif
