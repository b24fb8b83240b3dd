/* Attention on views: it finds its operands inside other tensors, and writes its results there, in
 * place of the transposes, slices and concats around it. A worker makes these nodes, where its
 * device has a kernel for them; plans never hold them. */
#ifndef WEFT_OPS_FUSED_VIEWS_H
#define WEFT_OPS_FUSED_VIEWS_H

#include "ops/attention.h"

/* Some elements of a row-major tensor, under a shape of their own. */
typedef struct weft_view {
    int64_t operand; /* which input holds them, or which output */
    int64_t rank, dims[WEFT_MAX_RANK];
    int64_t start, strides[WEFT_MAX_RANK]; /* in elements. The last stride is 1 */
} weft_view;

weft_view weft_whole_view(int operand, const weft_shape *shape);

typedef struct weft_attention_views {
    weft_attention_attributes attention; /* first, so that kernels can cast to these attributes */
    /* q, k, v, the mask, which is always whole, and then dy and y if the op has them. An axis of
     * size 1 may have any stride. */
    weft_view inputs[6];
    weft_view outputs[WEFT_MAX_OUTPUTS]; /* y, or dq, dk and dv */
    int64_t replicated; /* other ranks compute the same node, and must get the same bits */
} weft_attention_views;

/* As weft_op_attention and weft_op_attention_grad. The output views together cover the output
 * tensors, and several views may lie in one tensor. */
extern const weft_op_def weft_op_attention_in_views, weft_op_attention_grad_in_views;

/* The same pair for a kernel whose backward pass starts from what its forward pass found, as
 * FlashAttention's does. A worker makes the two together, if the device supports both nodes.
 *
 *     (q, k, v, mask, optional key) -> y, statistics
 *     (q, k, v, mask, dy, y, statistics, optional key) -> dq, dk, dv
 *
 * The statistics are float32 [..., M, 1] and row-major: a number of the kernel's choice, such as
 * the logsumexp, for each of q's rows. */
extern const weft_op_def weft_op_flash_attention, weft_op_flash_attention_grad;

#endif
