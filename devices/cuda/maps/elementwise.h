/* The dense sum, which is also the first half of a sum with selected rows. */
#ifndef WEFT_DEVICES_CUDA_MAPS_ELEMENTWISE_H
#define WEFT_DEVICES_CUDA_MAPS_ELEMENTWISE_H

#include "devices/cuda/layout.h"

WEFT_CHECKED weft_status weft_cuda_prepare_sum(weft_executor *executor, weft_arena *arena);
WEFT_CHECKED weft_status weft_cuda_sum_dense_terms(weft_executor *executor);

#endif
