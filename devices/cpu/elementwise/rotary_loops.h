/* The floating-point loops of rotary.c. */

/* Pair i is at i step and `gap` further on, and so are its entries in the tables by `table_step`
 * and `table_gap`. The gradient turns back: it negates the pair's two sines, and swaps them. */
SPECIALIZED void TYPED(turn_pairs)(real *y, const real *x, const real *cosines, const real *sines,
                                   int64_t pairs, int64_t step, int64_t gap, int64_t table_step,
                                   int64_t table_gap, bool back) {
    const real *first_sines = back ? sines + table_gap : sines;
    const real *second_sines = back ? sines : sines + table_gap;
    real sign = back ? -1 : 1;
#pragma omp simd
    for (int64_t i = 0; i < pairs; i++) {
        int64_t at = i * step, entry = i * table_step;
        real a = x[at], b = x[at + gap];
        y[at] = a * cosines[entry] - b * (sign * first_sines[entry]);
        y[at + gap] = b * cosines[entry + table_gap] + a * (sign * second_sines[entry]);
    }
}

SPECIALIZED void TYPED(turn_row)(const weft_executor *executor, real *y, const real *x,
                                 const real *cosines, const real *sines) {
    const weft_rotary_attributes *a = executor->attributes;
    int64_t pairs = a->turned / 2;
    bool by_pair = width_of(executor, COSINES) == pairs;
    bool back = executor->op == &weft_op_rotary_grad;
    if (!a->interleaved)
        TYPED(turn_pairs)(y, x, cosines, sines, pairs, 1, pairs, 1, by_pair ? 0 : pairs, back);
    else if (by_pair)
        TYPED(turn_pairs)(y, x, cosines, sines, pairs, 2, 1, 1, 0, back);
    else
        TYPED(turn_pairs)(y, x, cosines, sines, pairs, 2, 1, 2, 1, back);
    for (int64_t i = a->turned, width = width_of(executor, X); i < width; i++)
        y[i] = x[i];
}

VECTORIZED static void TYPED(turn_rows)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_operand *inputs = executor->inputs, *output = &executor->outputs[0];
    int64_t width = width_of(executor, X), entries = width_of(executor, COSINES);
    void *buffers[RESULT + 1];
    for (int i = 0; i <= RESULT; i++)
        buffers[i] = weft_cpu_row_buffer(executor, i, width);
    for (weft_cursor run = weft_first_run(executor->state, first, end); run.length;
         weft_next_run(&run)) {
        for (int64_t i = 0; i < run.length; i++) {
            int64_t start = run.at[0] + i * run.steps[0], entry = run.at[1] + i * run.steps[1];
            const real *x = weft_load_tile(&inputs[X], start, width, buffers[X]);
            const real *cosines =
                weft_load_tile(&inputs[COSINES], entry, entries, buffers[COSINES]);
            const real *sines = weft_load_tile(&inputs[SINES], entry, entries, buffers[SINES]);
            real *y = weft_output_tile(output, start, buffers[RESULT]);
            TYPED(turn_row)(executor, y, x, cosines, sines);
            weft_store_tile(output, start, width, y);
        }
    }
}
