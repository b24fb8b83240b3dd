/* --precision bf16: choosing which values are stored in bfloat16. */
#ifndef WEFT_COORDINATOR_STEP_AUTOCAST_H
#define WEFT_COORDINATOR_STEP_AUTOCAST_H

#include "graph/graph.h"

/* Changes float32 values to bfloat16, and adds casts where a product reads a value that must stay
 * float32. Inputs, variables and outputs keep their types. The graph is a whole step's, pruned and
 * not yet placed. */
WEFT_CHECKED weft_status weft_autocast(weft_graph *graph);

#endif
