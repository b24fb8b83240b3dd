/* The floating-point loops of norm.c. */

/* Items are rows. */
VECTORIZED static void TYPED(layer_norm)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const real *scale = weft_in(executor, 1), *bias = weft_in(executor, 2);
    real *y = weft_out(executor, 0), *means = weft_out(executor, 1);
    real *variances = weft_out(executor, 2);
    int64_t width = weft_in_shape(executor, 0)->dims[1];
    for (int64_t row = first; row < end; row++) {
        const real *x = (const real *)weft_in(executor, 0) + row * width;
        double total = 0, squares = 0;
#pragma omp simd reduction(+ : total)
        for (int64_t i = 0; i < width; i++)
            total += x[i];
        double mean = executor->op == &weft_op_rms_norm ? 0 : total / (double)width;
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < width; i++)
            squares += (x[i] - mean) * (x[i] - mean);
        double variance = squares / (double)width;
        real center = (real)mean, inverse = (real)inverse_deviation(executor, variance);
        for (int64_t i = 0; y && i < width; i++)
            y[row * width + i] = (x[i] - center) * inverse * scale[i] + bias[i];
        if (means)
            means[row] = center;
        if (variances)
            variances[row] = (real)variance;
    }
}

/* With g = dy scale, and h the normalized x: dx = (g - mean(g) - h mean(g h)) / deviation.
 * The term mean(g) comes from centering. */
VECTORIZED static void TYPED(layer_norm_grad_input)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const real *dy = weft_in(executor, 0), *x = weft_in(executor, 1), *scale = weft_in(executor, 2);
    const real *mean = weft_in(executor, 3), *variance = weft_in(executor, 4);
    real *dx = weft_out(executor, 0);
    int64_t width = weft_in_shape(executor, 0)->dims[1];
    for (int64_t row = first; row < end; row++) {
        int64_t at = row * width;
        real center = mean[row], inverse = (real)inverse_deviation(executor, variance[row]);
        double total = 0, weighted = 0;
#pragma omp simd reduction(+ : total, weighted)
        for (int64_t i = 0; i < width; i++) {
            total += dy[at + i] * scale[i];
            weighted += dy[at + i] * scale[i] * (x[at + i] - center);
        }
        real shift = executor->op == &weft_op_rms_norm_grad ? 0 : (real)(total / (double)width);
        real tilt = (real)(weighted / (double)width * inverse * inverse);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            dx[at + i] = (dy[at + i] * scale[i] - shift - (x[at + i] - center) * tilt) * inverse;
    }
}

/* Items are columns, whose totals are in scratch. */
VECTORIZED static void TYPED(layer_norm_grad_weights)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const real *dy = weft_in(executor, 0), *x = weft_in(executor, 1);
    const real *mean = weft_in(executor, 3), *variance = weft_in(executor, 4);
    int64_t rows = weft_in_shape(executor, 0)->dims[0], width = weft_in_shape(executor, 0)->dims[1];
    double *weighted = executor->scratch, *total = weighted + width;
    for (int64_t i = first; i < end; i++)
        weighted[i] = total[i] = 0;
    for (int64_t row = 0; row < rows; row++) {
        real center = mean[row], inverse = (real)inverse_deviation(executor, variance[row]);
#pragma omp simd
        for (int64_t i = first; i < end; i++) {
            weighted[i] += dy[row * width + i] * (x[row * width + i] - center) * inverse;
            total[i] += dy[row * width + i];
        }
    }
    real *dscale = weft_out(executor, 1), *dbias = weft_out(executor, 2);
    for (int64_t i = first; dscale && i < end; i++)
        dscale[i] = (real)weighted[i];
    for (int64_t i = first; dbias && i < end; i++)
        dbias[i] = (real)total[i];
}
