/* The tensor view: a typed, shaped, row-major window on memory that someone else owns. */
#ifndef WEFT_CORE_TENSOR_H
#define WEFT_CORE_TENSOR_H

#include "core/dtype.h"
#include "core/shape.h"

typedef enum weft_device_kind {
    WEFT_CPU,
    WEFT_CUDA
} weft_device_kind;

typedef struct weft_device_id {
    weft_device_kind kind;
    int index;
} weft_device_id;

/* A view whose device is left zero is on the host. */
typedef struct weft_tensor {
    void *data;
    weft_dtype dtype;
    weft_shape shape;
    weft_device_id device;
} weft_tensor;

size_t weft_bytes_of(weft_dtype dtype, const weft_shape *shape);
size_t weft_tensor_bytes(const weft_tensor *tensor);

/* Fails unless the host may read the view as an aligned array of `dtype`. */
WEFT_CHECKED weft_status weft_tensor_check_access(const weft_tensor *tensor, weft_dtype dtype);

// clang-format off
#define WEFT_DTYPE_OF(element)                                                                     \
    _Generic((element), float: WEFT_F32, double: WEFT_F64, weft_f16: WEFT_F16,                     \
             weft_bf16: WEFT_BF16, int8_t: WEFT_I8, int16_t: WEFT_I16, int32_t: WEFT_I32,          \
             int64_t: WEFT_I64, uint8_t: WEFT_U8, uint16_t: WEFT_U16, uint32_t: WEFT_U32,          \
             uint64_t: WEFT_U64, bool: WEFT_BOOL)
// clang-format on

/* Typed access, checked against the pointer's own type:
 *     const float *x;
 *     WEFT_TRY(weft_tensor_access(&view, &x)); */
#define weft_tensor_access(tensor, pointer)                                                        \
    (*(pointer) = (tensor)->data, weft_tensor_check_access(tensor, WEFT_DTYPE_OF(**(pointer))))

/* The same memory under another shape, which must have as many elements. */
WEFT_CHECKED weft_status weft_tensor_reshape(const weft_tensor *tensor, weft_shape shape,
                                             weft_tensor *view);

/* The same memory under weft_shape_flat_1d and its siblings. Each checks its axes. */
weft_tensor weft_tensor_flat_1d(const weft_tensor *tensor);
WEFT_CHECKED weft_status weft_tensor_flat_2d(const weft_tensor *tensor, int axis,
                                             weft_tensor *view);
WEFT_CHECKED weft_status weft_tensor_flat_3d(const weft_tensor *tensor, int first, int end,
                                             weft_tensor *view);
WEFT_CHECKED weft_status weft_tensor_flat_kd(const weft_tensor *tensor, int rank,
                                             weft_tensor *view);

#endif
