/* The matrix product. */
#ifndef WEFT_OPS_MATMUL_H
#define WEFT_OPS_MATMUL_H

#include "graph/builder.h"

typedef struct weft_matmul_attributes {
    int64_t transpose_a, transpose_b; /* the operand's last two axes are stored swapped */
} weft_matmul_attributes;

/* (a [..., M, K], b [..., K, N], optional bias [N]) -> y [..., M, N], in floating point. a and b
 * have one rank, and their leading axes are equal or 1. */
extern const weft_op_def weft_op_matmul;

/* NumPy's matmul, plus `bias` (or NULL), which is [N]. A transpose of an operand's last two axes
 * folds into the product, and a stack of rows times one matrix becomes a single product. */
weft_value *weft_matmul(weft_builder *b, weft_value *x, weft_value *y, weft_value *bias);

#endif
