/* The floating-point loops of batch_norm.c. */

/* y = (x - center) gain + shift, along a strip. */
typedef struct TYPED(affine) {
    _Alignas(64) real center[STRIP], gain[STRIP], shift[STRIP];
} TYPED(affine);

/* `bias` may be NULL. */
SPECIALIZED void TYPED(find_affine)(const weft_executor *executor, const item *it,
                                    const real *scale, const real *bias, TYPED(affine) * f) {
    const real *mean = weft_in(executor, 3), *variance = weft_in(executor, 4);
    for (int64_t i = 0, c = it->channel; i < it->channels; i++, c++) {
        f->center[i] = mean[c];
        f->gain[i] = (real)(scale[c] * inverse_deviation(executor, variance[c]));
        f->shift[i] = bias ? bias[c] : 0;
    }
    lay_out(it, f->center, sizeof(real));
    lay_out(it, f->gain, sizeof(real));
    lay_out(it, f->shift, sizeof(real));
}

SPECIALIZED void TYPED(normalize)(const TYPED(affine) * f, const real *x, real *y, int64_t length) {
#pragma omp simd
    for (int64_t i = 0; i < length; i++)
        y[i] = (x[i] - f->center[i]) * f->gain[i] + f->shift[i];
}

VECTORIZED static void TYPED(batch_norm)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const striping *s = executor->state;
    TYPED(affine) f;
    _Alignas(64) float buffers[2][STRIP];
    for (int64_t index = first; index < end; index++) {
        item it = item_of(s, index);
        TYPED(find_affine)(executor, &it, weft_in(executor, 1), weft_in(executor, 2), &f);
        for (int64_t k = it.first; k < it.end; k++) {
            strip at = strip_of(s, &it, k);
            const real *x = load_strip(executor, 0, at, buffers[0]);
            real *y = weft_output_tile(executor->outputs, at.start, buffers[0]);
            if (executor->input_count > JOINED) {
                const real *residual = load_strip(executor, JOINED, at, buffers[1]);
#pragma omp simd
                for (int64_t i = 0; i < at.length; i++)
                    y[i] = (x[i] - f.center[i]) * f.gain[i] + f.shift[i] + residual[i];
            } else {
                TYPED(normalize)(&f, x, y, at.length);
            }
            if (s->is_activated)
                weft_map(WEFT_DTYPE_OF(*y), &s->activation,
                         &(weft_strip){at.length, y, .operands = {y}});
            weft_store_tile(executor->outputs, at.start, at.length, y);
        }
    }
}

/* Scratch space gets each piece's sums for each channel: of dy, then of dy (x - mean). */
VECTORIZED static void TYPED(batch_norm_grad)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const striping *s = executor->state;
    int64_t channels = s->groups * s->block;
    TYPED(affine) f;
    _Alignas(64) real gated[STRIP];
    _Alignas(64) float buffers[2][STRIP];
    _Alignas(64) double total[STRIP], weighted[STRIP];
    for (int64_t index = first; index < end; index++) {
        item it = item_of(s, index);
        TYPED(find_affine)
        (executor, &it, weft_in(executor, 2), s->recomputes ? weft_in(executor, JOINED) : NULL, &f);
        for (int64_t i = 0; i < it.length; i++)
            total[i] = weighted[i] = 0;
        for (int64_t k = it.first; k < it.end; k++) {
            strip at = strip_of(s, &it, k);
            const real *dy = load_strip(executor, 0, at, buffers[0]);
            const real *x = load_strip(executor, 1, at, buffers[1]);
            real *dx = weft_out(executor, 0) ? weft_output_tile(executor->outputs, at.start, gated)
                                             : gated;
            if (s->is_activated) {
                if (s->recomputes)
                    TYPED(normalize)(&f, x, gated, at.length);
                const real *kept = s->recomputes ? gated : load_strip(executor, JOINED, at, gated);
                weft_map(WEFT_DTYPE_OF(*x), &s->activation,
                         &(weft_strip){at.length, gated, .operands = {dy, kept}});
                dy = gated;
            }
#pragma omp simd
            for (int64_t i = 0; i < at.length; i++) {
                total[i] += dy[i];
                weighted[i] += dy[i] * (x[i] - f.center[i]);
                dx[i] = dy[i] * f.gain[i];
            }
            if (weft_out(executor, 0))
                weft_store_tile(executor->outputs, at.start, at.length, dx);
        }
        for (int64_t i = it.length - it.channels - 1; i >= 0; i--) {
            total[i] += total[i + it.channels];
            weighted[i] += weighted[i + it.channels];
        }
        double *sums = (double *)executor->scratch + 2 * it.piece * channels + it.channel;
        memcpy(sums, total, (size_t)it.channels * sizeof(double));
        memcpy(sums + channels, weighted, (size_t)it.channels * sizeof(double));
    }
}

VECTORIZED static void TYPED(add_up_pieces)(const weft_executor *executor) {
    const striping *s = executor->state;
    const real *variance = weft_in(executor, 4);
    real *dscale = weft_out(executor, 1), *dbias = weft_out(executor, 2);
    double *sums = executor->scratch;
    int64_t channels = s->groups * s->block;
    for (int64_t piece = 1; piece < s->pieces; piece++)
        for (int64_t i = 0; i < 2 * channels; i++)
            sums[i] += sums[2 * piece * channels + i];
    for (int64_t c = 0; dscale && c < channels; c++)
        dscale[c] = (real)(sums[channels + c] * inverse_deviation(executor, variance[c]));
    for (int64_t c = 0; dbias && c < channels; c++)
        dbias[c] = (real)sums[c];
}

/* In float64, since the two terms nearly cancel where the mean is large. */
VECTORIZED static void TYPED(moments_grad)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const striping *s = executor->state;
    bool adds = executor->outputs[0].request == WEFT_ADD_TO;
    _Alignas(64) double of_sum[STRIP], of_squares[STRIP];
    _Alignas(64) float buffers[2][STRIP];
    for (int64_t index = first; index < end; index++) {
        item it = item_of(s, index);
        const double *d = (const double *)weft_in(executor, 0) + it.channel;
        for (int64_t i = 0; i < it.channels; i++) {
            of_sum[i] = d[i];
            of_squares[i] = 2 * d[s->groups * s->block + i];
        }
        lay_out(&it, of_sum, sizeof(double));
        lay_out(&it, of_squares, sizeof(double));
        for (int64_t k = it.first; k < it.end; k++) {
            strip at = strip_of(s, &it, k);
            const real *x = load_strip(executor, 1, at, buffers[0]);
            real *dx = adds ? weft_load_tile(executor->outputs, at.start, at.length, buffers[1])
                            : weft_output_tile(executor->outputs, at.start, buffers[1]);
#pragma omp simd
            for (int64_t i = 0; i < at.length; i++) {
                real term = (real)(of_sum[i] + of_squares[i] * x[i]);
                dx[i] = adds ? dx[i] + term : term;
            }
            weft_store_tile(executor->outputs, at.start, at.length, dx);
        }
    }
}
