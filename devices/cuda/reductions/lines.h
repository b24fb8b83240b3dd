/* Sorting on the GPU. */
#ifndef WEFT_DEVICES_CUDA_REDUCTIONS_LINES_H
#define WEFT_DEVICES_CUDA_REDUCTIONS_LINES_H

#include "devices/cuda/backend.h"

/* Sorts each of `lines` lines of `length` by id; equal ones keep their order. Its runs of `run`
 * elements are sorted already. `tagged` is scratch, and is pointed at the result. */
WEFT_CHECKED weft_status weft_cuda_sort(weft_scratch *scratch, weft_tagged_id **tagged,
                                        int64_t lines, int64_t length, int64_t run);

#endif
