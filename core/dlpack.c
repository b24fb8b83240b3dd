/* DLPack's element types. */
#include "core/dlpack.h"

/* DLPack 0.6 has no name for it. */
enum {
    BOOL_CODE = 6
};

static const uint8_t codes[WEFT_DTYPE_COUNT] = {
    [WEFT_F32] = kDLFloat,  [WEFT_F64] = kDLFloat, [WEFT_F16] = kDLFloat, [WEFT_BF16] = kDLBfloat,
    [WEFT_I8] = kDLInt,     [WEFT_I16] = kDLInt,   [WEFT_I32] = kDLInt,   [WEFT_I64] = kDLInt,
    [WEFT_U8] = kDLUInt,    [WEFT_U16] = kDLUInt,  [WEFT_U32] = kDLUInt,  [WEFT_U64] = kDLUInt,
    [WEFT_BOOL] = BOOL_CODE};

static DLDataType type_of(weft_dtype dtype) {
    return (DLDataType){codes[dtype], (uint8_t)(8 * weft_dtype_size(dtype)), 1};
}

weft_status weft_dlpack_dtype(DLDataType type, weft_dtype *dtype) {
    for (*dtype = 0; *dtype < WEFT_DTYPE_COUNT; ++*dtype)
        if (type.code == codes[*dtype] && type.bits == 8 * weft_dtype_size(*dtype) &&
            type.lanes == 1)
            return NULL;
    return weft_refuse("its DLPack type (code %d, bits %d, lanes %d) is not a float, an integer or "
                       "a boolean that weft has, with one lane",
                       type.code, type.bits, type.lanes);
}

DLDevice weft_dlpack_device(weft_device_id device) {
    return (DLDevice){device.kind == WEFT_CUDA ? kDLCUDA : kDLCPU, device.index};
}

DLTensor weft_dlpack_of(const weft_tensor *view, weft_strides *strides) {
    /* The other sizes of an empty tensor may have a product that overflows. */
    bool empty = weft_shape_count(&view->shape) == 0;
    for (int axis = 0; axis < view->shape.rank; axis++)
        strides->of[axis] = empty ? 1 : weft_shape_span(&view->shape, axis + 1, view->shape.rank);
    return (DLTensor){.data = view->data,
                      .device = weft_dlpack_device(view->device),
                      .ndim = view->shape.rank,
                      .dtype = type_of(view->dtype),
                      .shape = (int64_t *)view->shape.dims,
                      .strides = strides->of};
}
