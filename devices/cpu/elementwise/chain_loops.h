/* The floating-point loops of chain.c. */

/* Fills a register with what an input has for `length` of the outputs' elements from `first` on. */
VECTORIZED static void TYPED(load)(const weft_executor *executor, int input, void *tile,
                                   int64_t first, int64_t length) {
    const chain_plan *plan = executor->state;
    const weft_operand *x = &executor->inputs[input];
    bool is_bool = x->tensor.dtype == WEFT_BOOL;
    const uint8_t *flags = x->tensor.data;
    real *to = tile;
    for (weft_cursor run = weft_first_run(&plan->walks[input], first, first + length); run.length;
         to += run.length, weft_next_run(&run)) {
        int64_t at = run.at[1], count = run.length;
        if (!run.steps[1]) {
            real number = is_bool ? (real)(flags[at] != 0) : *(real *)weft_load_tile(x, at, 1, to);
            for (int64_t i = 0; i < count; i++)
                to[i] = number;
        } else if (is_bool) {
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                to[i] = flags[at + i] ? 1 : 0;
        } else {
            const real *numbers = weft_load_tile(x, at, count, to);
            if (numbers != to)
                memcpy(to, numbers, (size_t)count * sizeof *to);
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
