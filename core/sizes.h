/* Arithmetic on sizes, for the host and for GPUs' kernels. */
#ifndef WEFT_CORE_SIZES_H
#define WEFT_CORE_SIZES_H

#include <stdint.h>

#include "core/inline.h"

WEFT_INLINE int64_t weft_least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

WEFT_INLINE int64_t weft_greatest(int64_t a, int64_t b) {
    return a > b ? a : b;
}

WEFT_INLINE int64_t weft_divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

#endif
