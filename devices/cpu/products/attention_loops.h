/* The floating-point loops of attention.c. Each works on one tile. */

SPECIALIZED const real *TYPED(mask_row)(const tile *t, int64_t row) {
    const attention_plan *plan = t->executor->state;
    return (const real *)weft_in(t->executor, MASK) + t->mask_start + row * plan->mask_row_stride;
}

/* What a mask counts as, for a key in the future. */
SPECIALIZED real TYPED(in_future)(const tile *t, real mask) {
    const weft_attention_attributes *attributes = t->executor->attributes;
    real future = (real)attributes->future_mask;
    return attributes->options & WEFT_ATTENTION_ADDS_FUTURE ? mask + future : future;
}

SPECIALIZED real TYPED(mask_at)(const tile *t, int64_t row, int64_t key) {
    const attention_plan *plan = t->executor->state;
    real mask = TYPED(mask_row)(t, row)[key * plan->mask_step];
    return key > t->first + row + plan->diagonal ? TYPED(in_future)(t, mask) : mask;
}

/* The greatest mask value that hides a key in this row. Exporters mask with the lowest float, which
 * hides a key only if another key in the row is visible. */
static real TYPED(hiding_limit)(const tile *t, int64_t row) {
    const attention_plan *plan = t->executor->state;
    for (int64_t key = 0; key < plan->keys; key++)
        if (TYPED(mask_at)(t, row, key) > (real)SEEN_MASK)
            return (real)HIDING_MASK;
    return -INFINITY;
}

/* The reach is at least one, so that a fully masked row still comes out as NaN. If all rows have
 * one mask, the last has the longest past and the first the longest future: those two decide. */
static extent TYPED(extent_of)(const tile *t) {
    const attention_plan *plan = t->executor->state;
    extent found = {plan->keys, 1};
    int64_t step = plan->mask_row_stride ? 1 : weft_greatest(1, t->rows - 1);
    for (int64_t row = t->rows - 1; row >= 0; row -= step) {
        real limit = TYPED(hiding_limit)(t, row);
        int64_t start = 0, end = plan->keys;
        while (start < found.clear && TYPED(mask_at)(t, row, start) == 0)
            start++;
        while (end > found.reach && TYPED(mask_at)(t, row, end - 1) <= limit)
            end--;
        found = (extent){start, end};
    }
    return found;
}

static bool TYPED(is_blind)(const tile *t, int64_t row) {
    for (int64_t key = 0; key < t->reach; key++)
        if (TYPED(mask_at)(t, row, key) != -INFINITY)
            return false;
    return true;
}

/* A key is in the future of the tile's first few queries. */
VECTORIZED static void TYPED(mask_future)(const tile *t, void *masks) {
    const attention_plan *plan = t->executor->state;
    int64_t own = t->first + plan->diagonal;
    for (int64_t key = own + 1; key < t->reach; key++) {
        real *mask = (real *)masks + key * TILE_QUERIES;
        for (int64_t i = 0, end = weft_least(key - own, t->rows); i < end; i++)
            mask[i] = TYPED(in_future)(t, mask[i]);
    }
}

/* For a mask that is the same for all queries, or for all keys. */
VECTORIZED static void TYPED(repeat_mask)(const tile *t, void *masks) {
    const attention_plan *plan = t->executor->state;
    const real *mask = TYPED(mask_row)(t, 0);
    real *to = (real *)masks + t->clear * TILE_QUERIES;
    for (int64_t key = t->clear; key < t->reach; key++, to += TILE_QUERIES) {
        if (plan->mask_row_stride) {
            memcpy(to, mask, (size_t)t->rows * sizeof *to);
            continue;
        }
        real number = mask[key * plan->mask_step];
        for (int i = 0; i < TILE_QUERIES; i++)
            to[i] = number;
    }
}

/* The softmax of the scaled and masked products. The search for the peak may skip a NaN, but the
 * total then carries it. */
VECTORIZED static void TYPED(normalize)(const tile *t, const void *masks) {
    const weft_attention_attributes *attributes = t->executor->attributes;
    static const real zeros[TILE_QUERIES];
    const real *mask = masks;
    real *x = t->probabilities, scale = (real)attributes->scale;
    real fill_limit = (real)weft_attention_fill_limit(attributes);
    real peaks[TILE_QUERIES], totals[TILE_QUERIES] = {0};
    int64_t count = t->reach * TILE_QUERIES, clear = t->clear * TILE_QUERIES;
    for (int i = 0; i < TILE_QUERIES; i++)
        peaks[i] = -INFINITY;
    for (int64_t at = 0; at < count; at += TILE_QUERIES) {
        const real *added = at < clear ? zeros : mask + at;
#pragma omp simd
        for (int i = 0; i < TILE_QUERIES; i++) {
            real sum = x[at + i] * scale + added[i];
            real score = x[at + i] = added[i] <= fill_limit ? added[i] : sum;
            peaks[i] = score > peaks[i] ? score : peaks[i];
        }
    }
    for (int64_t at = 0; at < count; at += TILE_QUERIES) {
#pragma omp simd
        for (int i = 0; i < TILE_QUERIES; i++)
            totals[i] += x[at + i] = TYPED(weft_weight)(x[at + i] - peaks[i]);
    }
    real inverses[TILE_QUERIES], if_nan = attributes->options & WEFT_ATTENTION_GUARDED ? 0 : NAN;
    for (int i = 0; i < TILE_QUERIES; i++)
        inverses[i] = totals[i] == totals[i] ? 1 / totals[i] : if_nan;
    for (int i = 0; attributes->options & WEFT_ATTENTION_ZEROS_IF_BLIND && i < t->rows; i++)
        if (totals[i] != totals[i] && TYPED(is_blind)(t, i))
            inverses[i] = 0;
    for (int64_t at = 0; at < count; at += TILE_QUERIES) {
#pragma omp simd
        for (int i = 0; i < TILE_QUERIES; i++)
            x[at + i] = TYPED(weft_gate)(inverses[i], x[at + i]);
    }
}

VECTORIZED static void TYPED(draw_factors)(const tile *t) {
    const weft_executor *executor = t->executor;
    const weft_attention_attributes *attributes = executor->attributes;
    const attention_plan *plan = executor->state;
    uint64_t stream =
        weft_random_key(*(const uint64_t *)weft_in(executor, executor->input_count - 1),
                        (uint64_t)attributes->random.stream);
    float ratio = (float)attributes->ratio;
    real gain = (real)attributes->gain, *factors = t->factors;
    int64_t start = global_start(t), keys = plan->keys;
    for (int64_t key = 0; key < t->reach; key++, factors += TILE_QUERIES) {
#pragma omp simd
        for (int64_t i = 0; i < TILE_QUERIES; i++)
            factors[i] =
                weft_random_uniform(stream, (uint64_t)(start + i * keys + key)) < ratio ? 0 : gain;
    }
}

VECTORIZED static void TYPED(drop)(const tile *t, void *values) {
    const real *factors = t->factors;
    real *x = values;
    int64_t count = factors ? t->reach * TILE_QUERIES : 0;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        x[i] = TYPED(weft_gate)(factors[i], x[i]);
}

/* From the probabilities' gradients to the scores', times `scale`. */
VECTORIZED static void TYPED(through_softmax)(const tile *t, double scale) {
    const real *p = t->probabilities;
    real *gradient = t->gradients, shared[TILE_QUERIES] = {0};
    int64_t count = t->reach * TILE_QUERIES;
    for (int64_t at = 0; at < count; at += TILE_QUERIES) {
#pragma omp simd
        for (int i = 0; i < TILE_QUERIES; i++)
            shared[i] += p[at + i] * gradient[at + i];
    }
    for (int64_t at = 0; at < count; at += TILE_QUERIES) {
#pragma omp simd
        for (int i = 0; i < TILE_QUERIES; i++)
            gradient[at + i] = p[at + i] * (gradient[at + i] - shared[i]) * (real)scale;
    }
}

VECTORIZED static void TYPED(add_term)(void *total, const void *term, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        ((real *)total)[i] += ((const real *)term)[i];
}
