/* The floating-point loop of gather.c. */

/* Each task owns some of the table's rows and reads all the ids, so that the order in which a row's
 * terms are added does not depend on the threads. */
VECTORIZED static void TYPED(scatter)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const lookup *sizes = executor->state;
    const int64_t *ids = weft_in(executor, 1);
    const real *rows = weft_in(executor, 0);
    real *table = weft_out(executor, 0);
    int64_t width = sizes->width;
    if (executor->outputs[0].request != WEFT_ADD_TO)
        memset(table + first * width, 0, (size_t)((end - first) * width) * sizeof *table);
    for (int64_t outer = first / sizes->height; outer * sizes->height < end; outer++) {
        for (int64_t k = 0; k < sizes->ids; k++) {
            int64_t row = table_row(sizes, outer, ids[k]);
            if (row < first || row >= end)
                continue;
            const real *term = rows + (outer * sizes->ids + k) * width;
#pragma omp simd
            for (int64_t i = 0; i < width; i++)
                table[row * width + i] += term[i];
        }
    }
}
