/* The floating-point loops of norm.c. */

/* Items are rows. */
VECTORIZED static void TYPED(layer_norm)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const real *scale = weft_in(executor, 1), *bias = weft_in(executor, 2);
    real *means = weft_out(executor, 1), *variances = weft_out(executor, 2);
    int64_t width = weft_in_shape(executor, 0)->dims[1];
    float *buffer = weft_cpu_row_buffer(executor, 0, width);
    for (int64_t row = first; row < end; row++) {
        const real *x = weft_load_tile(executor->inputs, row * width, width, buffer);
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
        if (weft_out(executor, 0)) {
            real *y = weft_output_tile(executor->outputs, row * width, buffer);
#pragma omp simd
            for (int64_t i = 0; i < width; i++)
                y[i] = (x[i] - center) * inverse * scale[i] + bias[i];
            weft_store_tile(executor->outputs, row * width, width, y);
        }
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
    const real *scale = weft_in(executor, 2);
    const real *mean = weft_in(executor, 3), *variance = weft_in(executor, 4);
    int64_t width = weft_in_shape(executor, 0)->dims[1];
    float *buffers[] = {weft_cpu_row_buffer(executor, 0, width),
                        weft_cpu_row_buffer(executor, 1, width)};
    for (int64_t row = first; row < end; row++) {
        const real *dy = weft_load_tile(&executor->inputs[0], row * width, width, buffers[0]);
        const real *x = weft_load_tile(&executor->inputs[1], row * width, width, buffers[1]);
        real *dx = weft_output_tile(executor->outputs, row * width, buffers[0]);
        real center = mean[row], inverse = (real)inverse_deviation(executor, variance[row]);
        double total = 0, weighted = 0;
#pragma omp simd reduction(+ : total, weighted)
        for (int64_t i = 0; i < width; i++) {
            total += dy[i] * scale[i];
            weighted += dy[i] * scale[i] * (x[i] - center);
        }
        real shift = executor->op == &weft_op_rms_norm_grad ? 0 : (real)(total / (double)width);
        real tilt = (real)(weighted / (double)width * inverse * inverse);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            dx[i] = (dy[i] * scale[i] - shift - (x[i] - center) * tilt) * inverse;
        weft_store_tile(executor->outputs, row * width, width, dx);
    }
}

/* The gradients of scale and bias for at most WEFT_TILE columns from `first` on. */
SPECIALIZED void TYPED(sum_columns)(const weft_executor *executor, int64_t first, int64_t count) {
    const real *mean = weft_in(executor, 3), *variance = weft_in(executor, 4);
    int64_t rows = weft_in_shape(executor, 0)->dims[0], width = weft_in_shape(executor, 0)->dims[1];
    _Alignas(64) double weighted[WEFT_TILE], total[WEFT_TILE];
    _Alignas(64) float buffers[2][WEFT_TILE];
    for (int64_t i = 0; i < count; i++)
        weighted[i] = total[i] = 0;
    for (int64_t row = 0; row < rows; row++) {
        const real *dy =
            weft_load_tile(&executor->inputs[0], row * width + first, count, buffers[0]);
        const real *x =
            weft_load_tile(&executor->inputs[1], row * width + first, count, buffers[1]);
        real center = mean[row], inverse = (real)inverse_deviation(executor, variance[row]);
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            weighted[i] += dy[i] * (x[i] - center) * inverse;
            total[i] += dy[i];
        }
    }
    real *dscale = weft_out(executor, 1), *dbias = weft_out(executor, 2);
    for (int64_t i = 0; dscale && i < count; i++)
        dscale[first + i] = (real)weighted[i];
    for (int64_t i = 0; dbias && i < count; i++)
        dbias[first + i] = (real)total[i];
}

/* Items are columns. */
VECTORIZED static void TYPED(layer_norm_grad_weights)(const void *job, int64_t first, int64_t end) {
    for (; first < end; first += WEFT_TILE)
        TYPED(sum_columns)(job, first, weft_least(WEFT_TILE, end - first));
}
