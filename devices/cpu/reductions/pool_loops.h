/* The floating-point loops of pool.c. Items are planes: one channel of one sample. */

static void TYPED(max_pool)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const pooling *plan = executor->state;
    real *y = weft_out(executor, 0);
    int32_t *places = weft_out(executor, 1);
    for (int64_t plane = first, at = first * plan->outputs; plane < end; plane++) {
        const real *x = (const real *)weft_in(executor, 0) + plane * plan->inputs;
        for (const footprint *f = plan->windows; f < plan->windows + plan->outputs; f++, at++) {
            real best = -INFINITY;
            int32_t place = f->count ? f->places[0] : NO_PLACE;
            for (int64_t i = 0; i < f->count; i++) {
                real value = x[f->origin + plan->offsets[f->places[i]]];
                bool wins = value > best || isnan(value);
                place = wins ? f->places[i] : place;
                best = wins ? value : best;
            }
            if (y)
                y[at] = best;
            if (places)
                places[at] = place;
        }
    }
}

static void TYPED(max_pool_grad)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const pooling *plan = executor->state;
    const real *dy = weft_in(executor, 0);
    const int32_t *places = weft_in(executor, 1);
    for (int64_t plane = first, at = first * plan->outputs; plane < end; plane++) {
        real *dx = (real *)weft_out(executor, 0) + plane * plan->inputs;
        for (const footprint *f = plan->windows; f < plan->windows + plan->outputs; f++, at++)
            if (places[at] != NO_PLACE)
                dx[f->origin + plan->offsets[places[at]]] += dy[at];
    }
}

static void TYPED(average_pool)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const pooling *plan = executor->state;
    real *y = (real *)weft_out(executor, 0) + first * plan->outputs;
    for (int64_t plane = first; plane < end; plane++) {
        const real *x = (const real *)weft_in(executor, 0) + plane * plan->inputs;
        for (const footprint *f = plan->windows; f < plan->windows + plan->outputs; f++) {
            double total = 0;
            for (int64_t i = 0; i < f->count; i++)
                total += x[f->origin + plan->offsets[f->places[i]]];
            *y++ = (real)(total * f->weight);
        }
    }
}

static void TYPED(average_pool_grad)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const pooling *plan = executor->state;
    const real *dy = (const real *)weft_in(executor, 0) + first * plan->outputs;
    for (int64_t plane = first; plane < end; plane++) {
        real *dx = (real *)weft_out(executor, 0) + plane * plan->inputs;
        for (const footprint *f = plan->windows; f < plan->windows + plan->outputs; f++) {
            real share = (real)(*dy++ * f->weight);
            for (int64_t i = 0; i < f->count; i++)
                dx[f->origin + plan->offsets[f->places[i]]] += share;
        }
    }
}
