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

#endif
