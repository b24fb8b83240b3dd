/* Updates inside the backward pass. */
#ifndef WEFT_OPS_HOIST_H
#define WEFT_OPS_HOIST_H

#include "graph/graph.h"

/* Moves each update to the first place where it has its gradient, and where nothing needs the old
 * parameter any more. The gradient is then still in the cache, and its memory is soon free. */
WEFT_CHECKED weft_status weft_hoist_updates(weft_graph *graph);

#endif
