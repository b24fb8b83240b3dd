/* Keeping a branch that is not taken from failing a step. */
#ifndef WEFT_ONNX_IMPORT_MASK_FAULTS_H
#define WEFT_ONNX_IMPORT_MASK_FAULTS_H

#include "graph/builder.h"

/* Keeps the nodes from `first_node` on from faulting unless the bool scalar `gate` is true. Their
 * results then mean nothing. */
void weft_mask_faults(weft_builder *b, int first_node, weft_value *gate);

#endif
