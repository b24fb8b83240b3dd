/* Compiling the source of a chain at run time, with NVRTC. */
#ifndef WEFT_DEVICES_CUDA_MAPS_COMPILE_H
#define WEFT_DEVICES_CUDA_MAPS_COMPILE_H

#include <cuda.h>

#include "devices/cuda/backend.h"

/* The name of the kernel in the source. */
#define WEFT_CHAIN_ENTRY "weft_chain"

/* Compiles for this GPU, unless a kernel of the same source is loaded. The kernel is unloaded with
 * the last arena that asked for it, which must not outlive the device's. */
WEFT_CHECKED weft_status weft_cuda_compile(weft_cuda *cuda, weft_arena *arena, const char *source,
                                           CUfunction *kernel);

#endif
