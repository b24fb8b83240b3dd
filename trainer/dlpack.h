/* From a caller's DLPack tensors to weft's views. */
#ifndef WEFT_TRAINER_DLPACK_H
#define WEFT_TRAINER_DLPACK_H

#include "core/arena.h"
#include "core/dlpack.h"
#include "weft/tensors.h"

/* Checks and takes the type and the shape alone. view->data is NULL. */
WEFT_CHECKED weft_status weft_dlpack_describe(const DLTensor *given, weft_tensor *view);

/* Checks all of it, and gives its elements row-major: where they are if they lie so, and otherwise
 * as a copy in `scratch`. */
WEFT_CHECKED weft_status weft_dlpack_read(weft_arena *scratch, const DLTensor *given,
                                          weft_tensor *view);

/* Where a tensor's elements lie, in whichever memory. */
typedef struct weft_dlpack_extent {
    const char *start; /* the lowest address; NULL if there are no elements */
    size_t bytes;
    bool is_row_major;
} weft_dlpack_extent;

/* Checks all but its device, and reads no element. view->data is the first element's address. */
WEFT_CHECKED weft_status weft_dlpack_measure(const DLTensor *given, weft_tensor *view,
                                             weft_dlpack_extent *extent);

/* As weft_dlpack_read, for a tensor that is to be written in place, and so must be row-major. */
WEFT_CHECKED weft_status weft_dlpack_in_place(const DLTensor *given, weft_tensor *view);

#endif
