/* Max and average pooling. */
#include "ops/rules.h"
#include "ops/window.h"

static double window_elements(const weft_node *node) {
    const weft_pool_attributes *a = node->attributes;
    double count = 1;
    for (int i = 0; i < node->inputs[0]->shape.rank - 2; i++)
        count *= (double)a->window.size[i];
    return count;
}

static weft_status pooled(const weft_node *node, const weft_shape *x, weft_shape *y) {
    const weft_pool_attributes *a = node->attributes;
    WEFT_TRY(weft_expect_floats(node, 1));
    WEFT_TRY(weft_expect_rank(node, 0, x->rank, x->rank));
    WEFT_TRY(weft_window_output(&a->window, a->ceil_mode, x, y));
    return window_elements(node) > INT32_MAX ? weft_refuse("a window has over 2^31 elements")
                                             : NULL;
}

static weft_status infer_pool(weft_node *node) {
    weft_shape y;
    WEFT_TRY(pooled(node, weft_input_shape(node, 0), &y));
    if (node->output_count > 1) {
        node->outputs[1]->dtype = WEFT_I32;
        node->outputs[1]->shape = y;
    }
    return weft_set_output(node, 0, &y);
}

static weft_status infer_pool_grad(weft_node *node) {
    weft_shape y;
    WEFT_TRY(pooled(node, &node->outputs[0]->shape, &y));
    WEFT_TRY(weft_expect_shape(node, 0, 2, y));
    if (node->input_count > 1)
        WEFT_TRY(weft_expect_dtype(node, 1, WEFT_I32));
    return weft_set_output(node, 0, &node->outputs[0]->shape);
}

static void pool_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                          weft_value **dx) {
    bool maximum = node->op == &weft_op_max_pool;
    dx[0] = weft_emit_backward(b, maximum ? &weft_op_max_pool_grad : &weft_op_average_pool_grad,
                               node, weft_input_shape(node, 0),
                               WEFT_VALUES(dy[0], maximum ? node->outputs[1] : NULL))
                ->outputs[0];
}

static void place_pool(const weft_node *node, weft_placing *placing) {
    (void)node;
    weft_place_all(placing, 0);
    weft_place_all(placing, 1);
}

static double pool_cost(const weft_node *node) {
    return (double)weft_shape_count(&node->outputs[0]->shape) * window_elements(node);
}

const weft_op_def weft_op_max_pool = {
    .name = "max_pool",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_pool_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 2,
    .saved = 1,
    .positional = true,
    .infer = infer_pool,
    .gradient = pool_gradient,
    .place = place_pool,
    .cost = pool_cost,
};

const weft_op_def weft_op_max_pool_grad = {
    .name = "max_pool_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_pool_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_pool_grad,
    .place = place_pool,
};

const weft_op_def weft_op_average_pool = {
    .name = "average_pool",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_pool_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .positional = true,
    .infer = infer_pool,
    .gradient = pool_gradient,
    .place = place_pool,
    .cost = pool_cost,
};

const weft_op_def weft_op_average_pool_grad = {
    .name = "average_pool_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_pool_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_pool_grad,
    .place = place_pool,
};

weft_value *weft_max_pool(weft_builder *b, weft_value *x, const weft_pool_attributes *attributes) {
    return weft_apply(b, &weft_op_max_pool, attributes, NULL, WEFT_VALUES(x));
}

weft_value *weft_average_pool(weft_builder *b, weft_value *x,
                              const weft_pool_attributes *attributes) {
    return weft_apply(b, &weft_op_average_pool, attributes, NULL, WEFT_VALUES(x));
}
