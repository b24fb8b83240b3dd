/* How a loop over float32 serves bfloat16 operands too. It goes through its elements a tile at a
 * time: bfloat16 is widened into a buffer that stays in the cache, and results are rounded out of
 * one. An operand in float32 or float64 is used where it lies, and its buffer is not touched.
 *
 *     const real *x = weft_load_tile(input, first, count, x_buffer);
 *     real *y = weft_output_tile(output, first, y_buffer);
 *     ...
 *     weft_store_tile(output, first, count, y);
 *
 * `first` counts elements in the operand's memory, and a buffer has room for `count` floats. */
#ifndef WEFT_DEVICES_CPU_SUPPORT_TILE_H
#define WEFT_DEVICES_CPU_SUPPORT_TILE_H

#include "core/bf16.h"
#include "devices/kernel.h"

/* The elements of a tile, where a kernel has no other reason to choose. */
#define WEFT_TILE INT64_C(1024)

static inline bool weft_is_bf16(const weft_operand *x) {
    return x->tensor.dtype == WEFT_BF16;
}

/* Where to compute the elements from `first` on. */
static inline void *weft_output_tile(const weft_operand *y, int64_t first, void *buffer) {
    if (weft_is_bf16(y))
        return buffer;
    size_t size = y->tensor.dtype == WEFT_F64 ? sizeof(double) : sizeof(float);
    return (char *)y->tensor.data + (size_t)first * size;
}

/* Also for an output that is added to, in place of weft_output_tile. */
static inline void *weft_load_tile(const weft_operand *x, int64_t first, int64_t count,
                                   void *buffer) {
    if (weft_is_bf16(x))
        weft_bf16_widen(buffer, (const weft_bf16 *)x->tensor.data + first, count);
    return weft_output_tile(x, first, buffer);
}

/* `values` is what weft_output_tile or weft_load_tile returned for these elements. */
static inline void weft_store_tile(const weft_operand *y, int64_t first, int64_t count,
                                   const void *values) {
    if (weft_is_bf16(y))
        weft_bf16_round((weft_bf16 *)y->tensor.data + first, values, count);
}

#endif
