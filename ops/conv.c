/* Convolution, its two gradients, and through them the transposed convolution. */
#include <inttypes.h>

#include "ops/rules.h"
#include "ops/window.h"

/* The shapes of the weights and of y, for x and a number of filters. */
static weft_status derive_shapes(const weft_node *node, const weft_shape *x, int64_t filters,
                                 weft_shape *w, weft_shape *y) {
    const weft_conv_attributes *a = node->attributes;
    WEFT_TRY(weft_expect_floats(node, 3));
    WEFT_TRY(weft_window_output(&a->window, false, x, y));
    if (a->groups < 1 || x->dims[1] % a->groups || filters % a->groups)
        return weft_refuse("%" PRId64 " channels and %" PRId64 " filters do not make %" PRId64
                           " groups",
                           x->dims[1], filters, a->groups);
    y->dims[1] = filters;
    *w = (weft_shape){x->rank, {filters, x->dims[1] / a->groups}};
    for (int i = 2; i < x->rank; i++)
        w->dims[i] = a->window.size[i - 2];
    return NULL;
}

/* The shape of y, where input 1 is the weights. */
static weft_status convolved(const weft_node *node, const weft_shape *x, weft_shape *y) {
    const weft_shape *found = weft_input_shape(node, 1);
    weft_shape w;
    WEFT_TRY(weft_expect_rank(node, 1, 3, 2 + WEFT_MAX_SPATIAL));
    WEFT_TRY(derive_shapes(node, x, found->dims[0], &w, y));
    if (!weft_shape_equal(found, &w))
        return weft_refuse("an input of shape %s does not fit weights of shape %s",
                           WEFT_SHAPE_TEXT(x), WEFT_SHAPE_TEXT(found));
    return NULL;
}

static weft_status infer_conv(weft_node *node) {
    weft_shape y;
    WEFT_TRY(convolved(node, weft_input_shape(node, 0), &y));
    WEFT_TRY(weft_expect_shape(node, 2, 3, WEFT_SHAPE(y.dims[1])));
    return weft_set_output(node, 0, &y);
}

static weft_status infer_grad_input(weft_node *node) {
    weft_shape y;
    WEFT_TRY(convolved(node, &node->outputs[0]->shape, &y));
    WEFT_TRY(weft_expect_shape(node, 0, 1, y));
    return weft_set_output(node, 0, &node->outputs[0]->shape);
}

static weft_status infer_grad_weights(weft_node *node) {
    weft_shape w, y;
    WEFT_TRY(
        derive_shapes(node, weft_input_shape(node, 0), node->inputs[1]->shape.dims[1], &w, &y));
    WEFT_TRY(weft_expect_shape(node, 1, 2, y));
    WEFT_TRY(weft_set_output(node, 0, &w));
    return weft_set_output(node, 1, &WEFT_SHAPE(w.dims[0]));
}

static void conv_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                          weft_value **dx) {
    weft_value *x = node->inputs[0], *w = node->inputs[1];
    const weft_node *weights =
        weft_emit_backward(b, &weft_op_conv_grad_weights, node, NULL, WEFT_VALUES(x, dy[0]));
    for (int i = 1; i < node->input_count; i++)
        dx[i] = weights->outputs[i - 1];
    dx[0] = weft_emit_backward(b, &weft_op_conv_grad_input, node, &x->shape, WEFT_VALUES(dy[0], w))
                ->outputs[0];
}

static void conv_transpose_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                                    weft_value **dx) {
    dx[1] = weft_apply(b, &weft_op_conv_grad_weights, node->attributes, NULL,
                       WEFT_VALUES(dy[0], node->inputs[0]));
    dx[0] = weft_conv(b, dy[0], node->inputs[1], NULL, node->attributes);
}

static int64_t groups_of(const weft_node *node) {
    return ((const weft_conv_attributes *)node->attributes)->groups;
}

/* One group splits by filter or by channel. With a group for each channel, those go together. */
static void place_conv(const weft_node *node, weft_placing *placing) {
    int read = node->op == &weft_op_conv,
        written = !read; /* the weights' axes for x's and y's channels */
    weft_place_option(placing, WEFT_AXES(0, WEFT_WHOLE, WEFT_WHOLE), WEFT_AXES(0));
    if (groups_of(node) == 1) {
        weft_place_option(placing, WEFT_AXES(WEFT_WHOLE, written, 0), WEFT_AXES(1));
        weft_place_option(placing, WEFT_AXES(1, read, WEFT_TERM), WEFT_AXES(WEFT_TERM));
    } else if (groups_of(node) == node->inputs[0]->shape.dims[1]) {
        weft_place_option(placing, WEFT_AXES(1, 0, 0), WEFT_AXES(1));
    }
}

static void place_grad_weights(const weft_node *node, weft_placing *placing) {
    weft_place_option(placing, WEFT_AXES(0, 0), WEFT_AXES(WEFT_TERM, WEFT_TERM));
    if (groups_of(node) == 1) {
        weft_place_option(placing, WEFT_AXES(WEFT_WHOLE, 1), WEFT_AXES(0, 0));
        weft_place_option(placing, WEFT_AXES(1, WEFT_WHOLE), WEFT_AXES(1, WEFT_WHOLE));
    } else if (groups_of(node) == node->inputs[0]->shape.dims[1]) {
        weft_place_option(placing, WEFT_AXES(1, 1), WEFT_AXES(0, 0));
    }
}

static void localize_conv(const weft_node *node, const weft_position *position, void *attributes) {
    const weft_value *x = node->inputs[0];
    int64_t channels = weft_local_shape(&x->shape, x->placements, position).dims[1];
    if (groups_of(node) > 1 && channels != x->shape.dims[1])
        ((weft_conv_attributes *)attributes)->groups = channels ? channels : 1;
}

/* All three multiply and add each element of y with one filter. */
static double cost_of(const weft_value *y, const weft_value *w) {
    return 2 * (double)weft_shape_count(&y->shape) *
           (double)weft_shape_span(&w->shape, 1, w->shape.rank);
}

static double conv_cost(const weft_node *node) {
    return cost_of(node->outputs[0], node->inputs[1]);
}

static double grad_input_cost(const weft_node *node) {
    return cost_of(node->inputs[0], node->inputs[1]);
}

static double grad_weights_cost(const weft_node *node) {
    return cost_of(node->inputs[1], node->outputs[0]);
}

const weft_op_def weft_op_conv = {
    .name = "conv",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_conv_attributes),
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 1,
    .factors = 2,
    .positional = true,
    .infer = infer_conv,
    .gradient = conv_gradient,
    .place = place_conv,
    .cost = conv_cost,
    .localize = localize_conv,
};

const weft_op_def weft_op_conv_grad_input = {
    .name = "conv_grad_input",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_conv_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .factors = 2,
    .positional = true,
    .infer = infer_grad_input,
    .gradient = conv_transpose_gradient,
    .place = place_conv,
    .cost = grad_input_cost,
    .localize = localize_conv,
};

const weft_op_def weft_op_conv_grad_weights = {
    .name = "conv_grad_weights",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_conv_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 2,
    .factors = 2,
    .infer = infer_grad_weights,
    .place = place_grad_weights,
    .cost = grad_weights_cost,
    .localize = localize_conv,
};

weft_value *weft_conv(weft_builder *b, weft_value *x, weft_value *w, weft_value *bias,
                      const weft_conv_attributes *attributes) {
    return weft_apply(b, &weft_op_conv, attributes, NULL, WEFT_VALUES(x, w, bias));
}

weft_value *weft_conv_transpose(weft_builder *b, weft_value *x, weft_value *w, weft_shape shape,
                                const weft_conv_attributes *attributes) {
    return weft_apply(b, &weft_op_conv_grad_input, attributes, &shape, WEFT_VALUES(x, w));
}
