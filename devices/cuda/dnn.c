/* Describing tensors and windows to cuDNN. */
#include "devices/cuda/dnn.h"

weft_dnn_sizes weft_dnn_window(const int64_t *numbers, int rank, int filler) {
    weft_dnn_sizes sizes = {rank == 3, {filler}};
    for (int i = 0; i < rank - 2; i++)
        sizes.of[sizes.count++] = (int)numbers[i];
    return sizes;
}

weft_dnn_sizes weft_dnn_dims(const weft_shape *shape) {
    weft_dnn_sizes spatial = weft_dnn_window(shape->dims + 2, shape->rank, 1);
    weft_dnn_sizes dims = {2, {(int)shape->dims[0], (int)shape->dims[1]}};
    for (int i = 0; i < spatial.count; i++)
        dims.of[dims.count++] = spatial.of[i];
    return dims;
}

weft_dnn_sizes weft_dnn_strides(weft_dnn_sizes dims, weft_form form) {
    weft_dnn_sizes strides = {.count = dims.count};
    int stride = form.channels_last ? dims.of[1] : 1;
    for (int axis = dims.count - 1; axis > 1; axis--) {
        strides.of[axis] = stride;
        stride *= dims.of[axis];
    }
    strides.of[1] = form.channels_last ? 1 : stride;
    strides.of[0] = form.channels_last ? stride : stride * dims.of[1];
    return strides;
}

bool weft_dnn_takes(const weft_executor *executor, const weft_shape *shape) {
    int64_t count = weft_shape_count(shape);
    return weft_cuda_of(executor)->libraries &&
           weft_arithmetic_dtype(weft_in_dtype(executor, 0)) == WEFT_F32 && count > 0 &&
           count <= INT32_MAX;
}

static void destroy_tensor(void *descriptor) {
    (void)cudnnDestroyTensorDescriptor(descriptor);
}

weft_status weft_dnn_tensor(weft_arena *arena, const weft_shape *shape, weft_form form,
                            cudnnTensorDescriptor_t *descriptor) {
    weft_dnn_sizes dims = weft_dnn_dims(shape), strides = weft_dnn_strides(dims, form);
    WEFT_TRY(WEFT_CUDNN(cudnnCreateTensorDescriptor(descriptor)));
    WEFT_TRY(weft_arena_defer(arena, destroy_tensor, *descriptor));
    return WEFT_CUDNN(cudnnSetTensorNdDescriptor(*descriptor, weft_dnn_type(form), dims.count,
                                                 dims.of, strides.of));
}
