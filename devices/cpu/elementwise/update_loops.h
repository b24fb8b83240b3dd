/* The floating-point loops of update.c. */

typedef struct TYPED(updater) {
    TYPED(weft_step) step;
    weft_optimizer_kind optimizer;
    real *parameter, *state[2]; /* NULL where the optimizer has none */
} TYPED(updater);

static TYPED(updater) TYPED(updater_of)(const weft_executor *executor) {
    const weft_update_attributes *attributes = executor->attributes;
    const double *rate = weft_in(executor, WEFT_UPDATE_LEARNING_RATE);
    const double *scale = weft_in(executor, WEFT_UPDATE_GRADIENT_SCALE);
    const int64_t *number = weft_in(executor, WEFT_UPDATE_STEP);
    TYPED(updater)
    updater = {.step = TYPED(weft_step_of)(attributes, *rate, *number, *scale),
               .optimizer = (weft_optimizer_kind)attributes->optimizer,
               .parameter = weft_in(executor, WEFT_UPDATE_PARAMETER)};
    for (int i = WEFT_UPDATE_STATE; i < executor->input_count - (bf16_copy_of(executor) != NULL);
         i++)
        updater.state[i - WEFT_UPDATE_STATE] = weft_in(executor, i);
    return updater;
}

/* Updates `count` elements from `at` on, whose gradients are g[0] and on. */
VECTORIZED static void TYPED(update_run)(const TYPED(updater) * updater, int64_t at, const real *g,
                                         int64_t count) {
    const TYPED(weft_step) step = updater->step;
    real *p = updater->parameter + at;
    real *first = updater->state[0] ? updater->state[0] + at : NULL;
    real *second = updater->state[1] ? updater->state[1] + at : NULL;
    // NOLINTBEGIN(bugprone-branch-clone): it takes all loops under `omp simd` for equal
    switch (updater->optimizer) {
    case WEFT_OPTIMIZER_SGD:
        if (first) {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                p[i] = TYPED(weft_sgd_momentum)(&step, p[i], g[i], &first[i]);
        } else {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                p[i] = TYPED(weft_sgd)(&step, p[i], g[i]);
        }
        break;
    case WEFT_OPTIMIZER_ADAM:
    case WEFT_OPTIMIZER_ADAMW:
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            p[i] = TYPED(weft_adam)(&step, p[i], g[i], &first[i], &second[i]);
        break;
    case WEFT_OPTIMIZER_MUON:
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            p[i] = TYPED(weft_muon)(&step, p[i], g[i], &first[i], second[i]);
        break;
    case WEFT_OPTIMIZER_ADAGRAD:
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            p[i] = TYPED(weft_adagrad)(&step, p[i], g[i], &first[i]);
        break;
    }
    // NOLINTEND(bugprone-branch-clone)
}

static void TYPED(update)(const void *job, int64_t first, int64_t end) {
    TYPED(updater) updater = TYPED(updater_of)(job);
    const real *gradient = weft_in(job, WEFT_UPDATE_GRADIENT);
    const weft_operand *copy = bf16_copy_of(job);
    int64_t longest = copy ? WEFT_TILE : end - first; /* so as to round it while it is in cache */
    for (; first < end; first += longest) {
        int64_t count = weft_least(longest, end - first);
        TYPED(update_run)(&updater, first, gradient + first, count);
        if (copy)
            weft_store_tile(copy, first, count, updater.parameter + first);
    }
}

/* Items are the gradient's rows. They lie far apart, so each is fetched some rows ahead. */
static void TYPED(update_selected)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    TYPED(updater) updater = TYPED(updater_of)(executor);
    weft_rows rows = weft_operand_rows(&executor->inputs[WEFT_UPDATE_GRADIENT]);
    size_t bytes = weft_row_bytes(&rows);
    for (int64_t k = first - weft_least(WEFT_ROWS_AHEAD, end - first), next = first; k < end; k++) {
        int64_t ahead = rows.ids[weft_least(next++, end - 1)] * rows.width;
        weft_prefetch_row(updater.parameter + ahead, bytes);
        for (int i = 0; i < 2 && updater.state[i]; i++)
            weft_prefetch_row(updater.state[i] + ahead, bytes);
        if (k < first)
            continue;
        const real *gradient = (const real *)rows.values + k * rows.width;
        TYPED(update_run)(&updater, rows.ids[k] * rows.width, gradient, rows.width);
    }
}

/* Items are the table's rows. Those between the selected ones have a gradient of zero. */
static void TYPED(update_table)(const void *job, int64_t first, int64_t end) {
    static const real zeros[1024];
    const weft_executor *executor = job;
    TYPED(updater) updater = TYPED(updater_of)(executor);
    weft_rows rows = weft_operand_rows(&executor->inputs[WEFT_UPDATE_GRADIENT]);
    for (int64_t k = weft_rows_seek(&rows, first), row = first; row < end; k++) {
        int64_t next = k < *rows.count ? weft_least(rows.ids[k], end) : end;
        for (int64_t at = row * rows.width; at < next * rows.width; at += WEFT_COUNT_OF(zeros))
            TYPED(update_run)
        (&updater, at, zeros, weft_least(next * rows.width - at, WEFT_COUNT_OF(zeros)));
        if (next < end)
            TYPED(update_run)(&updater, next * rows.width, weft_row(&rows, k), rows.width);
        row = next + 1;
    }
}

VECTORIZED static void TYPED(average)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_running_average_attributes *attributes = executor->attributes;
    bool starts = attributes->starts_at_x && *(const int64_t *)weft_in(executor, 2) == 1;
    double keep = starts ? 0 : attributes->keep;
    real *variable = weft_in(executor, 0);
    const real *x = weft_averaged_part(executor).data;
    for (int64_t i = first; i < end; i++)
        variable[i] = keep == 0 ? x[i] : (real)(keep * variable[i] + (1 - keep) * x[i]);
}
