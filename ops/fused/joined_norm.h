/* Batch normalization in one pass over memory with what follows it. A worker makes these nodes,
 * where its device has kernels for them; plans never hold them. */
#ifndef WEFT_OPS_FUSED_JOINED_NORM_H
#define WEFT_OPS_FUSED_JOINED_NORM_H

#include "ops/elementwise.h"
#include "ops/norm.h"

typedef struct weft_joined_norm_attributes {
    weft_norm_attributes norm; /* first, so that kernels can cast to these attributes */
    int64_t is_activated;
    weft_unary_attributes activation;
    int64_t recomputes; /* for the gradient */
} weft_joined_norm_attributes;

/* (batch_norm's inputs, optional residual of x's shape) -> activation(batch_norm + residual) */
extern const weft_op_def weft_op_joined_norm;
/* (batch_norm_grad's inputs, kept) -> batch_norm_grad's outputs for the gradient unary_grad(dy,
 * kept), where `kept` is the activation's saved input or output. With `recomputes`, the last input
 * is the norm's bias instead, and the kernel computes `kept` again. */
extern const weft_op_def weft_op_joined_norm_grad;

/* joined_norm with a ReLU, and a second result: a mask of one bit for each element, which is set
 * unless the ReLU's input is zero or less. The mask is uint8 [N, spatial..., C / 8], flattened. */
extern const weft_op_def weft_op_masking_norm;

/* (x, count) -> the statistics of x's moments, where no exchange lies between the two. */
extern const weft_op_def weft_op_joined_statistics;

/* With the batch's own statistics, dx depends on sums over the batch, so it takes two passes:
 *
 * (joined_norm_grad's inputs) -> unary_grad(dy, kept), dscale, dbias. `kept` may be a mask. */
extern const weft_op_def weft_op_norm_grad_sums;
/* (joined_norm_grad's inputs, where it `recomputes`) -> joined_norm's result again, dscale, dbias
 */
extern const weft_op_def weft_op_restoring_norm_grad;
/* (batch_norm_grad's inputs, dscale and dbias of the whole batch, count, the bias if it
 * `recomputes`) -> dx, with what reaches it through the mean and the variance. */
extern const weft_op_def weft_op_norm_grad_input;

#endif
