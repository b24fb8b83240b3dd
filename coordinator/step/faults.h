/* Adding nodes around the primitives that can fault (see ops/faults.h). */
#ifndef WEFT_COORDINATOR_STEP_FAULTS_H
#define WEFT_COORDINATOR_STEP_FAULTS_H

#include "graph/builder.h"
#include "graph/edit.h"

/* For a device whose kernels note a fault and go on. Puts a flag after each forward node that can
 * fault, and returns their sum, or NULL if there is no such node. A backward node only meets ids
 * that its forward node has checked. */
weft_value *weft_flag_faults(weft_builder *b, weft_edit *edit);

#endif
