/* What a GPU module exports, and devices/gpu.c loads. devices/cuda/module.c is the one for CUDA. */
#ifndef WEFT_DEVICES_GPU_MODULE_H
#define WEFT_DEVICES_GPU_MODULE_H

#include "devices/device.h"
#include "weft/weft.h"

typedef struct weft_gpu {
    char name[256];
    size_t memory;    /* in bytes */
    int major, minor; /* its compute capability */
} weft_gpu;

typedef struct weft_gpu_options {
    int index;     /* among those that CUDA_VISIBLE_DEVICES leaves */
    bool portable; /* weft's own kernels alone, without cuBLAS, cuDNN or NVRTC */
} weft_gpu_options;

/* The module cannot see libweft's op definitions, so it names them, and the loader fills in `op`.
 */
typedef struct weft_named_kernel {
    const char *op;
    weft_kernel_def kernel;
} weft_named_kernel;

typedef struct weft_gpu_module {
    /* Tables of kernels, best first. Each ends with an entry of no name, and the list with NULL. */
    const weft_named_kernel *const *tables;
    const char *(*libraries)(weft_arena *arena);
    weft_status (*count)(int *count);
    weft_status (*describe)(int index, weft_gpu *gpu);
    /* Gives the device no back end. Its `driver_context` is the kernels' context too. */
    weft_status (*open)(weft_arena *arena, const weft_gpu_options *options, weft_device *device);
    weft_status (*free_memory)(int index, size_t *bytes);
} weft_gpu_module;

WEFT_API extern const weft_gpu_module weft_cuda_module;

#endif
