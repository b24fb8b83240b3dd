/* The floating-point loops of elementwise.c. An output may be an input's memory, so they promise
 * independent iterations with `omp simd`, not with `restrict`. */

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
    _Alignas(64) real tile[WEFT_TILE], widened[WEFT_TILE];
    for (; first < end; first += WEFT_TILE) {
        int64_t length = weft_least(WEFT_TILE, end - first);
        real *y = weft_output_tile(executor->outputs, first, tile);
        const real *partial =
            weft_load_tile(&executor->inputs[state->terms[0]], first, length, tile);
        for (int t = 1; t < state->term_count; t++) {
            const real *term =
                weft_load_tile(&executor->inputs[state->terms[t]], first, length, widened);
            real *total = t == state->term_count - 1 ? y : tile;
#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                total[i] = partial[i] + term[i];
            partial = total;
        }
        if (partial != y)
            memcpy(y, partial, (size_t)length * sizeof *y);
        weft_store_tile(executor->outputs, first, length, y);
    }
}
