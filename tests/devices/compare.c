/* A row against the portable kernels in float64, and each of its nodes under every request. */
#include "tests/devices/compare.h"

#include "ops/fused/chain.h"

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
    for (int i = 0; i < executor->output_count; i++) {
        executor->outputs[i].tensor.dtype = again->plain->outputs[i].tensor.dtype;
        executor->outputs[i].only_for_backward = again->plain->outputs[i].only_for_backward;
    }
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
                     to_doubles(m, output), expected, count_of(output), m->tolerance);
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

void check_requests(machine *m, const weft_node *node, const weft_executor *plain,
                    const weft_operand *inputs) {
    const rerun *again = &(rerun){m, node, plain, inputs};
    if (node->op != &weft_op_chain) /* which has no outputs that nothing reads */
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

void compare_outputs(machine *m, const trial *found, const trial *expected, double tolerance) {
    assert_true(found->graph.output_count > 0);
    assert_int_equal(found->graph.output_count, expected->graph.output_count);
    for (int i = 0; i < found->graph.output_count; i++)
        assert_close(weft_arena_printf(&m->arena, "output %d, %s", i, found->graph.outputs[i].name),
                     output_of(m, found, i), output_of(m, expected, i),
                     weft_shape_count(&found->graph.outputs[i].value->shape), tolerance);
}

trial *run_row(machine *m, const row *r, weft_dtype real) {
    trial *t = start_trial(m, r, real);
    run_graph(m, &t->graph, t->values);
    return t;
}

weft_executor **check_trial(machine *m, const row *r, const trial *t) {
    machine *portable = open_machine(1, true);
    const trial *reference = run_row(portable, r, WEFT_F64);
    weft_executor **executors = run_graph(m, &t->graph, t->values);
    compare_outputs(m, t, reference, m->tolerance);
    close_machine(portable);
    for (int n = 0; n < t->graph.node_count; n++) {
        const weft_node *node = t->graph.nodes[n];
        check_requests(m, node, executors[n], inputs_of(m, node, t->values));
    }
    return executors;
}
