/* The floating-point loops of reduce.c. */

/* Folds rows of `width` elements, `stride` apart from x[start] on, into a total for each column. */
SPECIALIZED void TYPED(fold_rows)(int function, double *restrict totals, double *restrict squares,
                                  const weft_operand *x, int64_t start, int64_t rows, int64_t width,
                                  int64_t stride) {
    _Alignas(64) float widened[TILE];
    for (int64_t row = 0; row < rows; row++) {
        const real *values = weft_load_tile(x, start + row * stride, width, widened);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            take_in(function, values[i], &totals[i], &squares[i]);
    }
}

/* The same where each column is contiguous and shorter than LANES, and columns are `step` apart. */
SPECIALIZED void TYPED(fold_columns)(int function, double *restrict totals,
                                     double *restrict squares, const weft_operand *x, int64_t start,
                                     int64_t rows, int64_t width, int64_t step) {
    _Alignas(64) float widened[LANES];
    for (int64_t i = 0; i < width; i++) {
        const real *values = weft_load_tile(x, start + i * step, rows, widened);
        for (int64_t row = 0; row < rows; row++)
            take_in(function, values[row], &totals[i], &squares[i]);
    }
}

/* Folds one piece of the reduced axes into `width` columns. Narrow rows that follow each other in
 * memory are taken several at a time, each into lanes of its own, so as to fill the vectors. */
SPECIALIZED void TYPED(fold_piece)(int function, const reduction *plan, int64_t piece,
                                   const weft_operand *x, int64_t origin, int64_t width,
                                   double *totals, double *squares) {
    int64_t together = plan->rows_together, lanes = together * width;
    for (int64_t i = 0; i < lanes; i++) {
        totals[i] = identity(function);
        squares[i] = 0;
    }
    int64_t rows = plan->reduced.count;
    for (weft_cursor run = weft_first_run(&plan->reduced, rows * piece / plan->pieces,
                                          rows * (piece + 1) / plan->pieces);
         run.length; weft_next_run(&run)) {
        int64_t whole = run.length / together, rest = run.length % together;
        int64_t stride = together * run.steps[0];
        int64_t start = origin + run.at[0];
        if (plan->column_step == 1)
            TYPED(fold_rows)(function, totals, squares, x, start, whole, lanes, stride);
        else
            TYPED(fold_columns)
        (function, totals, squares, x, start, whole, lanes, plan->column_step);
        if (rest)
            TYPED(fold_rows)
        (function, totals, squares, x, start + whole * stride, 1, rest * width, 0);
    }
    for (; lanes > width; lanes /= 2) {
        for (int64_t i = 0; i < lanes / 2; i++) {
            totals[i] = combine(function, totals[i], totals[lanes / 2 + i]);
            squares[i] += squares[lanes / 2 + i];
        }
    }
}

/* An item is one piece of the reduction of one tile of columns. */
VECTORIZED static void TYPED(fold)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const reduction *plan = executor->state;
    const weft_operand x = executor->inputs[0]; /* a copy, which no store can change */
    _Alignas(64) double totals[TILE], squares[TILE];
    for (int64_t item = first; item < end; item++) {
        int64_t column = item % plan->tiles * TILE, line = item / plan->tiles % plan->kept.count;
        int64_t piece = item / plan->tiles / plan->kept.count;
        int64_t width = weft_least(TILE, plan->columns - column);
        int64_t origin = start_of(plan, line, column);
        switch (plan->function) {
            FOLD_CASE(WEFT_REDUCE_SUM)
            FOLD_CASE(WEFT_REDUCE_SQUARES)
            FOLD_CASE(WEFT_REDUCE_MAX)
            FOLD_CASE(WEFT_REDUCE_MIN)
        default:
            TYPED(fold_piece)(MOMENTS, plan, piece, &x, origin, width, totals, squares);
        }
        double *partial =
            (double *)executor->scratch + piece * plan->results + line * plan->columns + column;
        memcpy(partial, totals, (size_t)width * sizeof *partial);
        if (plan->function == MOMENTS)
            memcpy(partial + plan->results / 2, squares, (size_t)width * sizeof *partial);
    }
}

VECTORIZED static void TYPED(join_pieces)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const reduction *plan = executor->state;
    double *totals = executor->scratch;
    for (int64_t piece = 1; piece < plan->pieces; piece++)
        for (int64_t i = first; i < end; i++)
            totals[i] = combine(plan->function, totals[i], totals[piece * plan->results + i]);
    _Alignas(64) float unrounded[TILE];
    for (; first < end; first += TILE) {
        int64_t length = weft_least(TILE, end - first);
        real *y = weft_output_tile(executor->outputs, first, unrounded);
        for (int64_t i = 0; i < length; i++)
            y[i] = (real)totals[first + i];
        weft_store_tile(executor->outputs, first, length, y);
    }
}

/* Whether element a of x is at least as extreme as element b. NaN is the most extreme. */
static bool TYPED(reaches)(const weft_tensor *x, bool largest, int64_t a, int64_t b) {
    const real *data = x->data;
    return isnan(data[a]) || (largest ? data[a] >= data[b] : data[a] <= data[b]);
}
