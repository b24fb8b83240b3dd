/* The matrix product of OpenBLAS, for either floating-point type. */
#ifndef WEFT_DEVICES_CPU_PRODUCTS_BLAS_H
#define WEFT_DEVICES_CPU_PRODUCTS_BLAS_H

#include "devices/cpu/kernels.h"

/* Row-major, with `stride` elements from one stored row to the next. */
typedef struct weft_matrix {
    void *data;
    int64_t stride;
    bool transposed;
} weft_matrix;

/* Refuses a matrix size or stride that BLAS's integers cannot hold. */
WEFT_CHECKED weft_status weft_blas_check(int64_t size);

/* c [m, n] = a [m, k] b [k, n], or with `adds`, c += a b. Any size may be zero. */
void weft_blas_multiply(weft_dtype dtype, int64_t m, int64_t n, int64_t k, weft_matrix a,
                        weft_matrix b, weft_matrix c, bool adds);

#endif
