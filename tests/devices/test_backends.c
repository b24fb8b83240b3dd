/* Every row on every back end, against the portable kernels in float64, and under every request. */
#include "tests/devices/blocked.h"
#include "tests/devices/rows.h"

/* A node that has run with plain requests, to be run again with others. */
typedef struct rerun {
    machine *m;
    const weft_node *node;
    const weft_executor *plain;
    const weft_operand *inputs;
} rerun;

static weft_executor *fresh_executor(const rerun *again) {
    weft_executor *executor = executor_for(again->m, again->node, again->inputs);
    executor->forward = again->plain->forward;
    executor->has_backward = again->plain->has_backward;
    for (int i = 0; i < executor->output_count; i++)
        executor->outputs[i].only_for_backward = again->plain->outputs[i].only_for_backward;
    return executor;
}

static void attach(machine *m, weft_executor *executor) {
    assert_ok(weft_device_attach(&m->device, executor, &m->arena));
}

/* An output to add to starts as the plain result, and so must end as twice that. */
static void run_and_compare(const rerun *again, weft_executor *executor, int overwritten,
                            const char *request) {
    machine *m = again->m;
    assert_ok(try_executor(m, executor, again->inputs, overwritten));
    for (int i = 0; i < executor->output_count; i++) {
        const weft_operand *output = &executor->outputs[i];
        if (output->request == WEFT_SKIP || output->only_for_backward)
            continue;
        double *expected = to_doubles(m, &again->plain->outputs[i]);
        for (int64_t k = 0; output->request == WEFT_ADD_TO && k < count_of(output); k++)
            expected[k] *= 2;
        assert_close(weft_arena_printf(&m->arena, "%s %s", executor->op->name, request),
                     to_doubles(m, output), expected, count_of(output), tolerance_of(WEFT_F32));
    }
}

static void check_skipping(const rerun *again) {
    for (int mask = 1; mask < (1 << again->node->output_count) - 1; mask++) {
        weft_executor *executor = fresh_executor(again);
        executor->has_backward = false;
        for (int i = 0; i < executor->output_count; i++)
            executor->outputs[i].request = mask >> i & 1 ? WEFT_SKIP : WEFT_WRITE;
        attach(again->m, executor);
        run_and_compare(again, executor, 0, "with outputs skipped");
    }
}

static void check_in_place(const rerun *again, int output, int input) {
    weft_executor *executor = fresh_executor(again);
    attach(again->m, executor);
    weft_operand *x = &executor->inputs[input], *y = &executor->outputs[output];
    if (!(y->overwrites >> input & 1) || x->layout != y->layout ||
        weft_operand_bytes(x) != weft_operand_bytes(y))
        return;
    y->request = WEFT_IN_PLACE;
    run_and_compare(again, executor, input, "in place");
}

static void check_adding(const rerun *again, const weft_layout *layout) {
    weft_executor *executor = fresh_executor(again);
    weft_operand *y = &executor->outputs[0];
    y->request = WEFT_ADD_TO;
    y->layout = layout;
    attach(again->m, executor);
    if (y->request == WEFT_ADD_TO) {
        assert_ptr_equal(y->layout, layout);
        y->tensor = in_layout(again->m, &again->plain->outputs[0], layout).tensor;
    }
    run_and_compare(again, executor, 0, "adding");
}

static void check_requests(const rerun *again) {
    check_skipping(again);
    for (int output = 0; output < again->node->output_count; output++)
        for (int input = 0; input < again->node->input_count; input++)
            check_in_place(again, output, input);
    if (!again->plain->kernel->adds)
        return;
    check_adding(again, NULL);
    if (again->plain->outputs[0].layout)
        check_adding(again, again->plain->outputs[0].layout);
}

static double *output_of(machine *m, const trial *t, int output) {
    const weft_value *value = t->graph.outputs[output].value;
    return value->role == WEFT_CONSTANT ? NULL : to_doubles(m, &t->values[value->id]);
}

static void compare_outputs(machine *m, const trial *found, const trial *expected,
                            double tolerance) {
    assert_true(found->graph.output_count > 0);
    assert_int_equal(found->graph.output_count, expected->graph.output_count);
    for (int i = 0; i < found->graph.output_count; i++)
        assert_close(weft_arena_printf(&m->arena, "output %d, %s", i, found->graph.outputs[i].name),
                     output_of(m, found, i), output_of(m, expected, i),
                     weft_shape_count(&found->graph.outputs[i].value->shape), tolerance);
}

static trial *run_row(machine *m, const row *r, weft_dtype real) {
    trial *t = start_trial(m, r, real);
    run_graph(m, &t->graph, t->values);
    return t;
}

/* Runs a float32 trial, checks it, and returns its executors. */
static weft_executor **check_trial(machine *m, const row *r, const trial *t) {
    machine *portable = open_machine(1, true);
    const trial *reference = run_row(portable, r, WEFT_F64);
    weft_executor **executors = run_graph(m, &t->graph, t->values);
    compare_outputs(m, t, reference, tolerance_of(WEFT_F32));
    close_machine(portable);
    for (int n = 0; n < t->graph.node_count; n++) {
        const weft_node *node = t->graph.nodes[n];
        check_requests(&(rerun){m, node, executors[n], inputs_of(m, node, t->values)});
    }
    return executors;
}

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

/* The bits are the same on any number of threads, unless BLAS divides the work. */
static void portable_on_threads(void **state) {
    const row *r = *state;
    machine *one = open_machine(1, true);
    const trial *expected = run_row(one, r, WEFT_F32);
    machine *three = open_machine(3, true);
    bool blas = r->op == &weft_op_matmul || r->op == &weft_op_conv;
    compare_outputs(three, run_row(three, r, WEFT_F32), expected,
                    blas ? tolerance_of(WEFT_F32) : 0);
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
        bool found = (*op)->exchanges;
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
