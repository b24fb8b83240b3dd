/* weft's types and views, as DLPack describes them. */
#ifndef WEFT_CORE_DLPACK_H
#define WEFT_CORE_DLPACK_H

#include <dlpack/dlpack.h>

#include "core/tensor.h"

WEFT_CHECKED weft_status weft_dlpack_dtype(DLDataType type, weft_dtype *dtype);

DLDevice weft_dlpack_device(weft_device_id device);

typedef struct weft_strides {
    int64_t of[WEFT_MAX_RANK];
} weft_strides;

/* A row-major DLTensor. It points at view->shape and at `strides`, which this fills, so both must
 * outlive it. */
DLTensor weft_dlpack_of(const weft_tensor *view, weft_strides *strides);

#endif
