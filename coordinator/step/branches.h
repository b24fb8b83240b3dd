/* Which weights take part in a step, where the data chooses between branches. */
#ifndef WEFT_COORDINATOR_STEP_BRANCHES_H
#define WEFT_COORDINATOR_STEP_BRANCHES_H

#include "graph/builder.h"

/* A plan computes both branches and selects, so a weight of the branch not taken has a gradient of
 * zero, where PyTorch, which never runs that branch, has none. Sets reached[i] to a bool scalar
 * that says whether PyTorch would give wanted[i] a gradient of `loss`, or to NULL if the data has
 * no say in that. Only selects whose result `is_choice` count: a Where gives both sides a gradient.
 */
void weft_find_reached(weft_builder *b, const weft_value *loss, weft_value *const *wanted,
                       int count, weft_value **reached);

#endif
