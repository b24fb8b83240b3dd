/* Tensors in the caller's memory and in weft's, described by DLPack.
 *
 * A tensor that is passed in is borrowed for the length of the call, and is not written to unless
 * the function says so. Its memory must be aligned for its elements, and be the host's, unless
 * weft/model.h allows a GPU's. Strides count elements, and NULL stands for row-major. One that is
 * row-major and of the type that is wanted is used where it lies; any other is copied. A tensor
 * that weft gives out is row-major, and has strides. */
#ifndef WEFT_TENSORS_H
#define WEFT_TENSORS_H

#include <dlpack/dlpack.h>

#include "weft/weft.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_named_tensor {
    const char *name;
    DLTensor tensor;
} weft_named_tensor;

typedef struct weft_tensors {
    const weft_named_tensor *items;
    int count;
} weft_tensors;

#ifdef __cplusplus
}
#endif

#endif
