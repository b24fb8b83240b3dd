/* What a worker rewrites in its graph gives what the nodes give one by one. */
#include <math.h>

#include "coordinator/partition.h"
#include "core/random.h"
#include "ops/chain.h"
#include "ops/ops.h"
#include "ops/recognize/recognize.h"
#include "tests/support/building.h"
#include "tests/support/unfused.h"
#include "worker/internal.h"

typedef struct pair {
    weft_program *plain, *rewritten;
} pair;

static weft_program *load(weft_arena *arena, const weft_plan *plan, bool rewrites) {
    weft_device device;
    weft_worker *worker;
    weft_program *program;
    assert_ok(weft_cpu_device_open(arena, rewrites ? 2 : 1, false, &device));
    if (!rewrites)
        keep_nodes_apart(arena, &device);
    assert_ok(weft_worker_open(arena, &device, NULL, &worker));
    assert_ok(weft_worker_bind(worker, plan, false, &program));
    assert_ok(weft_worker_load(worker));
    return program;
}

/* Marks y, and the gradients of its squares by all floating-point inputs. */
static pair bind_both(weft_builder *b, weft_value *y) {
    weft_value *inputs[8], *gradients[8];
    int count = 0;
    for (int i = 0; i < b->graph->value_count; i++)
        if (b->graph->values[i]->role == WEFT_INPUT && b->graph->values[i]->dtype == y->dtype)
            inputs[count++] = b->graph->values[i];
    weft_mark_output(b, "y", y);
    weft_differentiate(b, y, y, inputs, count, weft_sum_gradients, gradients);
    for (int i = 0; i < count; i++)
        weft_mark_output(b, "a gradient", gradients[i]);
    weft_plan *plan = weft_builder_alloc(b, 1, sizeof *plan);
    finish_graph(b);
    assert_ok(weft_partition(b->graph, 0, 1, plan));
    return (pair){load(b->graph->arena, plan, false), load(b->graph->arena, plan, true)};
}

static int count_of(const weft_program *program, const weft_op_def *op) {
    int count = 0;
    for (int i = 0; i < program->listing->instruction_count; i++)
        count += program->listing->instructions[i].bound->executor.op == op;
    return count;
}

/* `labels` are for the input of integers. */
static void run(const weft_program *program, const int64_t *labels) {
    for (int n = 0; n < program->input_count; n++) {
        const weft_tensor *x = &program->inputs[n].tensor;
        for (int64_t i = 0; i < weft_shape_count(&x->shape); i++)
            if (labels && x->dtype == WEFT_I64)
                ((int64_t *)x->data)[i] = labels[i];
            else
                ((float *)x->data)[i] = weft_random_uniform((uint64_t)n, (uint64_t)i) - 0.5F;
    }
    assert_ok(weft_program_run(program));
}

static void compare(pair both, const int64_t *labels) {
    run(both.plain, labels);
    run(both.rewritten, labels);
    for (int n = 0; n < both.plain->output_count; n++) {
        const float *expected = both.plain->outputs[n].tensor.data;
        const float *found = both.rewritten->outputs[n].tensor.data;
        int64_t count = weft_shape_count(&both.plain->outputs[n].tensor.shape);
        float largest = 0;
        for (int64_t i = 0; i < count; i++)
            largest = fmaxf(largest, fabsf(expected[i]));
        for (int64_t i = 0; i < count; i++)
            if (!(fabsf(found[i] - expected[i]) <= 2e-5F * largest))
                give_up("output %d has %g at %d, not %g", n, found[i], (int)i, expected[i]);
    }
}

/* Several tiles on each thread, with operands that are rows, columns, numbers and bools. */
static void chains_that_broadcast_and_branch(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(7, 45, 37));
    weft_value *row = float_input(b, "row", WEFT_SHAPE(37));
    weft_value *column = float_input(b, "column", WEFT_SHAPE(45, 1));
    weft_value *number = float_input(b, "number", WEFT_SHAPE(1));
    weft_value *gate = weft_unary_with(b, WEFT_SWISH, weft_add(b, x, row), 1, 0);
    weft_value *kept = weft_binary(b, WEFT_LESS, column, x);
    weft_value *y = weft_unary(b, WEFT_GELU, weft_mul(b, weft_sub(b, number, x), column));
    y = weft_select(b, kept, weft_unary(b, WEFT_TANH, weft_scale(b, y, 3)), gate);
    pair both = bind_both(b, weft_mul(b, y, weft_unary(b, WEFT_EXP, gate)));
    assert_int_equal(count_of(both.plain, &weft_op_chain), 0);
    assert_true(count_of(both.rewritten, &weft_op_chain) >= 2);
    assert_int_equal(count_of(both.rewritten, &weft_op_unary), 0);
    compare(both, NULL);
}

/* A gate for each channel lies between two convolutions. */
static void chains_keep_layouts(void **state) {
    weft_builder *b = *state;
    weft_conv_attributes same = {{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1};
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 32, 9, 9));
    weft_value *w = float_input(b, "w", WEFT_SHAPE(32, 32, 3, 3));
    weft_value *gate = float_input(b, "gate", WEFT_SHAPE(2, 32, 1, 1));
    weft_value *y = weft_mul(b, weft_conv(b, x, w, NULL, &same), gate);
    y = weft_unary(b, WEFT_SIGMOID, weft_scale(b, y, 0.5));
    pair both = bind_both(b, weft_mul(b, y, weft_conv(b, y, w, NULL, &same)));
    assert_true(count_of(both.rewritten, &weft_op_chain) >= 2);
    assert_true(count_of(both.rewritten, &weft_op_copy) <= count_of(both.plain, &weft_op_copy));
    compare(both, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(chains_that_broadcast_and_branch),
        builder_test(chains_keep_layouts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
