/* The floating-point loops of rows.c. */

VECTORIZED static void TYPED(add_row)(void *row, const void *term, int64_t width) {
    real *sum = row;
    const real *x = term;
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        sum[i] += x[i];
}

VECTORIZED static void TYPED(add_scaled_row)(void *row, const void *term, double weight,
                                             int64_t width) {
    real *sum = row, factor = (real)weight;
    const real *x = term;
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        sum[i] += factor * x[i];
}

/* In a fixed order, so that ranks on unlike processors clip alike. */
static double TYPED(sum_of_squares)(const void *values, int64_t count) {
    const real *x = values;
    double sums[4] = {0};
    for (int64_t i = 0; i < count; i++)
        sums[i % 4] += (double)x[i] * x[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
