/* The floating-point loops of chain.c. */

/* Fills a register with what an input has for `length` of the outputs' elements from `first` on. */
VECTORIZED static void TYPED(load)(const weft_executor *executor, int input, void *tile,
                                   int64_t first, int64_t length) {
    const chain_plan *plan = executor->state;
    bool is_bool = weft_in_dtype(executor, input) == WEFT_BOOL;
    const uint8_t *flags = weft_in(executor, input);
    const real *numbers = weft_in(executor, input);
    real *restrict to = tile;
    for (weft_cursor run = weft_first_run(&plan->walks[input], first, first + length); run.length;
         to += run.length, weft_next_run(&run)) {
        int64_t at = run.at[1], count = run.length;
        if (!run.steps[1]) {
            real number = is_bool ? (real)(flags[at] != 0) : numbers[at];
            for (int64_t i = 0; i < count; i++)
                to[i] = number;
        } else if (is_bool) {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                to[i] = flags[at + i] ? 1 : 0;
        } else {
            memcpy(to, numbers + at, (size_t)count * sizeof *to);
        }
    }
}

VECTORIZED static void TYPED(store_bools)(void *to, const void *tile, int64_t length) {
    uint8_t *flags = to;
    const real *numbers = tile;
#pragma omp simd
    for (int64_t i = 0; i < length; i++)
        flags[i] = numbers[i] != 0;
}
