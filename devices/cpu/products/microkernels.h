/* Products and transposes of matrices that fit the cache, on which a call to BLAS spends most of
 * its time getting ready. They run on the calling thread. */
#ifndef WEFT_DEVICES_CPU_PRODUCTS_MICROKERNELS_H
#define WEFT_DEVICES_CPU_PRODUCTS_MICROKERNELS_H

#include "devices/cpu/products/blas.h"

/* c [m, n] = a [m, k] b [k, n], or with `adds`, c += a b. No size is zero, and b is not transposed.
 * Tuned microkernels sum each element in the order of k, whatever m and n are. */
typedef struct weft_small_product {
    weft_dtype dtype;
    int64_t m, n, k;
    weft_matrix a, b, c;
    bool adds;
    const float *bias; /* added to each row, or NULL; for tuned microkernels only */
    /* Memory to prefetch for the caller, k cache lines each, or NULL. Tuned microkernels fetch one
     * line for each step of k, which unlike a burst of prefetches never stalls the arithmetic. */
    const float *prefetch[2];
} weft_small_product;

typedef struct weft_microkernels {
    void (*multiply)(const weft_small_product *product);
    /* to [columns, rows] = from [rows, columns]', whatever their `transposed` says. */
    void (*transpose)(weft_dtype dtype, int64_t rows, int64_t columns, const weft_matrix *from,
                      const weft_matrix *to);
    bool tuned; /* otherwise they are BLAS and a plain loop */
} weft_microkernels;

/* The best that this processor has for the type, with vectors of at most so many bits. */
weft_microkernels weft_microkernels_within(weft_dtype dtype, int bits);

static inline weft_microkernels weft_microkernels_for(weft_dtype dtype) {
    return weft_microkernels_within(dtype, 512);
}

#endif
