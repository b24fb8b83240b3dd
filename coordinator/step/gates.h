/* Skipping updates after a failed step, and for weights in branches that were not taken. */
#ifndef WEFT_COORDINATOR_STEP_GATES_H
#define WEFT_COORDINATOR_STEP_GATES_H

#include "coordinator/step/parameter.h"
#include "graph/builder.h"

/* Makes the updates of a training step, whose loss is its first output, conditional:
 *
 * - No variable changes unless the loss is finite. With `defers_faults`, a fault on any
 *   rank's device makes the loss NaN, and so does a WEFT_PREVIOUS_LOSS_INPUT that is not finite.
 * - A weight that only a branch not taken reads stays as it is, and so does its optimizer state.
 *
 * The conditions are values of the graph, so they reach every rank and device without the host. */
WEFT_CHECKED weft_status weft_gate_updates(weft_builder *b, const weft_parameter *parameters,
                                           int count, bool defers_faults);

#endif
