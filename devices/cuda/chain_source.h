/* From a chain of elementwise primitives to the source of its kernel. */
#ifndef WEFT_DEVICES_CUDA_CHAIN_SOURCE_H
#define WEFT_DEVICES_CUDA_CHAIN_SOURCE_H

#include "devices/cuda/layout.h"
#include "ops/fused/chain.h"

/* The source of a kernel for exactly these shapes and layouts, whose thread does `width` elements.
 * Its one argument is an array of the inputs' and then the outputs' addresses. The caller frees it.
 */
WEFT_CHECKED weft_status weft_cuda_write_chain(const weft_executor *executor,
                                               const weft_chain_attributes *chain, int width,
                                               char **source);

#endif
