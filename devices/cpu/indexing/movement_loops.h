/* The floating-point loop of movement.c. */

static void TYPED(add_moved)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const move *plan = executor->state;
    real *to = (real *)weft_out(executor, 0) + plan->to_start;
    const real *from = (const real *)weft_in(executor, 0) + plan->from_start;
    for (weft_cursor run = weft_first_run(&plan->walk, first, end); run.length; weft_next_run(&run))
        for (int64_t i = 0; i < run.length; i++)
            to[run.at[TO] + i * run.steps[TO]] += from[run.at[FROM] + i * run.steps[FROM]];
}
