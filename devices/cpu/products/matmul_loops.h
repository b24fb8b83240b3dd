/* The floating-point loop of matmul.c. */

VECTORIZED static void TYPED(add_bias)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const real *bias = weft_in(executor, 2);
    int64_t width = weft_in_shape(executor, 2)->dims[0];
    real *y = weft_out(executor, 0);
    for (int64_t row = first; row < end; row++) {
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            y[row * width + i] += bias[i];
    }
}
