/* One elementwise function over a run of floating-point numbers: the loop of a single node, and of
 * each link of a chain. */
#ifndef WEFT_DEVICES_CPU_ELEMENTWISE_MAP_H
#define WEFT_DEVICES_CPU_ELEMENTWISE_MAP_H

#include "devices/cpu/kernels.h"
#include "ops/fused/chain.h"

typedef struct weft_strip {
    int64_t length;
    void *y; /* may be the memory of an operand that is not repeated */
    const void *operands[3];
    bool repeated[2]; /* for a binary function: that operand is one element; not both */
} weft_strip;

/* Applies the link's function to the strip's operands. The link's register numbers are ignored. */
void weft_map(weft_dtype dtype, const weft_link *link, const weft_strip *run);

/* Whether the link has a vector loop in float32. Other links call the C library for each element.
 */
bool weft_map_is_vectorized(const weft_link *link);

/* For the `prepare` of a kernel whose inputs broadcast to its outputs. Keeps the operands in a
 * library's layout where the kernel can, and lets each output overwrite the inputs of its shape and
 * type. Afterwards weft_shape_in_memory gives shapes that broadcast as the operands do. */
void weft_cpu_share_memory_order(weft_executor *executor);
weft_shape weft_shape_in_memory(const weft_executor *executor, const weft_operand *x);

#endif
