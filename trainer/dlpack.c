/* Checking a caller's DLPack tensors. */
#include "trainer/dlpack.h"

weft_status weft_dlpack_describe(const DLTensor *given, weft_tensor *view) {
    *view = (weft_tensor){0};
    if (!given)
        return weft_refuse("the tensor is NULL");
    if (given->ndim < 0 || (given->ndim > 0 && !given->shape))
        return weft_refuse("it has %d axes, and no sizes for them", given->ndim);
    WEFT_TRY(weft_dlpack_dtype(given->dtype, &view->dtype));
    return weft_shape_from(given->shape, given->ndim, &view->shape);
}

/* view->data becomes the address of the first element. */
static weft_status locate(const DLTensor *given, weft_tensor *view) {
    WEFT_TRY(weft_dlpack_describe(given, view));
    if (weft_shape_count(&view->shape) == 0)
        return NULL;
    if (!given->data)
        return weft_refuse("it has shape %s, but its data is NULL", WEFT_SHAPE_TEXT(&view->shape));
    if (given->byte_offset > PTRDIFF_MAX / 2)
        return weft_refuse("its byte offset is beyond any memory");
    view->data = (char *)given->data + given->byte_offset;
    if ((uintptr_t)view->data % weft_dtype_size(view->dtype))
        return weft_refuse("its data, with the byte offset, is not aligned for %s",
                           weft_dtype_name(view->dtype));
    return NULL;
}

static weft_status locate_on_host(const DLTensor *given, weft_tensor *view) {
    WEFT_TRY(locate(given, view));
    DLDeviceType device = given->device.device_type;
    if (device != kDLCPU && device != kDLCUDAHost)
        return weft_refuse("it is on a device of DLPack type %d, but must be in the host's memory "
                           "(kDLCPU or kDLCUDAHost)",
                           (int)device);
    return NULL;
}

/* The first axis from which on the elements lie row-major. */
static int first_dense_axis(const weft_shape *shape, const int64_t *strides) {
    int axis = strides && weft_shape_count(shape) ? shape->rank : 0;
    while (axis > 0 && (shape->dims[axis - 1] == 1 ||
                        strides[axis - 1] == weft_shape_span(shape, axis, shape->rank)))
        axis--;
    return axis;
}

static weft_status check_strides(const weft_shape *shape, const int64_t *strides) {
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t most = shape->dims[axis] > 1 ? WEFT_MAX_ELEMENTS / shape->dims[axis] : INT64_MAX;
        if (strides[axis] > most || strides[axis] < -most)
            return weft_refuse("the stride of its axis %d is beyond any memory", axis);
    }
    return NULL;
}

/* Copies runs of `run` bytes, one for each index of the first `axes` axes. Returns their end. */
static char *pack(char *to, const char *from, const int64_t *dims, const int64_t *strides, int axes,
                  size_t size, size_t run) {
    if (axes == 0)
        return mempcpy(to, from, run);
    for (int64_t i = 0; i < dims[0]; i++)
        to = pack(to, from + i * strides[0] * (int64_t)size, dims + 1, strides + 1, axes - 1, size,
                  run);
    return to;
}

weft_status weft_dlpack_read(weft_arena *scratch, const DLTensor *given, weft_tensor *view) {
    WEFT_TRY(locate_on_host(given, view));
    const weft_shape *shape = &view->shape;
    int axes = first_dense_axis(shape, given->strides);
    if (axes == 0 || !view->data)
        return NULL;
    WEFT_TRY(check_strides(shape, given->strides));
    size_t size = weft_dtype_size(view->dtype);
    char *copy = weft_arena_alloc(scratch, weft_shape_count(shape), size);
    WEFT_TRY_POINTER(copy);
    pack(copy, view->data, shape->dims, given->strides, axes, size,
         (size_t)weft_shape_span(shape, axes, shape->rank) * size);
    view->data = copy;
    return NULL;
}

weft_status weft_dlpack_measure(const DLTensor *given, weft_tensor *view,
                                weft_dlpack_extent *extent) {
    WEFT_TRY(locate(given, view));
    const weft_shape *shape = &view->shape;
    *extent = (weft_dlpack_extent){view->data, weft_tensor_bytes(view),
                                   first_dense_axis(shape, given->strides) == 0};
    if (extent->is_row_major)
        return NULL;
    WEFT_TRY(check_strides(shape, given->strides));
    int64_t before = 0, after = 0; /* elements around the first */
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t reach = (shape->dims[axis] - 1) * given->strides[axis];
        before -= reach < 0 ? reach : 0;
        after += reach > 0 ? reach : 0;
    }
    extent->start -= (size_t)before * weft_dtype_size(view->dtype);
    extent->bytes = (size_t)(before + 1 + after) * weft_dtype_size(view->dtype);
    return NULL;
}

weft_status weft_dlpack_in_place(const DLTensor *given, weft_tensor *view) {
    WEFT_TRY(locate_on_host(given, view));
    if (first_dense_axis(&view->shape, given->strides) > 0)
        return weft_refuse("it is written in place, so its strides must be row-major");
    return NULL;
}
