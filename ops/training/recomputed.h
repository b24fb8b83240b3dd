/* Which activations a GPU's backward pass computes again, so that they need not be kept. The worker
 * acts on the answer, and the planner counts the memory that it saves. */
#ifndef WEFT_OPS_TRAINING_RECOMPUTED_H
#define WEFT_OPS_TRAINING_RECOMPUTED_H

#include "graph/edit.h"

/* A flag for each value of the edit's graph, in its scratch. The edit has changed nothing yet. */
WEFT_CHECKED weft_status weft_find_recomputed(const weft_edit *edit, bool **recomputed);

#endif
