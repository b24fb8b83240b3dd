/* The norm of all gradients at once, for clipping. A worker makes this node where its device has a
 * kernel for it; plans never hold it. */
#ifndef WEFT_OPS_FUSED_SQUARED_NORM_H
#define WEFT_OPS_FUSED_SQUARED_NORM_H

#include "graph/graph.h"

/* (tensors of one dtype, each dense or selected rows...) -> the sum of the squares of all their
 * elements, as a float64 scalar */
extern const weft_op_def weft_op_squared_norm;

#endif
