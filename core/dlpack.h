/* weft's types and views, as DLPack describes them. */
#ifndef WEFT_CORE_DLPACK_H
#define WEFT_CORE_DLPACK_H

#include <dlpack/dlpack.h>

#include "core/tensor.h"

DLDataType weft_dlpack_type(weft_dtype dtype);
WEFT_CHECKED weft_status weft_dlpack_dtype(DLDataType type, weft_dtype *dtype);

/* A row-major DLTensor, without strides. It points at view->shape, so `view` must outlive it. */
DLTensor weft_dlpack_of(const weft_tensor *view);

#endif
