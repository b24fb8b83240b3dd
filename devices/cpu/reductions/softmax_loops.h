/* The floating-point loops of softmax.c. A line is `length` elements, `step` apart. */

/* This may skip a NaN, but the sum of the exponentials then carries it. */
SPECIALIZED real TYPED(line_peak)(const real *x, int64_t length, int64_t step) {
    real peak = -INFINITY;
#pragma omp simd reduction(max : peak)
    for (int64_t i = 0; i < length; i++)
        peak = x[i * step] > peak ? x[i * step] : peak;
    return peak;
}

/* log(sum(exp(x - peak))) */
SPECIALIZED real TYPED(line_logarithm)(const real *x, int64_t length, int64_t step, real peak) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < length; i++)
        total += exp(x[i * step] - peak);
    return (real)log(total);
}

SPECIALIZED void TYPED(softmax_line)(bool logarithm, real *y, const real *x, int64_t length,
                                     int64_t step) {
    real peak = TYPED(line_peak)(x, length, step);
    if (logarithm) {
        real excess = TYPED(line_logarithm)(x, length, step, peak);
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            y[i * step] = x[i * step] - peak - excess;
        return;
    }
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < length; i++)
        total += y[i * step] = exp(x[i * step] - peak);
    real inverse = (real)(1 / total);
    for (int64_t i = 0; i < length; i++)
        y[i * step] *= inverse;
}

SPECIALIZED void TYPED(softmax_grad_line)(bool logarithm, real *dx, const real *dy, const real *y,
                                          int64_t length, int64_t step) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < length; i++)
        total += dy[i * step] * (logarithm ? 1 : y[i * step]);
    real shared = (real)total;
    if (logarithm) {
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            dx[i * step] = dy[i * step] - exp(y[i * step]) * shared;
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < length; i++)
        dx[i * step] = y[i * step] * (dy[i * step] - shared);
}

SPECIALIZED void TYPED(softmax_lines)(const weft_executor *executor, int64_t first, int64_t end,
                                      int64_t length, int64_t step) {
    bool logarithm = ((const weft_softmax_attributes *)executor->attributes)->logarithm;
    float *buffers[] = {weft_cpu_row_buffer(executor, 0, length),
                        weft_cpu_row_buffer(executor, 1, length)};
    for (int64_t line = first; line < end; line++) {
        int64_t start = line / step * length * step + line % step;
        const real *in = weft_load_tile(executor->inputs, start, length, buffers[0]);
        real *out = weft_output_tile(executor->outputs, start, buffers[0]);
        if (executor->op == &weft_op_softmax) {
            TYPED(softmax_line)(logarithm, out, in, length, step);
        } else {
            const real *y = weft_load_tile(&executor->inputs[1], start, length, buffers[1]);
            TYPED(softmax_grad_line)(logarithm, out, in, y, length, step);
        }
        weft_store_tile(executor->outputs, start, length, out);
    }
}

VECTORIZED static void TYPED(softmax)(const void *job, int64_t first, int64_t end) {
    weft_shape shape = around_axis(job);
    if (shape.dims[2] == 1)
        TYPED(softmax_lines)(job, first, end, shape.dims[1], 1);
    else
        TYPED(softmax_lines)(job, first, end, shape.dims[1], shape.dims[2]);
}

/* The sum of exp(x - peak). Meanwhile it prefetches the next row, of elements of `size` bytes. */
SPECIALIZED double TYPED(total_weight)(const real *x, int64_t length, real peak, const char *next,
                                       size_t size) {
    enum {
        LANES = 64,
        TERMS = 16, /* added in `real` before their sum goes into float64 */
    };
    double totals[LANES] = {0}, total = 0;
    int64_t at = 0;
    while (length - at >= LANES) {
        real sums[LANES] = {0};
        for (int term = 0; term < TERMS && length - at >= LANES; term++, at += LANES) {
            weft_prefetch_row(next + (size_t)at * size, LANES * size);
#pragma omp simd
            for (int i = 0; i < LANES; i++)
                sums[i] += TYPED(weft_weight)(x[at + i] - peak);
        }
        for (int i = 0; i < LANES; i++)
            totals[i] += sums[i];
    }
    for (int i = 0; at && i < LANES; i++)
        total += totals[i];
#pragma omp simd reduction(+ : total)
    for (int64_t i = at; i < length; i++)
        total += TYPED(weft_weight)(x[i] - peak);
    return total;
}

/* The mean of x - origin, in which a large offset of all elements costs no digits. */
SPECIALIZED real TYPED(mean_above)(const real *x, int64_t length, real origin) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < length; i++)
        total += x[i] - origin;
    return (real)(total / (double)length);
}

/* With smoothing s, the label's logit gives way to (1 - s) times it plus s times the mean logit. */
VECTORIZED static void TYPED(cross_entropy)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const int64_t *labels = weft_in(executor, 1);
    real smoothing = (real)((const weft_cross_entropy_attributes *)executor->attributes)->smoothing;
    real *losses = weft_out(executor, 0), *logarithms = weft_out(executor, 1);
    int64_t classes = weft_in_shape(executor, 0)->dims[1];
    size_t size = weft_dtype_size(weft_in_dtype(executor, 0));
    float *buffer = weft_cpu_row_buffer(executor, 0, classes);
    for (int64_t row = first; row < end; row++) {
        real loss = 0, logarithm = 0;
        if (labels[row] != WEFT_IGNORED_LABEL) {
            const real *x = weft_load_tile(executor->inputs, row * classes, classes, buffer);
            real peak = TYPED(line_peak)(x, classes, 1);
            const char *next = (const char *)weft_in(executor, 0) +
                               (size_t)(weft_least(row + 1, end - 1) * classes) * size;
            real excess = (real)log(TYPED(total_weight)(x, classes, peak, next, size));
            loss = (1 - smoothing) * (peak - x[labels[row]]) + excess;
            if (smoothing > 0)
                loss -= smoothing * TYPED(mean_above)(x, classes, peak);
            logarithm = peak + excess;
        }
        if (losses)
            losses[row] = loss;
        if (logarithms)
            logarithms[row] = logarithm;
    }
}

VECTORIZED static void TYPED(cross_entropy_grad)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const real *dlosses = weft_in(executor, 0), *logarithms = weft_in(executor, 3);
    const int64_t *labels = weft_in(executor, 2);
    real smoothing = (real)((const weft_cross_entropy_attributes *)executor->attributes)->smoothing;
    int64_t classes = weft_in_shape(executor, 1)->dims[1];
    size_t row_bytes = (size_t)classes * weft_dtype_size(executor->outputs[0].tensor.dtype);
    _Alignas(64) float buffer[WEFT_TILE];
    for (int64_t row = first; row < end; row++) {
        if (labels[row] == WEFT_IGNORED_LABEL) {
            memset((char *)weft_out(executor, 0) + (size_t)row * row_bytes, 0, row_bytes);
            continue;
        }
        real weight = dlosses[row], logarithm = logarithms[row];
        real spread = weight * smoothing / (real)classes;
        for (int64_t column = 0; column < classes; column += WEFT_TILE) {
            int64_t at = row * classes + column, length = weft_least(WEFT_TILE, classes - column);
            const real *x = weft_load_tile(&executor->inputs[1], at, length, buffer);
            real *dx = weft_output_tile(executor->outputs, at, buffer);
#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                dx[i] = weight * TYPED(weft_weight)(x[i] - logarithm) - spread;
            if (labels[row] >= column && labels[row] < column + length)
                dx[labels[row] - column] -= weight * (1 - smoothing);
            weft_store_tile(executor->outputs, at, length, dx);
        }
    }
}
