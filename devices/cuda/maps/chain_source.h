/* From a chain of elementwise primitives to the source of its kernel. */
#ifndef WEFT_DEVICES_CUDA_MAPS_CHAIN_SOURCE_H
#define WEFT_DEVICES_CUDA_MAPS_CHAIN_SOURCE_H

#include "devices/cuda/layout.h"
#include "ops/fused/chain.h"

/* How a chain's elements are shared out. */
typedef struct weft_chain_grid {
    int64_t threads;
    int width; /* the neighbouring elements that a thread does */
    /* For a summed chain, else 0: a thread does its elements in a band of so many rows, and the
     * last operand is a row of partial sums for each band. */
    int64_t band;
} weft_chain_grid;

/* The source of a kernel for exactly these shapes and layouts. Its one argument is an array of the
 * inputs' and then the outputs' addresses. The caller frees it. */
WEFT_CHECKED weft_status weft_cuda_write_chain(const weft_executor *executor,
                                               const weft_chain_attributes *chain,
                                               weft_chain_grid grid, char **source);

#endif
