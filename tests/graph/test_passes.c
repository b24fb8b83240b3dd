/* The builder, the verifier, pruning and autodiff. */
#include "graph/passes.h"
#include "ops/ops.h"
#include "tests/support/building.h"

static void the_builder_keeps_its_first_error(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 3)), *y = float_input(b, "y", WEFT_SHAPE(4));
    b->origin = "Add node first";
    weft_value *bad = weft_add(b, x, y);
    int nodes = b->graph->node_count;
    b->origin = "MatMul node second";
    assert_ptr_equal(weft_softmax(b, weft_matmul(b, bad, bad, NULL), 7, false), &b->poison);
    assert_int_equal(b->graph->node_count, nodes);
    assert_refused(weft_builder_finish(b),
                   "Add node first: shapes [2, 3] and [1, 4] do not broadcast");
}

static void the_builder_refuses_shapes_past_the_limit(void **state) {
    weft_builder *b = *state;
    int64_t huge = INT64_C(1) << 40;
    weft_mul(b, float_input(b, "x", WEFT_SHAPE(huge, 1)), float_input(b, "y", WEFT_SHAPE(1, huge)));
    assert_refused(weft_builder_finish(b), "limit of 2^48");
}

static weft_status fill_with_sevens(const weft_node *node, void *const *outputs) {
    for (int64_t i = 0; i < weft_shape_count(&node->outputs[0]->shape); i++)
        ((float *)outputs[0])[i] = 7;
    return NULL;
}

static void only_small_constants_fold(void **state) {
    weft_builder *b = *state;
    b->evaluate = fill_with_sevens;
    weft_value *one = weft_scalar(b, WEFT_F32, 1);
    weft_value *small = weft_broadcast(b, one, WEFT_SHAPE(WEFT_MAX_FOLDED_ELEMENTS));
    assert_int_equal(small->role, WEFT_CONSTANT);
    assert_true(((const float *)small->data)[WEFT_MAX_FOLDED_ELEMENTS - 1] == 7);
    assert_int_equal(b->graph->node_count, 0);
    assert_int_equal(weft_broadcast(b, one, WEFT_SHAPE(WEFT_MAX_FOLDED_ELEMENTS + 1))->role,
                     WEFT_COMPUTED);
}

static void pruning_keeps_outputs_and_mutations_in_section_order(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(3));
    weft_running_average(b, float_variable(b, "mean", x->shape), weft_unary(b, WEFT_ABS, x), 0.9);
    weft_unary(b, WEFT_EXP, float_input(b, "unused", x->shape));
    weft_mark_output(b, "y", weft_unary(b, WEFT_TANH, x));
    assert_error(weft_graph_verify(b->graph), WEFT_FAILED, "out of order");
    finish_graph(b);
    assert_int_equal(b->graph->node_count, 3);
    assert_int_equal(b->graph->value_count, 4);
    assert_ptr_equal(b->graph->nodes[2]->op, &weft_op_running_average);
}

static void the_verifier_finds_what_a_pass_can_get_wrong(void **state) {
    weft_builder *b = *state;
    weft_value *mean = float_variable(b, "mean", WEFT_SHAPE(3));
    weft_value *y = weft_unary(b, WEFT_EXP, mean), *z = weft_unary(b, WEFT_EXP, y);
    assert_ok(weft_graph_verify(b->graph));
    z->shape.dims[0] = 4;
    assert_error(weft_graph_verify(b->graph), WEFT_FAILED,
                 "float32 [4], but should be float32 [3]");
    z->shape.dims[0] = 3;
    y->producer->inputs[0] = z;
    assert_error(weft_graph_verify(b->graph), WEFT_FAILED, "not defined before it");
    y->producer->inputs[0] = mean;

    b->section = WEFT_UPDATE;
    weft_running_average(b, mean, z, 0.5);
    assert_ok(weft_graph_verify(b->graph));
    weft_unary(b, WEFT_EXP, mean);
    assert_error(weft_graph_verify(b->graph), WEFT_FAILED,
                 "reads \"mean\" after that has been changed");
}

static void differentiate(weft_builder *b, weft_value *y, weft_value *const *wanted, int count,
                          weft_value **gradients) {
    weft_value *loss = weft_reduce_all(b, WEFT_REDUCE_SUM, y);
    weft_differentiate(b, loss, weft_scalar_like(b, loss, 1), wanted, count, weft_sum, gradients);
}

static void gradients_meet_in_one_sum_and_are_named(void **state) {
    weft_builder *b = *state;
    weft_value *w = float_variable(b, "w", WEFT_SHAPE(3)),
               *idle = float_variable(b, "idle", w->shape);
    weft_value *terms[] = {weft_unary(b, WEFT_SIN, w), weft_unary(b, WEFT_COS, w),
                           weft_unary(b, WEFT_EXP, w)};
    weft_value *gradients[2];
    differentiate(b, weft_sum(b, terms, 3), WEFT_VALUES(w, idle), gradients);
    assert_ok(weft_builder_finish(b));
    assert_string_equal(gradients[0]->name, "w@GRAD");
    assert_ptr_equal(gradients[0]->producer->op, &weft_op_sum);
    assert_int_equal(gradients[0]->producer->input_count, 3);
    assert_int_equal(gradients[0]->producer->section, WEFT_BACKWARD);
    assert_null(gradients[1]);
}

static void only_needed_gradients_and_activations_remain(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(4, 3)),
               *w = float_variable(b, "w", WEFT_SHAPE(3, 2));
    weft_value *product = weft_matmul(b, x, w, NULL), *gradient;
    differentiate(b, weft_unary(b, WEFT_RELU, product), WEFT_VALUES(w), &gradient);
    weft_mark_output(b, "gradient", gradient);
    finish_graph(b);
    int *reads;
    assert_ok(weft_graph_count_reads(b->graph->arena, b->graph, &reads));
    assert_int_equal(count_nodes(b->graph, &weft_op_matmul), 2); /* none for x */
    assert_int_equal(reads[product->id], 1);                     /* relu's slope is its output's */
}

static void an_op_without_a_gradient_is_refused_by_name(void **state) {
    weft_builder *b = *state;
    weft_op_def opaque = weft_op_copy;
    opaque.name = "opaque";
    opaque.gradient = NULL;
    weft_value *w = float_variable(b, "w", WEFT_SHAPE(3)), *gradient;
    b->origin = "Opaque node /block/7";
    weft_value *y = weft_apply(b, &opaque, NULL, NULL, WEFT_VALUES(w));
    b->origin = "the loss";
    differentiate(b, y, WEFT_VALUES(w), &gradient);
    assert_refused(weft_builder_finish(b), "/block/7: it lies between a parameter and the loss");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(the_builder_keeps_its_first_error),
        builder_test(the_builder_refuses_shapes_past_the_limit),
        builder_test(only_small_constants_fold),
        builder_test(pruning_keeps_outputs_and_mutations_in_section_order),
        builder_test(the_verifier_finds_what_a_pass_can_get_wrong),
        builder_test(gradients_meet_in_one_sum_and_are_named),
        builder_test(only_needed_gradients_and_activations_remain),
        builder_test(an_op_without_a_gradient_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
