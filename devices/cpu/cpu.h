/* The portable back end: C and OpenBLAS, for every primitive that is not an exchange. */
#ifndef WEFT_DEVICES_CPU_CPU_H
#define WEFT_DEVICES_CPU_CPU_H

#include "devices/kernel.h"

extern const weft_backend weft_cpu_backend;

/* The host's weft_device.allocate. A large block is on huge pages, where the system has them. */
WEFT_CHECKED weft_status weft_cpu_allocate(weft_arena *arena, size_t bytes, void **memory);

/* A weft_evaluator, for constant folding. */
WEFT_CHECKED weft_status weft_cpu_evaluate(const weft_node *node, void *const *outputs);

#endif
