/* The calls to CBLAS. */
#include "devices/cpu/products/blas.h"

#include <cblas.h>
#include <limits.h>

weft_status weft_blas_check(int64_t size) {
    if (size > INT_MAX)
        return weft_refuse("a matrix has %lld rows or columns, but OpenBLAS takes at most %d",
                           (long long)size, INT_MAX);
    return NULL;
}

void weft_blas_multiply(weft_dtype dtype, int64_t m, int64_t n, int64_t k, weft_matrix a,
                        weft_matrix b, weft_matrix c, bool adds) {
    if (m == 0 || n == 0)
        return;
    enum CBLAS_TRANSPOSE a_order = a.transposed ? CblasTrans : CblasNoTrans;
    enum CBLAS_TRANSPOSE b_order = b.transposed ? CblasTrans : CblasNoTrans;
    if (k == 0) {
        size_t size = weft_dtype_size(dtype);
        for (int64_t row = 0; !adds && row < m; row++)
            memset((char *)c.data + (size_t)(row * c.stride) * size, 0, (size_t)n * size);
    } else if (dtype == WEFT_F32) {
        cblas_sgemm(CblasRowMajor, a_order, b_order, (int)m, (int)n, (int)k, 1, a.data,
                    (int)a.stride, b.data, (int)b.stride, adds, c.data, (int)c.stride);
    } else {
        cblas_dgemm(CblasRowMajor, a_order, b_order, (int)m, (int)n, (int)k, 1, a.data,
                    (int)a.stride, b.data, (int)b.stride, adds, c.data, (int)c.stride);
    }
}
