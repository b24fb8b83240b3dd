/* Every row on every back end, against the portable kernels in float64, and under every request. */
#include "tests/devices/blocked.h"
#include "tests/devices/compare.h"

static void portable_float32(void **state) {
    machine *m = open_machine(1, true);
    check_trial(m, *state, start_trial(m, *state, WEFT_F32));
    close_machine(m);
}

/* With channels in pairs, which pads an odd number, and then last. */
static void portable_in_layouts(void **state) {
    for (int last = 0; last < 2; last++) {
        machine *m = open_machine(1, true);
        add_blocked_backend(m);
        const trial *t = start_trial(m, *state, WEFT_F32);
        for (weft_operand *x = t->values; x < t->values + t->graph.value_count; x++)
            if (x->tensor.shape.rank > 2 && count_of(x) > 1 && x->tensor.shape.dims[1] > 1)
                *x = in_layout(m, x,
                               blocked_layout(m, &x->tensor, last ? x->tensor.shape.dims[1] : 2));
        check_trial(m, *state, t);
        close_machine(m);
    }
}

/* The bits are the same on any number of threads, except in products. */
static void portable_on_threads(void **state) {
    const row *r = *state;
    machine *one = open_machine(1, true);
    const trial *expected = run_row(one, r, WEFT_F32);
    machine *three = open_machine(3, true);
    bool blas = r->op == &weft_op_matmul || r->op == &weft_op_conv;
    compare_outputs(three, run_row(three, r, WEFT_F32), expected,
                    blas ? tolerance_of(WEFT_F32) : 0);
    if (r->op == &weft_op_matmul) /* whose pieces must heed the requests too */
        check_trial(three, r, start_trial(three, r, WEFT_F32));
    close_machine(three);
    close_machine(one);
}

#ifdef WEFT_WITH_ONEDNN
static bool backend_has(const weft_backend *backend, const weft_kernel_def *kernel) {
    const weft_kernel_def *const *entry = backend->kernels;
    while (*entry && *entry != kernel)
        entry++;
    return *entry != NULL;
}

static void onednn(void **state) {
    const row *r = *state;
    machine *m = open_machine(1, false);
    const weft_backend *backend = m->device.backends[0].backend;
    assert_string_equal(backend->name, "onednn");
    const trial *t = start_trial(m, r, WEFT_F32);
    weft_executor **executors = check_trial(m, r, t);
    for (int n = 0; r->tuned && n < t->graph.node_count; n++) {
        const weft_executor *e = executors[n];
        /* Below AVX-512 oneDNN has only a reference implementation of it, which weft passes over.
         */
        if (e->op == &weft_op_softmax_grad)
            continue;
        if ((e->op == r->op || (e->forward && e->forward->op == r->op)) &&
            !backend_has(backend, e->kernel))
            give_up("oneDNN did not take %s", e->op->name);
    }
    close_machine(m);
}
#endif

static bool row_has(const row *r, const weft_op_def *op) {
    machine *m = open_machine(1, true);
    const weft_graph *graph = &start_trial(m, r, WEFT_F32)->graph;
    bool has = false;
    for (int n = 0; n < graph->node_count; n++)
        has = has || graph->nodes[n]->op == op;
    close_machine(m);
    return has;
}

static void every_op_is_in_a_small_row(void **state) {
    (void)state;
    for (const weft_op_def *const *op = weft_ops; *op; op++) {
        bool found = (*op)->exchanges || *op == &weft_op_accumulate; /* which have no kernel here */
        for (const row *r = rows; !found && r < rows + row_count; r++)
            found = !r->large && row_has(r, *op);
        if (!found)
            give_up("%s is in no row; add one to rows.c", (*op)->name);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_op_is_in_a_small_row)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    failed += check_rows("portable float32", portable_float32, NULL);
    failed += check_rows("portable in layouts", portable_in_layouts, NULL);
    failed += check_rows("portable on threads", portable_on_threads, NULL);
#ifdef WEFT_WITH_ONEDNN
    failed += check_rows("oneDNN", onednn, NULL);
#endif
    return failed != 0;
}
