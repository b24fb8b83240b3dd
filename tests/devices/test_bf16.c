/* Products and convolutions under --precision bf16 on the CPU, forward and backward. Each must give
 * what float64 gives on factors rounded to bfloat16, a hundred times closer than that rounding. */
#include <stdio.h>

#include "core/random.h"
#include "graph/passes.h"
#include "tests/devices/interpreter.h"
#include "tests/support/building.h"

typedef struct layer {
    const char *name;
    weft_shape x, weights;
    weft_matmul_attributes matmul;
    weft_conv_attributes conv; /* no groups: a matrix product */
    bool stays_float32;
} layer;

#define CUBE(size, stride, pad)                                                                    \
    {                                                                                              \
        {size, size, size}, {stride, stride, stride}, {1, 1, 1}, {pad, pad, pad}, {                \
            pad, pad, pad                                                                          \
        }                                                                                          \
    }

static const layer layers[] = {
    {"linear", DIMS(37, 71), DIMS(83, 71), .matmul = {false, true}},
    {"as stored", DIMS(16, 16), DIMS(16, 16), .matmul = {false, false}},
    {"both transposed", DIMS(33, 18), DIMS(9, 33), .matmul = {true, true}},
    {"vectors", DIMS(1, 35), DIMS(35, 1), .matmul = {false, false}},
    {"stacks", DIMS(3, 2, 9, 32), DIMS(3, 2, 9, 32), .matmul = {false, true}},
    {"broadcast stacks", DIMS(3, 1, 7, 5), DIMS(1, 2, 7, 6), .matmul = {true, false}},
    {"odd channels", DIMS(2, 21, 7, 6), DIMS(35, 21, 3, 3), .conv = {CUBE(3, 1, 1), 1}},
    {"colour stem", DIMS(2, 3, 12, 11), DIMS(16, 3, 7, 7), .conv = {CUBE(7, 2, 3), 1}},
    {"groups", DIMS(2, 32, 5, 6), DIMS(32, 16, 3, 3), .conv = {CUBE(3, 1, 0), 2}},
    {"pointwise", DIMS(3, 64, 23), DIMS(24, 64, 1), .conv = {CUBE(1, 2, 0), 1}},
    {"volumes", DIMS(1, 16, 3, 4, 5), DIMS(16, 16, 2, 2, 2), .conv = {CUBE(2, 1, 0), 1}},
    {"small images", DIMS(3, 75, 3, 3), DIMS(81, 75, 3, 3), .conv = {CUBE(3, 1, 1), 1}},
    {"small, strided", DIMS(2, 64, 5, 4), DIMS(66, 64, 3, 3), .conv = {CUBE(3, 2, 1), 1}},
    {"small, pointwise", DIMS(2, 64, 7), DIMS(80, 64, 1), .conv = {CUBE(1, 2, 0), 1}},
    {"one pixel", DIMS(1, 64, 1, 1), DIMS(64, 64, 3, 3), .conv = {CUBE(3, 1, 1), 1}},
    {"grey stem", DIMS(2, 1, 9, 9), DIMS(16, 1, 3, 3), .conv = {CUBE(3, 1, 1), 1}, true},
    {"narrow", DIMS(3, 35, 3, 2), DIMS(30, 35, 3, 3), .conv = {CUBE(3, 3, 1), 1}, true},
    {"depthwise", DIMS(2, 16, 6, 6), DIMS(16, 1, 3, 3), .conv = {CUBE(3, 1, 1), 16}, true},
};

static machine *open_rounding_machine(void) {
    machine *m = open_machine(2, false);
    weft_status lacking = weft_cpu_device_use_bf16(&m->device);
    if (!lacking)
        return m;
    printf("skipped: %s\n", weft_status_message(lacking));
    weft_status_free(lacking);
    close_machine(m);
    return NULL;
}

static weft_operand drawn(machine *m, weft_shape shape, int seed) {
    double *numbers = machine_alloc(m, weft_shape_count(&shape), sizeof *numbers);
    for (int64_t i = 0; i < weft_shape_count(&shape); i++)
        numbers[i] = weft_random_uniform(weft_random_key(0, (uint64_t)seed), (uint64_t)i) - 0.5;
    return from_doubles(m, WEFT_F32, shape, numbers);
}

/* In float64, by way of `dtype`. */
static weft_operand widened(machine *m, const weft_operand *x, weft_dtype dtype) {
    weft_operand narrow = from_doubles(m, dtype, x->tensor.shape, to_doubles(m, x));
    return from_doubles(m, WEFT_F64, x->tensor.shape, to_doubles(m, &narrow));
}

static void check_node(machine *m, const layer *row, const weft_node *node,
                       const weft_operand *values) {
    weft_operand *inputs = inputs_of(m, node, values);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = widened(m, &inputs[i], i < 2 && !row->stays_float32 ? WEFT_BF16 : WEFT_F32);
    weft_executor *exact = executor_for(m, node, inputs);
    for (int i = 0; i < node->output_count; i++)
        exact->outputs[i].tensor.dtype = WEFT_F64;
    assert_ok(weft_device_attach(&m->device, exact, &m->arena));
    assert_ok(try_executor(m, exact, inputs, 0));
    for (int i = 0; i < node->output_count; i++) {
        const weft_operand *found = &values[node->outputs[i]->id];
        assert_false(found->layout && found->layout->rounded);
        assert_close(weft_arena_printf(&m->arena, "%s, %s", row->name, node->op->name),
                     to_doubles(m, found), to_doubles(m, &exact->outputs[i]), count_of(found),
                     m->tolerance);
    }
}

static void check_layer(machine *m, const layer *row) {
    weft_builder *b = new_builder(&m->arena, NULL);
    bool convolves = row->conv.groups;
    int columns = convolves ? 0 : row->weights.rank - 1 - (int)row->matmul.transpose_b;
    weft_value *given[] = {float_input(b, "x", row->x), float_variable(b, "w", row->weights),
                           float_variable(b, "bias", WEFT_SHAPE(row->weights.dims[columns]))};
    weft_value *y = convolves ? weft_apply(b, &weft_op_conv, &row->conv, NULL, given, 3)
                              : weft_apply(b, &weft_op_matmul, &row->matmul, NULL, given, 3);
    weft_value *gradients[3];
    weft_differentiate(b, y, float_input(b, "dy", y->shape), given, 3, weft_sum, gradients);
    assert_ok(weft_builder_finish(b));

    const weft_graph *graph = b->graph;
    weft_operand *values = machine_alloc(m, graph->value_count, sizeof *values);
    for (int i = 0; i < graph->value_count; i++)
        if (graph->values[i]->role != WEFT_COMPUTED)
            values[i] = drawn(m, graph->values[i]->shape, i);
    run_graph(m, graph, values);
    int products = 0;
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (node->op == y->producer->op || node->forward == y->producer) {
            check_node(m, row, node, values);
            products++;
        }
    }
    assert_int_equal(products, 3);
}

static void factors_are_rounded_and_sums_are_not(void **state) {
    machine *m = *state;
    for (int i = 0; i < WEFT_COUNT_OF(layers); i++)
        check_layer(m, &layers[i]);
}

/* Such weights come rounded already, and perhaps packed. */
static void so_they_are_with_prepacked_weights(void **state) {
    machine *m = *state;
    for (const layer *row = layers; row < layers + WEFT_COUNT_OF(layers); row++) {
        weft_operand inputs[] = {drawn(m, row->x, 0), drawn(m, row->weights, 1)};
        const weft_node *node = row->conv.groups
                                    ? node_for(m, &weft_op_conv, &row->conv, NULL, inputs, 2)
                                    : node_for(m, &weft_op_matmul, &row->matmul, NULL, inputs, 2);
        weft_executor *executor = executor_for(m, node, inputs);
        executor->inputs[1].may_prepack = true;
        assert_ok(weft_device_attach(&m->device, executor, &m->arena));
        assert_ok(try_executor(m, executor, inputs, 0));
        const weft_layout *layout = executor->inputs[1].layout;
        assert_int_equal(layout && layout->rounded, !row->stays_float32);
        check_node(m, row, node, (weft_operand[]){inputs[0], inputs[1], executor->outputs[0]});
    }
}

/* So the worker converts it once, however each product reads it. */
static void a_matrix_has_one_rounded_layout(void **state) {
    machine *m = *state;
    weft_operand x = drawn(m, WEFT_SHAPE(24, 40), 0);
    weft_matmul_attributes rows = {false, true}, columns = {true, false};
    const weft_operand *a = run_op(m, &weft_op_matmul, &rows, OPERANDS(x, x))->inputs;
    const weft_operand *b = run_op(m, &weft_op_matmul, &columns, OPERANDS(x, x))->inputs;
    assert_true(a[0].layout && a[0].layout->rounded && a[0].layout->bytes == 24 * 40 * 2);
    assert_true(a[1].layout == a[0].layout && b[0].layout == a[0].layout &&
                b[1].layout == a[0].layout);
}

int main(void) {
    machine *m = open_rounding_machine();
    if (!m)
        return 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(factors_are_rounded_and_sums_are_not, m),
        cmocka_unit_test_prestate(so_they_are_with_prepacked_weights, m),
        cmocka_unit_test_prestate(a_matrix_has_one_rounded_layout, m),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    close_machine(m);
    return failed;
}
