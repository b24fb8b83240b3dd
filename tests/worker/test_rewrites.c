/* What a worker rewrites in its graph gives what the nodes give one by one. */
#include <math.h>

#include "coordinator/partition/partition.h"
#include "coordinator/step/autocast.h"
#include "coordinator/step/gradient_sum.h"
#include "core/random.h"
#include "devices/cpu/cpu.h"
#include "ops/fused/chain.h"
#include "ops/fused/joined_norm.h"
#include "ops/fused/views.h"
#include "ops/ops.h"
#include "tests/support/building.h"
#include "tests/support/unfused.h"
#include "worker/passes/rows/leading.h"
#include "worker/worker.h"

typedef struct pair {
    weft_program *plain, *rewritten;
} pair;

static weft_program *load(weft_arena *arena, const weft_plan *plan, bool rewrites) {
    weft_device device;
    weft_worker *worker;
    weft_program *program;
    assert_ok(weft_cpu_device_open(arena, rewrites ? 2 : 1, false, &device));
    assert_ok(weft_worker_open(arena, &device, NULL, &worker));
    if (!rewrites)
        keep_nodes_apart(arena, &worker->device);
    assert_ok(weft_worker_bind(worker, plan, false, &program));
    assert_ok(weft_worker_load(worker));
    return program;
}

/* Marks y, and the gradients of its squares by all floating-point inputs. */
static pair bind_in(weft_builder *b, weft_value *y, bool rounds) {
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
    if (rounds)
        assert_ok(weft_autocast(b->graph));
    assert_ok(weft_partition(b->graph, 0, 1, plan));
    return (pair){load(b->graph->arena, plan, false), load(b->graph->arena, plan, true)};
}

static pair bind_both(weft_builder *b, weft_value *y) {
    return bind_in(b, y, false);
}

static int count_of(const weft_program *program, const weft_op_def *op) {
    int count = 0;
    for (int i = 0; i < program->instruction_count; i++)
        count += program->instructions[i].bound->executor.op == op;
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

static void a_chain_names_each_node_that_it_comes_from(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(5));
    b->origin = "Tanh node a";
    weft_value *y = weft_unary(b, WEFT_TANH, weft_scale(b, x, 2));
    b->origin = "Mul node b";
    weft_mark_output(b, "y", weft_mul(b, x, y));
    finish_graph(b);
    weft_plan plan;
    assert_ok(weft_partition(b->graph, 0, 1, &plan));
    const weft_program *program = load(b->graph->arena, &plan, true);
    assert_int_equal(program->instruction_count, 1);
    assert_string_equal(program->instructions[0].bound->executor.origin, "Tanh node a; Mul node b");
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

/* Long enough for the keys to be packed. */
#define LENGTH 133

/* Two samples of LENGTH tokens, and three heads of width 5. */
static weft_value *heads_of(weft_builder *b, weft_value *x) {
    return weft_move_axis(b, weft_reshape(b, x, WEFT_SHAPE(2, LENGTH, 3, 5)), 2, 1);
}

/* Causal, with the heads side by side again. */
static weft_value *attend(weft_builder *b, weft_value *const *qkv) {
    float mask[LENGTH * LENGTH];
    for (int i = 0; i < LENGTH * LENGTH; i++)
        mask[i] = i % LENGTH > i / LENGTH ? -INFINITY : 0;
    weft_value *y = weft_attention(b, qkv[0], qkv[1], qkv[2],
                                   weft_constant(b, WEFT_F32, WEFT_SHAPE(LENGTH, LENGTH), mask),
                                   NULL, (weft_attention_attributes){.scale = 3});
    y = weft_move_axis(b, weft_reshape(b, y, WEFT_SHAPE(2, 3, LENGTH, 5)), 1, 2);
    return weft_scale(b, weft_reshape(b, y, WEFT_SHAPE(2, LENGTH, 15)), 2);
}

static void check_views(weft_builder *b, weft_value *const *qkv, int copies) {
    pair both = bind_both(b, attend(b, qkv));
    assert_int_equal(count_of(both.plain, &weft_op_attention_grad), 1);
    assert_int_equal(count_of(both.rewritten, &weft_op_attention_grad_in_views), 1);
    assert_int_equal(count_of(both.rewritten, &weft_op_transpose) +
                         count_of(both.rewritten, &weft_op_slice) +
                         count_of(both.rewritten, &weft_op_concat),
                     copies);
    compare(both, NULL);
}

static void attention_reads_a_fused_projection_where_it_lies(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, LENGTH, 45)), *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = heads_of(b, weft_slice(b, x, 2, 15 * ((i + 1) % 3), 15, 1));
    check_views(b, qkv, 0);
}

static void attention_sees_through_a_transpose_before_the_split(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, LENGTH, 3, 3, 5)), *qkv[3];
    x = weft_transpose(b, x, (const int64_t[]){2, 0, 3, 1, 4});
    for (int i = 0; i < 3; i++)
        qkv[i] = weft_reshape(b, weft_slice(b, x, 0, i, 1, 1), WEFT_SHAPE(2, 3, LENGTH, 5));
    check_views(b, qkv, 0);
}

/* No stride steps through samples and heads as one axis, and k's rows are not contiguous. */
static void attention_leaves_the_copies_that_no_view_can_replace(void **state) {
    weft_builder *b = *state;
    weft_value *q = heads_of(b, float_input(b, "q", WEFT_SHAPE(2, LENGTH, 15)));
    weft_value *k = weft_move_axis(b, float_input(b, "k", WEFT_SHAPE(6, 5, LENGTH)), 1, 2);
    weft_value *v = weft_move_axis(b, float_input(b, "v", WEFT_SHAPE(LENGTH, 6, 5)), 0, 1);
    check_views(b, (weft_value *[]){weft_reshape(b, q, k->shape), k, v}, 6);
}

enum {
    TOKENS = 3 * 50,
    CLASSES = 1030
};

/* The labels are computed after the logits, as a loss's are. */
static weft_value *token_losses(weft_builder *b, bool transposed, weft_value **logits) {
    weft_value *x = float_input(b, "x", WEFT_SHAPE(3, 50, 70));
    weft_value *w =
        float_input(b, "w", transposed ? WEFT_SHAPE(CLASSES, 70) : WEFT_SHAPE(70, CLASSES));
    w->from_weight = true;
    weft_value *bias = transposed ? NULL : float_input(b, "bias", WEFT_SHAPE(CLASSES));
    *logits = weft_matmul(b, x, transposed ? weft_move_axis(b, w, 0, 1) : w, bias);
    weft_value *labels = weft_input(b, "labels", WEFT_I64, WEFT_SHAPE(3, 50));
    labels = weft_reshape(b, labels, WEFT_SHAPE(TOKENS));
    return weft_cross_entropy(b, weft_reshape(b, *logits, WEFT_SHAPE(TOKENS, CLASSES)), labels);
}

/* The counts lie on both sides of the products' sizes, and fall so that stale rows would show. */
static void compare_with_fewer_labels(pair both) {
    const int counts[] = {TOKENS, 129, 128, 65, 32, 1, 0, 97};
    for (int n = 0; n < WEFT_COUNT_OF(counts); n++) {
        int64_t labels[TOKENS];
        for (int i = 0; i < TOKENS; i++)
            labels[(i * 7 + n) % TOKENS] = i < counts[n] ? i * 13 % CLASSES : WEFT_IGNORED_LABEL;
        compare(both, labels);
    }
}

static void products_skip_the_rows_that_labels_ignore(void **state) {
    for (int variant = 0; variant < 4; variant++) {
        weft_builder *b = new_builder(((weft_builder *)*state)->graph->arena, NULL);
        weft_value *logits;
        pair both = bind_in(b, token_losses(b, variant % 2, &logits), variant / 2);
        assert_int_equal(logits->dtype, variant / 2 ? WEFT_BF16 : WEFT_F32);
        assert_int_equal(count_of(both.plain, &weft_op_matmul), 3);
        assert_int_equal(count_of(both.rewritten, &weft_op_leading_matmul), 3);
        compare_with_fewer_labels(both);
    }
}

static void logits_that_are_read_elsewhere_stay_whole(void **state) {
    weft_builder *b = *state;
    weft_value *logits, *losses = token_losses(b, true, &logits);
    weft_mark_output(b, "peaks", weft_reduce(b, WEFT_REDUCE_MAX, logits, 1 << 2));
    assert_int_equal(count_of(bind_both(b, losses).rewritten, &weft_op_leading_matmul), 0);
}

static weft_value *normalized(weft_builder *b, weft_value *x, weft_value *scale, weft_value *bias) {
    weft_statistics batch = weft_batch_statistics(b, x);
    return weft_batch_norm(b, x, scale, bias, batch.mean, batch.variance, 0.01);
}

/* A norm with a ReLU, one with a residual too, one whose residual comes later and so is left to the
 * next, and two whose activations take their slopes from the norm's result and from their own. */
static void norms_join_residuals_and_activations(void **state) {
    weft_builder *b = *state;
    weft_conv_attributes same = {{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1};
    weft_value *x = float_input(b, "x", WEFT_SHAPE(3, 32, 7, 9));
    weft_value *w = float_input(b, "w", WEFT_SHAPE(32, 32, 3, 3));
    weft_value *scale = float_input(b, "scale", WEFT_SHAPE(32));
    weft_value *bias = float_input(b, "bias", WEFT_SHAPE(32));
    x = weft_unary(b, WEFT_RELU, normalized(b, weft_conv(b, x, w, NULL, &same), scale, bias));
    weft_value *y = normalized(b, weft_conv(b, x, w, NULL, &same), bias, scale);
    y = weft_unary_with(b, WEFT_RELU, weft_sum(b, WEFT_VALUES(x, y)), 0.25, 0);
    weft_value *early = normalized(b, y, scale, scale), *late = normalized(b, x, bias, bias);
    y = normalized(b, weft_sum(b, WEFT_VALUES(early, late)), scale, bias);
    y = normalized(b, weft_unary_with(b, WEFT_SWISH, y, 1, 0), bias, scale);
    pair both = bind_both(b, weft_unary(b, WEFT_TANH, y));
    assert_int_equal(count_of(both.plain, &weft_op_batch_norm), 6);
    assert_int_equal(count_of(both.rewritten, &weft_op_joined_norm), 5);
    assert_int_equal(count_of(both.rewritten, &weft_op_joined_norm_grad), 3);
    assert_true(count_of(both.rewritten, &weft_op_copy) <= count_of(both.plain, &weft_op_copy));
    compare(both, NULL);
}

static void a_joined_relu_passes_nan_on(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 3)), *c = float_input(b, "c", WEFT_SHAPE(3));
    weft_value *y = weft_unary(b, WEFT_RELU, weft_batch_norm(b, x, c, c, c, c, 0));
    const weft_program *program = bind_both(b, y).rewritten;
    memcpy(program->inputs[0].tensor.data, (float[]){NAN, -INFINITY, -1, 2, 1, 0},
           6 * sizeof(float));
    memcpy(program->inputs[1].tensor.data, (float[]){1, 1, 1}, 3 * sizeof(float));
    assert_ok(weft_program_run(program));
    const float *found = program->outputs[0].tensor.data;
    assert_int_equal(count_of(program, &weft_op_joined_norm), 1);
    assert_true(isnan(found[0]));
    assert_memory_equal(found + 1, ((float[]){0, 0, 2, 1, 0}), 5 * sizeof(float));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(chains_that_broadcast_and_branch),
        builder_test(a_chain_names_each_node_that_it_comes_from),
        builder_test(chains_keep_layouts),
        builder_test(norms_join_residuals_and_activations),
        builder_test(a_joined_relu_passes_nan_on),
        builder_test(attention_reads_a_fused_projection_where_it_lies),
        builder_test(attention_sees_through_a_transpose_before_the_split),
        builder_test(attention_leaves_the_copies_that_no_view_can_replace),
        builder_test(products_skip_the_rows_that_labels_ignore),
        builder_test(logits_that_are_read_elsewhere_stay_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
