/* Checked operations on tensor views. */
#include "core/tensor.h"

size_t weft_bytes_of(weft_dtype dtype, const weft_shape *shape) {
    return (size_t)weft_shape_count(shape) * weft_dtype_size(dtype);
}

size_t weft_tensor_bytes(const weft_tensor *tensor) {
    return weft_bytes_of(tensor->dtype, &tensor->shape);
}

weft_status weft_tensor_check_access(const weft_tensor *tensor, weft_dtype dtype) {
    const char *name = weft_dtype_name(dtype);
    if (tensor->dtype != dtype)
        return weft_fail("a tensor of %s was read as %s", weft_dtype_name(tensor->dtype), name);
    if (tensor->device.kind != WEFT_CPU)
        return weft_fail("a tensor on GPU %d was read from the host", tensor->device.index);
    if ((uintptr_t)tensor->data % weft_dtype_size(dtype))
        return weft_fail("a tensor is not aligned for %s", name);
    return NULL;
}

weft_status weft_tensor_reshape(const weft_tensor *tensor, weft_shape shape, weft_tensor *view) {
    WEFT_TRY(weft_shape_check(&shape));
    if (weft_shape_count(&shape) != weft_shape_count(&tensor->shape))
        return weft_refuse("cannot view %s as %s", WEFT_SHAPE_TEXT(&tensor->shape),
                           WEFT_SHAPE_TEXT(&shape));
    *view = *tensor;
    view->shape = shape;
    return NULL;
}

static weft_status check_axes(const weft_tensor *tensor, int first, int end) {
    if (first < 0 || first > end || end > tensor->shape.rank)
        return weft_refuse("%s has no axes %d to %d", WEFT_SHAPE_TEXT(&tensor->shape), first, end);
    return NULL;
}

weft_tensor weft_tensor_flat_1d(const weft_tensor *tensor) {
    weft_tensor view = *tensor;
    view.shape = weft_shape_flat_1d(&tensor->shape);
    return view;
}

weft_status weft_tensor_flat_2d(const weft_tensor *tensor, int axis, weft_tensor *view) {
    WEFT_TRY(check_axes(tensor, 0, axis));
    return weft_tensor_reshape(tensor, weft_shape_flat_2d(&tensor->shape, axis), view);
}

weft_status weft_tensor_flat_3d(const weft_tensor *tensor, int first, int end, weft_tensor *view) {
    WEFT_TRY(check_axes(tensor, first, end));
    return weft_tensor_reshape(tensor, weft_shape_flat_3d(&tensor->shape, first, end), view);
}

weft_status weft_tensor_flat_kd(const weft_tensor *tensor, int rank, weft_tensor *view) {
    if (rank < 1 || rank > WEFT_MAX_RANK)
        return weft_refuse("cannot flatten to %d axes, only to 1 to %d", rank, WEFT_MAX_RANK);
    return weft_tensor_reshape(tensor, weft_shape_flat_kd(&tensor->shape, rank), view);
}
