/* The types that the autocast pass chooses, and what placement makes of them. */
#include <float.h>
#include <math.h>

#include "coordinator/partition/partition.h"
#include "coordinator/step/autocast.h"
#include "devices/cpu/cpu.h"
#include "ops/ops.h"
#include "tests/coordinator/steps.h"
#include "tests/support/building.h"

static void autocast(weft_graph *graph) {
    assert_ok(weft_autocast(graph));
    assert_ok(weft_graph_verify(graph));
}

static weft_value *layer(weft_builder *b, weft_value *x) {
    const char *name = weft_arena_printf(b->graph->arena, "w%d", b->graph->value_count);
    weft_value *w = float_variable(b, name, WEFT_SHAPE(8, 8));
    w->from_weight = true;
    return weft_matmul(b, x, w, NULL);
}

static weft_value *first_layer(weft_builder *b) {
    return layer(b, float_input(b, "x", WEFT_SHAPE(4, 8)));
}

static void finish(weft_builder *b, weft_value *y) {
    weft_mark_output(b, "y", y);
    finish_graph(b);
    autocast(b->graph);
}

static int count_casts(const weft_graph *graph, weft_role of) {
    int count = 0;
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        count += node->op == &weft_op_cast && node->outputs[0]->dtype == WEFT_BF16 &&
                 node->inputs[0]->role == of;
    }
    return count;
}

static void activations_are_rounded_and_outputs_are_not(void **state) {
    weft_builder *b = *state;
    weft_value *product = first_layer(b), *active = weft_unary(b, WEFT_RELU, product);
    weft_value *y = layer(b, active);
    finish(b, y);
    assert_int_equal(product->dtype, WEFT_BF16);
    assert_int_equal(active->dtype, WEFT_BF16);
    assert_int_equal(y->dtype, WEFT_F32);
    assert_int_equal(count_casts(b->graph, WEFT_COMPUTED), 0);
}

static void a_norm_writes_bf16_for_its_products_and_a_residual_stream_stays_float32(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(4, 8)), *branch = layer(b, x);
    weft_value *stream = weft_sum(b, WEFT_VALUES(x, branch));
    weft_value *normal = weft_layer_norm(b, stream, NULL, NULL, -1, 1e-5);
    finish(b, weft_mul(b, layer(b, normal), layer(b, normal)));
    assert_int_equal(branch->dtype, WEFT_F32);
    assert_int_equal(stream->dtype, WEFT_F32);
    assert_int_equal(normal->dtype, WEFT_BF16);
    assert_int_equal(count_casts(b->graph, WEFT_COMPUTED), 0);
}

/* In bfloat16 a sigmoid of 7 is 1. */
static void a_probability_is_not_rounded_before_its_logarithm(void **state) {
    weft_builder *b = *state;
    weft_value *logits = first_layer(b), *p = weft_unary(b, WEFT_SIGMOID, logits);
    finish(b, layer(b, weft_unary(b, WEFT_LOG, weft_sub(b, weft_scalar_like(b, p, 1), p))));
    assert_int_equal(logits->dtype, WEFT_F32);
    assert_int_equal(p->dtype, WEFT_F32);
}

/* The lowest float32 would round to an infinity, and a fully masked row would become NaN. */
static void a_masked_score_is_rounded_only_if_its_fill_is_exact(void **state) {
    weft_builder *b = *state;
    b->evaluate = weft_cpu_evaluate; /* which makes the reshaped fills constants */
    weft_value *scores = first_layer(b), *seen = weft_input(b, "seen", WEFT_BOOL, scores->shape);
    weft_value *lowest = weft_select(b, seen, scores, weft_scalar_like(b, scores, -FLT_MAX));
    weft_value *added = weft_add(b, scores, float_input(b, "mask", scores->shape));
    weft_value *infinite = weft_select(b, seen, scores, weft_scalar_like(b, scores, -INFINITY));
    finish(b, weft_sum(b, WEFT_VALUES(weft_softmax(b, lowest, -1, false),
                                      weft_softmax(b, added, -1, false),
                                      weft_softmax(b, infinite, -1, false))));
    assert_int_equal(lowest->dtype, WEFT_F32);
    assert_int_equal(added->dtype, WEFT_F32);
    assert_int_equal(infinite->dtype, WEFT_BF16);
}

static void reshapes_of_one_value_share_its_cast(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 3, 8));
    finish(b, weft_sum(b, WEFT_VALUES(layer(b, x), layer(b, x), layer(b, x))));
    assert_int_equal(count_casts(b->graph, WEFT_INPUT), 1);
    assert_int_equal(count_casts(b->graph, WEFT_COMPUTED), 0);
}

static void a_weight_that_is_stored_in_bf16_is_read_as_it_is(void **state) {
    weft_builder *b = *state;
    weft_value *w = weft_variable(b, "w", WEFT_BF16, WEFT_SHAPE(8, 8), (weft_source){0});
    w->from_weight = true;
    weft_value *y = weft_matmul(b, first_layer(b), weft_cast(b, w, WEFT_F32), NULL);
    finish(b, y);
    assert_ptr_equal(y->producer->inputs[1], w);
}

static void check_training_step(const weft_graph *graph) {
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        bool stays_wide = node->section == WEFT_UPDATE || node->op == &weft_op_all_reduce ||
                          node->op == &weft_op_reduce_scatter;
        for (int i = 0; i < node->op->factors; i++)
            assert_int_equal(node->inputs[i]->dtype, WEFT_BF16);
        for (int i = 0; stays_wide && i < node->input_count + node->output_count; i++)
            assert_int_not_equal(weft_node_operand(node, i)->dtype, WEFT_BF16);
        for (int i = node->output_count - node->op->saved; i < node->output_count; i++)
            assert_int_not_equal(node->outputs[i]->dtype, WEFT_BF16);
        if (node->op == &weft_op_cast && node->inputs[0]->dtype == WEFT_BF16)
            give_up("%s widens a value", node->origin);
        /* This term is too small to survive being added to a rounded gradient. */
        if (node->op == &weft_op_moments_grad)
            assert_int_equal(node->outputs[0]->dtype, WEFT_F32);
    }
}

static void products_are_bf16_and_weight_gradients_are_summed_in_float32(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    for (test_model model = 0; model <= TEST_MODEL_COUNT; model++) {
        weft_graph *step = model < TEST_MODEL_COUNT ? plan_step(arena, model, 8, 1).graph
                                                    : decoder_step(arena, 2, 8);
        weft_plan plan;
        autocast(step);
        assert_ok(weft_partition(step, 8, 2, &plan));
        check_training_step(&plan.graph);
    }
}

static weft_plan decoder_plan(weft_arena *arena, weft_strategy strategy) {
    weft_graph *step = decoder_step(arena, 2, 8);
    weft_plan plan;
    autocast(step);
    assert_ok(weft_partition_as(arena, step, 8, &strategy, &(weft_placement_table){.arena = arena},
                                &plan));
    assert_ok(weft_graph_verify(&plan.graph));
    return plan;
}

static int count_exchanges(const weft_plan *plan, const weft_op_def *op, weft_section section,
                           weft_dtype dtype) {
    int count = 0;
    for (int n = 0; n < plan->graph.node_count; n++) {
        const weft_node *node = plan->graph.nodes[n];
        count += node->op == op && node->section == section && node->inputs[0]->dtype == dtype;
    }
    return count;
}

/* Four layers a block and the output layer. Only the table of positions is needed in float32. */
static void sharded_weights_are_gathered_in_bf16_for_each_pass(void **state) {
    weft_strategy strategy = {.mesh = {{1, 1, 1}}, .micro_batches = 1, .shard = WEFT_SHARD_ALL};
    strategy.mesh.sizes[WEFT_DATA_AXIS] = 2;
    weft_plan plan = decoder_plan(((weft_builder *)*state)->graph->arena, strategy);
    assert_int_equal(count_exchanges(&plan, &weft_op_all_gather, WEFT_FORWARD, WEFT_BF16), 9);
    assert_int_equal(count_exchanges(&plan, &weft_op_all_gather, WEFT_BACKWARD, WEFT_BF16), 9);
    assert_int_equal(count_exchanges(&plan, &weft_op_all_gather, WEFT_FORWARD, WEFT_F32), 1);
}

/* Each block has two partial sums in each direction. */
static void a_tensor_split_sums_activations_and_gradients_in_bf16(void **state) {
    weft_strategy strategy = {.mesh = {{1, 1, 1}}, .micro_batches = 1};
    strategy.mesh.sizes[WEFT_TENSOR_AXIS] = 2;
    weft_plan plan = decoder_plan(((weft_builder *)*state)->graph->arena, strategy);
    assert_true(count_exchanges(&plan, &weft_op_all_reduce, WEFT_FORWARD, WEFT_BF16) >= 4);
    assert_true(count_exchanges(&plan, &weft_op_all_reduce, WEFT_BACKWARD, WEFT_BF16) >= 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(activations_are_rounded_and_outputs_are_not),
        builder_test(a_norm_writes_bf16_for_its_products_and_a_residual_stream_stays_float32),
        builder_test(a_probability_is_not_rounded_before_its_logarithm),
        builder_test(a_masked_score_is_rounded_only_if_its_fill_is_exact),
        builder_test(reshapes_of_one_value_share_its_cast),
        builder_test(a_weight_that_is_stored_in_bf16_is_read_as_it_is),
        builder_test(products_are_bf16_and_weight_gradients_are_summed_in_float32),
        builder_test(sharded_weights_are_gathered_in_bf16_for_each_pass),
        builder_test(a_tensor_split_sums_activations_and_gradients_in_bf16),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
