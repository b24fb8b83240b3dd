/* The floating-point loops of rows.c. */

VECTORIZED static void TYPED(add_row)(void *row, const void *term, int64_t width) {
    real *sum = row;
    const real *x = term;
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        sum[i] += x[i];
}

/* Of the id at a place in the bags. */
SPECIALIZED real TYPED(weight_at)(const weft_executor *executor, int64_t place) {
    return executor->input_count < 4 ? 1 : ((const real *)weft_in(executor, 3))[place];
}

static bool TYPED(has_weight)(const weft_executor *executor, int64_t place) {
    return TYPED(weight_at)(executor, place) != 0;
}

/* Only the ids in a span are valid, so one that is fetched ahead may be anything. */
VECTORIZED static void TYPED(sum_bags)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_shape *shape = weft_in_shape(executor, 0);
    const real *table = weft_in(executor, 0);
    const int64_t *ids = weft_in(executor, 1), *spans = weft_in(executor, 2);
    int64_t height = shape->dims[0], width = weft_shape_span(shape, 1, shape->rank);
    int64_t last = weft_in_shape(executor, 1)->dims[0] - 1;
    for (int64_t bag = first; bag < end; bag++) {
        real *sum = (real *)weft_out(executor, 0) + bag * width;
        memset(sum, 0, (size_t)width * sizeof *sum);
        for (int64_t k = spans[2 * bag]; k < spans[2 * bag + 1]; k++) {
            int64_t ahead = ids[weft_least(k + WEFT_ROWS_AHEAD, last)];
            if (ahead >= 0 && ahead < height)
                weft_prefetch_row(table + ahead * width, (size_t)width * sizeof *sum);
            const real *row = table + weft_row_of(ids[k], height) * width;
            real weight = TYPED(weight_at)(executor, k);
            if (weight == 0)
                continue;
#pragma omp simd
            for (int64_t i = 0; i < width; i++)
                sum[i] += weight * row[i];
        }
    }
}

VECTORIZED static void TYPED(add_terms)(const weft_executor *executor, const sorted_terms *terms,
                                        const weft_rows *rows) {
    const weft_tagged_id *ids = terms->ids;
    int64_t width = rows->width, index = -1;
    for (int64_t k = 0; k < terms->count; k++) {
        bool is_new = k == 0 || ids[k].id != ids[k - 1].id;
        index += is_new;
        rows->ids[index] = ids[k].id;
        real *sum = (real *)rows->values + index * width,
             weight = TYPED(weight_at)(executor, ids[k].tag);
        const real *term = (const real *)weft_in(executor, 0) + terms->sources[ids[k].tag] * width;
#pragma omp simd
        for (int64_t i = 0; i < width; i++) {
            real before = sum[i];
            sum[i] = (is_new ? 0 : before) + weight * term[i];
        }
    }
    *rows->count = index + 1;
}

/* In a fixed order, so that ranks on unlike processors clip alike. */
static double TYPED(sum_of_squares)(const void *values, int64_t count) {
    const real *x = values;
    double sums[4] = {0};
    for (int64_t i = 0; i < count; i++)
        sums[i % 4] += (double)x[i] * x[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
