/* NVIDIA GPUs. Their back end is a module, devices/cuda/, which is loaded when it is first asked
 * for, so that the same weft starts on a host without a driver or CUDA's libraries. */
#ifndef WEFT_DEVICES_GPU_H
#define WEFT_DEVICES_GPU_H

#include "devices/gpu_module.h"

/* At least one. Otherwise a refusal says why there is none. */
WEFT_CHECKED weft_status weft_gpu_count(int *count);

WEFT_CHECKED weft_status weft_gpu_describe(int index, weft_gpu *gpu);

/* What no process has allocated, once this one has a context there. */
WEFT_CHECKED weft_status weft_gpu_free_memory(int index, size_t *bytes);

/* The calling thread has then entered it: see weft_driver. */
WEFT_CHECKED weft_status weft_gpu_device_open(weft_arena *arena, const weft_gpu_options *options,
                                              weft_device *device);

/* The versions of the module's libraries, for people. NULL if the module cannot be loaded. */
const char *weft_gpu_libraries(weft_arena *arena);

#endif
