/* A matrix product whose kernel also applies GELU's tanh form. A worker makes it, and plans never
 * hold it. */
#ifndef WEFT_OPS_FUSED_MATMUL_GELU_H
#define WEFT_OPS_FUSED_MATMUL_GELU_H

#include "ops/matmul.h"

/* The inputs and attributes of a weft_op_matmul of two matrices, whose result is z -> gelu(z), in
 * any shape, and optionally z itself. */
extern const weft_op_def weft_op_matmul_gelu;

#endif
