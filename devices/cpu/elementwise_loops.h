/* The floating-point loops of elementwise.c. An output may be an input's memory, so they promise
 * independent iterations with `omp simd`, not with `restrict`. */

SPECIALIZED void TYPED(map_unary)(weft_unary_function function, const weft_executor *executor,
                                  int64_t first, int64_t end) {
    const weft_unary_attributes *attributes = executor->attributes;
    real alpha = (real)attributes->alpha, beta = (real)attributes->beta;
    const real *in = weft_in(executor, 0);
    real *out = weft_out(executor, 0);
    if (executor->op == &weft_op_unary) {
#pragma omp simd
        for (int64_t i = first; i < end; i++)
            out[i] = TYPED(weft_unary_value)(function, alpha, beta, in[i]);
        return;
    }
    const real *at = weft_in(executor, 1);
#pragma omp simd
    for (int64_t i = first; i < end; i++)
        out[i] = TYPED(weft_gate)(TYPED(weft_unary_slope)(function, alpha, beta, at[i]), in[i]);
}

VECTORIZED static void TYPED(unary)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    weft_unary_function function = unary_function(executor);
    switch (function) {
        VECTOR_UNARY_FUNCTIONS(UNARY_CASE)
    default:
        TYPED(map_unary)(function, executor, first, end);
    }
}

/* Along a run each input is either contiguous or one repeated element. */
SPECIALIZED void TYPED(map_binary)(weft_binary_function function, const weft_executor *executor,
                                   const weft_cursor *run) {
    real *y = (real *)weft_out(executor, 0) + run->at[0];
    const real *a = (const real *)weft_in(executor, 0) + run->at[1];
    const real *b = (const real *)weft_in(executor, 1) + run->at[2];
    real first_a = *a, first_b = *b;
    int64_t length = run->length;
    if (!run->steps[1]) {
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            y[i] = TYPED(weft_binary_value)(function, first_a, b[i]);
    } else if (!run->steps[2]) {
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            y[i] = TYPED(weft_binary_value)(function, a[i], first_b);
    } else {
#pragma omp simd
        for (int64_t i = 0; i < length; i++)
            y[i] = TYPED(weft_binary_value)(function, a[i], b[i]);
    }
}

VECTORIZED static void TYPED(binary)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    weft_binary_function function = binary_function(executor);
    for (weft_cursor run = weft_first_run(executor->state, first, end); run.length;
         weft_next_run(&run)) {
        switch (function) {
            VECTOR_BINARY_FUNCTIONS(BINARY_CASE)
        default:
            TYPED(map_binary)(function, executor, &run);
        }
    }
}

static void TYPED(compare)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    weft_binary_function function = binary_function(executor);
    const real *a = weft_in(executor, 0), *b = weft_in(executor, 1);
    bool *y = weft_out(executor, 0);
    for (weft_cursor run = weft_first_run(executor->state, first, end); run.length;
         weft_next_run(&run))
        for (int64_t i = 0; i < run.length; i++)
            y[run.at[0] + i] = TYPED(weft_binary_value)(function, a[run.at[1] + i * run.steps[1]],
                                                        b[run.at[2] + i * run.steps[2]]) != 0;
}

/* Partial sums stay in a tile until the last term, since the output may be any term's memory. */
VECTORIZED static void TYPED(sum)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const sum_state *state = executor->state;
    real tile[SUM_TILE];
    for (; first < end; first += SUM_TILE) {
        int64_t length = weft_least(SUM_TILE, end - first);
        real *y = (real *)weft_out(executor, 0) + first;
        const real *partial = (const real *)weft_in(executor, state->terms[0]) + first;
        for (int t = 1; t < state->term_count; t++) {
            const real *term = (const real *)weft_in(executor, state->terms[t]) + first;
            real *total = t == state->term_count - 1 ? y : tile;
#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                total[i] = partial[i] + term[i];
            partial = total;
        }
        if (partial != y)
            memcpy(y, partial, (size_t)length * sizeof *y);
    }
}
