/* Folds, for the kernels that sum over samples. */
#ifndef WEFT_DEVICES_CUDA_REDUCTIONS_REDUCE_H
#define WEFT_DEVICES_CUDA_REDUCTIONS_REDUCE_H

#include "devices/cuda/layout.h"

/* A fold of x, in its layout, over the axes whose bits are set. Its results are row-major, and the
 * caller says where they go. */
weft_fold weft_cuda_fold_of(const weft_operand *x, int64_t axes, int function);

WEFT_CHECKED weft_status weft_cuda_fold(weft_scratch *scratch, weft_fold *fold);

/* The caller gives the arrays and their shape, and each of `to` gets [stack, width]. */
WEFT_CHECKED weft_status weft_cuda_sum_columns(weft_scratch *scratch, weft_column_sums sums);

#endif
