/* What the kernels that call cuDNN share. Each has a kernel of weft's own behind it. */
#ifndef WEFT_DEVICES_CUDA_DNN_H
#define WEFT_DEVICES_CUDA_DNN_H

#include "devices/cuda/layout.h"

enum {
    /* More samples than a grid has rows make some of cuDNN's kernels fail at launch. */
    WEFT_MOST_DNN_SAMPLES = 65535,
};

/* cuDNN wants two or three spatial axes, so a line becomes an image of height one. */
typedef struct weft_dnn_sizes {
    int count, of[2 + WEFT_MAX_SPATIAL];
} weft_dnn_sizes;

/* Of a shape [N, C, spatial...]. */
weft_dnn_sizes weft_dnn_dims(const weft_shape *shape);

weft_dnn_sizes weft_dnn_strides(weft_dnn_sizes dims, weft_form form);

/* One of a window's arrays, for tensors of this rank. `filler` is for the added axis. */
weft_dnn_sizes weft_dnn_window(const int64_t *numbers, int rank, int filler);

/* Whether cuDNN is to be given a tensor: in float32 or bfloat16, not empty, and counted by an int.
 */
bool weft_dnn_takes(const weft_executor *executor, const weft_shape *shape);

static inline cudnnDataType_t weft_dnn_type(weft_form form) {
    return form.dtype == WEFT_BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

WEFT_CHECKED weft_status weft_dnn_tensor(weft_arena *arena, const weft_shape *shape, weft_form form,
                                         cudnnTensorDescriptor_t *descriptor);

/* Whether a call did nothing, because cuDNN has no kernel for these sizes. */
static inline bool weft_dnn_declined(cudnnStatus_t result) {
    return CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED;
}

/* The factors of a result, and of what its memory held. */
#define WEFT_ONE (&(const float){1})
#define WEFT_ZERO (&(const float){0})

#endif
