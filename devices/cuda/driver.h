/* CUDA's runtime as a weft_driver. */
#ifndef WEFT_DEVICES_CUDA_DRIVER_H
#define WEFT_DEVICES_CUDA_DRIVER_H

#include "devices/cuda/backend.h"

extern const weft_driver weft_cuda_driver;

/* Takes the context that GPU `cuda->index` has for all the process's libraries, and enters it. */
WEFT_CHECKED weft_status weft_cuda_start(weft_cuda *cuda);

/* Memory of any contents on the current GPU, aligned to 256 bytes. */
WEFT_CHECKED weft_status weft_cuda_reserve(weft_arena *arena, size_t bytes, void **memory);

/* The same, zeroed: a weft_device's `allocate`. */
WEFT_CHECKED weft_status weft_cuda_allocate(weft_arena *arena, size_t bytes, void **memory);

/* A stream that does not wait for the default one. */
WEFT_CHECKED weft_status weft_cuda_new_stream(weft_arena *arena, bool urgent, weft_stream **stream);

/* Defers `release`, having first waited for all work on the GPU, which may still use the object. */
WEFT_CHECKED weft_status weft_cuda_defer(weft_arena *arena, void (*release)(void *), void *object);

void weft_cuda_mark(const weft_executor *executor);

#endif
