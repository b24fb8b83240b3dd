/* The floating-point loops of update.c. */

VECTORIZED static void TYPED(update)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_update_attributes *attributes = executor->attributes;
    const double *rate = weft_in(executor, WEFT_UPDATE_LEARNING_RATE);
    const double *scale = weft_in(executor, WEFT_UPDATE_GRADIENT_SCALE);
    const int64_t *number = weft_in(executor, WEFT_UPDATE_STEP);
    const TYPED(weft_step) step = TYPED(weft_step_of)(attributes, *rate, *number, *scale);
    real *p = weft_in(executor, WEFT_UPDATE_PARAMETER);
    const real *g = weft_in(executor, WEFT_UPDATE_GRADIENT);
    if (executor->input_count == WEFT_UPDATE_STATE) {
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            p[i] = TYPED(weft_sgd)(&step, p[i], g[i]);
        return;
    }
    real *state = weft_in(executor, WEFT_UPDATE_STATE);
    // NOLINTNEXTLINE(bugprone-branch-clone): the check cannot see into `omp simd` loops
    if (attributes->optimizer == WEFT_OPTIMIZER_SGD) {
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            p[i] = TYPED(weft_sgd_momentum)(&step, p[i], g[i], &state[i]);
    } else if (attributes->optimizer == WEFT_OPTIMIZER_ADAGRAD) {
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            p[i] = TYPED(weft_adagrad)(&step, p[i], g[i], &state[i]);
    } else {
        real *second = weft_in(executor, WEFT_UPDATE_STATE + 1);
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            p[i] = TYPED(weft_adam)(&step, p[i], g[i], &state[i], &second[i]);
    }
}

static void TYPED(average)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    double keep = ((const weft_running_average_attributes *)executor->attributes)->keep;
    real *variable = weft_in(executor, 0);
    const real *x = weft_in(executor, 1);
    for (int64_t i = first; i < end; i++)
        variable[i] = (real)(keep * variable[i] + (1 - keep) * x[i]);
}
