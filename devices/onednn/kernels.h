/* The oneDNN back end's kernels. */
#ifndef WEFT_DEVICES_ONEDNN_KERNELS_H
#define WEFT_DEVICES_ONEDNN_KERNELS_H

#include "devices/onednn/primitive.h"
#include "ops/ops.h"

extern const weft_onednn_kernel weft_onednn_matmul, weft_onednn_conv, weft_onednn_conv_grad_input,
    weft_onednn_conv_grad_weights, weft_onednn_max_pool, weft_onednn_max_pool_grad,
    weft_onednn_average_pool, weft_onednn_average_pool_grad, weft_onednn_batch_norm,
    weft_onednn_batch_norm_grad, weft_onednn_layer_norm, weft_onednn_layer_norm_grad,
    weft_onednn_softmax, weft_onednn_softmax_grad, weft_onednn_unary, weft_onednn_unary_grad,
    weft_onednn_unary_grad_from_output, weft_onednn_sum, weft_onednn_reorder;

extern const weft_kernel_def weft_onednn_gemm, weft_onednn_per_tap_f32,
    weft_onednn_per_tap_f32_grad_input, weft_onednn_per_tap_f32_grad_weights, weft_onednn_regroup;

extern const weft_kernel_def weft_onednn_winograd, weft_onednn_winograd_grad_input,
    weft_onednn_winograd_grad_weights;

extern const weft_kernel_def weft_onednn_per_tap_bf16, weft_onednn_per_tap_bf16_grad_input,
    weft_onednn_per_tap_bf16_grad_weights;

/* Elsewhere dnnl_sgemm may be a reference loop. */
#ifdef __x86_64__
#define WEFT_ONEDNN_SGEMM_IS_TUNED true
#else
#define WEFT_ONEDNN_SGEMM_IS_TUNED false
#endif

/* A weft_window in oneDNN's terms. It counts the gaps between taps, so that 0 is dense. */
typedef struct weft_onednn_window {
    dnnl_dims_t size, stride, gaps, before, after;
} weft_onednn_window;

static inline weft_onednn_window weft_onednn_window_of(const weft_window *window) {
    weft_onednn_window result = {0};
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++) {
        result.size[i] = window->size[i];
        result.stride[i] = window->stride[i];
        result.gaps[i] = window->dilation[i] - 1;
        result.before[i] = window->pad_before[i];
        result.after[i] = window->pad_after[i];
    }
    return result;
}

#endif
