/* From a chain of elementwise primitives to source, and from source to a kernel. */
#ifndef WEFT_DEVICES_CUDA_CHAIN_H
#define WEFT_DEVICES_CUDA_CHAIN_H

#include <cuda.h>

#include "devices/cuda/layout.h"
#include "ops/fused/chain.h"

#define WEFT_CHAIN_ENTRY "weft_chain"

/* The source of a kernel for exactly these shapes and layouts, whose thread does `width` elements.
 * Its one argument is an array of the inputs' and then the outputs' addresses. The caller frees it.
 */
WEFT_CHECKED weft_status weft_cuda_write_chain(const weft_executor *executor,
                                               const weft_chain_attributes *chain, int width,
                                               char **source);

/* Compiles it for this GPU, unless the same source has been compiled before. */
WEFT_CHECKED weft_status weft_cuda_compile(weft_cuda *cuda, const char *source, CUfunction *kernel);

WEFT_CHECKED weft_status weft_driver_check(CUresult result, const char *call);

#endif
