/* Ops for work on the leading rows of a matrix, whose number is known only when the step runs. A
 * worker on the host makes these nodes; plans never hold them. */
#ifndef WEFT_WORKER_PASSES_ROWS_LEADING_H
#define WEFT_WORKER_PASSES_ROWS_LEADING_H

#include "devices/device.h"
#include "ops/matmul.h"

/* (int64 labels [R]) -> order [R], places [R] and a scalar count, all int64. `order` lists the
 * `count` rows that are not ignored and then the others, and `places` is its inverse. */
extern const weft_op_def weft_op_labelled_first;

typedef struct weft_leading_attributes {
    weft_matmul_attributes product;
    int64_t clears;
} weft_leading_attributes;

/* (a, b, optional bias, count) -> y, a product of matrices of which some rows from `count` on may
 * be left out. If a is transposed they are rows of a and b, and must add nothing. Otherwise they
 * are rows of a and y, and in y they become zeros if it `clears`, or else stay unwritten. */
extern const weft_op_def weft_op_leading_matmul;

/* Their kernels. The context is the device whose products they use. */
extern const weft_backend weft_leading_backend;

#endif
