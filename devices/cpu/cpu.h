/* The host as a device, and the portable back end: C and OpenBLAS, for every primitive that is not
 * an exchange. */
#ifndef WEFT_DEVICES_CPU_CPU_H
#define WEFT_DEVICES_CPU_CPU_H

#include "devices/device.h"

extern const weft_backend weft_cpu_backend;

/* The host's cores, with oneDNN (where built, unless `portable`) before the portable kernels. Sets
 * the calling thread's OpenMP thread count, until the arena is released. */
WEFT_CHECKED weft_status weft_cpu_device_open(weft_arena *arena, int threads, bool portable,
                                              weft_device *device);

/* Sets only the thread count, until the arena is released. With 0 threads it changes nothing now,
 * but still restores the present count then. */
WEFT_CHECKED weft_status weft_cpu_use_threads(weft_arena *arena, int threads);

/* Refuses, saying what the processor or the build lacks, unless products in bfloat16 are fast. */
WEFT_CHECKED weft_status weft_cpu_check_bf16(const weft_device *device);

/* The host's weft_device.allocate. A large block is on huge pages, where the system has them. */
WEFT_CHECKED weft_status weft_cpu_allocate(weft_arena *arena, size_t bytes, void **memory);

/* A weft_evaluator, for constant folding. */
WEFT_CHECKED weft_status weft_cpu_evaluate(const weft_node *node, void *const *outputs);

#endif
