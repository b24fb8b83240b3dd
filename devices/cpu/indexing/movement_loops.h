/* The floating-point loop of movement.c. */

/* Runs of bfloat16 must be contiguous. */
static void TYPED(add_moved)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const move *plan = executor->state;
    const weft_operand *x = executor->inputs, *y = executor->outputs;
    _Alignas(64) float buffers[2][WEFT_TILE];
    for (weft_cursor run = weft_first_run(&plan->walk, first, end); run.length;
         weft_next_run(&run)) {
        int64_t to_step = run.steps[TO], from_step = run.steps[FROM];
        for (int64_t done = 0; done < run.length; done += WEFT_TILE) {
            int64_t count = weft_least(WEFT_TILE, run.length - done);
            int64_t to_start = plan->to_start + run.at[TO] + done * to_step;
            int64_t from_start = plan->from_start + run.at[FROM] + done * from_step;
            real *to = weft_load_tile(y, to_start, count, buffers[TO]);
            const real *from = weft_load_tile(x, from_start, count, buffers[FROM]);
            for (int64_t i = 0; i < count; i++)
                to[i * to_step] += from[i * from_step];
            weft_store_tile(y, to_start, count, to);
        }
    }
}
