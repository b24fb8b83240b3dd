/* The floating-point loops of attention.c. Each works on one tile. */

SPECIALIZED const real *TYPED(mask_row)(const tile *t, int64_t row) {
    const attention_plan *plan = t->executor->state;
    return (const real *)weft_in(t->executor, MASK) + t->mask_start + row * plan->mask_row_stride;
}

/* At least one, so that a fully masked row still comes out as NaN. Under a causal mask the last
 * row sees the most, and leaves the others nothing to search. */
static int64_t TYPED(reach_of)(const tile *t) {
    const attention_plan *plan = t->executor->state;
    int64_t reach = 1;
    for (int64_t row = t->rows - 1; row >= 0; row--) {
        const real *mask = TYPED(mask_row)(t, row);
        int64_t end = plan->keys;
        while (end > reach && mask[(end - 1) * plan->mask_step] == -INFINITY)
            end--;
        reach = end;
    }
    return reach;
}

/* Scales and masks a row of products, and returns the largest. */
SPECIALIZED real TYPED(mask_scores)(real *x, int64_t length, real scale, const real *mask,
                                    int64_t step) {
    real peak = -INFINITY;
#pragma omp simd reduction(max : peak)
    for (int64_t i = 0; i < length; i++) {
        x[i] = x[i] * scale + mask[i * step];
        peak = x[i] > peak ? x[i] : peak;
    }
    return peak;
}

/* From products to probabilities. The clamp has a loop to itself, or exp would not vectorise. */
VECTORIZED static void TYPED(normalize)(const tile *t) {
    const weft_attention_attributes *attributes = t->executor->attributes;
    const attention_plan *plan = t->executor->state;
    real scale = (real)attributes->scale, negligible = 2 * exp((real)LOWEST_EXPONENT);
    int64_t length = t->reach;
    for (int64_t row = 0; row < t->rows; row++) {
        real *x = (real *)t->probabilities + row * length, total = 0;
        const real *mask = TYPED(mask_row)(t, row);
        real peak = plan->mask_step ? TYPED(mask_scores)(x, length, scale, mask, 1)
                                    : TYPED(mask_scores)(x, length, scale, mask, 0);
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            x[i] = x[i] - peak < LOWEST_EXPONENT ? LOWEST_EXPONENT : x[i] - peak;
#pragma omp simd reduction(+ : total)
        for (int64_t i = 0; i < length; i++)
            total += x[i] = exp(x[i]);
        real inverse = 1 / total;
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            x[i] = (x[i] < negligible ? 0 : x[i]) * inverse;
        if (attributes->guarded && isnan(total))
            memset(x, 0, (size_t)length * sizeof *x);
    }
}

VECTORIZED static void TYPED(draw_factors)(const tile *t) {
    const weft_executor *executor = t->executor;
    const weft_attention_attributes *attributes = executor->attributes;
    const attention_plan *plan = executor->state;
    uint64_t key = weft_random_key(*(const uint64_t *)weft_in(executor, executor->input_count - 1),
                                   (uint64_t)attributes->random.stream);
    float ratio = (float)attributes->ratio;
    real gain = (real)attributes->gain, *factors = t->factors;
    int64_t start = global_start(t), length = t->reach;
    for (int64_t row = 0; row < t->rows; row++, start += plan->keys, factors += length) {
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            factors[i] = weft_random_uniform(key, (uint64_t)(start + i)) < ratio ? 0 : gain;
    }
}

VECTORIZED static void TYPED(drop)(const tile *t, void *values) {
    const real *factors = t->factors;
    real *x = values;
    int64_t count = factors ? t->rows * t->reach : 0;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        x[i] = TYPED(weft_gate)(factors[i], x[i]);
}

/* From the probabilities' gradients to the scores', times `scale`. */
VECTORIZED static void TYPED(through_softmax)(const tile *t, double scale) {
    int64_t length = t->reach;
    for (int64_t row = 0; row < t->rows; row++) {
        const real *p = (const real *)t->probabilities + row * length;
        real *gradient = (real *)t->gradients + row * length, shared = 0;
#pragma omp simd reduction(+ : shared)
        for (int64_t i = 0; i < length; i++)
            shared += p[i] * gradient[i];
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            gradient[i] = p[i] * (gradient[i] - shared) * (real)scale;
    }
}
