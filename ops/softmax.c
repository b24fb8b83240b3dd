/* Softmax and cross-entropy. */
#include "ops/softmax.h"

#include "ops/rules.h"

/* Forward and backward. */
static weft_status infer_softmax(weft_node *node) {
    const weft_softmax_attributes *a = node->attributes;
    WEFT_TRY(weft_expect_below(node, a->axis, node->inputs[0]->shape.rank));
    return weft_infer_like_inputs(node);
}

static void softmax_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                             weft_value **dx) {
    dx[0] = weft_emit_backward(b, &weft_op_softmax_grad, node, NULL,
                               WEFT_VALUES(dy[0], node->outputs[0]))
                ->outputs[0];
}

static void place_softmax(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++)
        if (i != ((const weft_softmax_attributes *)node->attributes)->axis)
            weft_place_all(placing, i);
}

const weft_op_def weft_op_softmax = {
    .name = "softmax",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_softmax_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_softmax,
    .gradient = softmax_gradient,
    .place = place_softmax,
};

const weft_op_def weft_op_softmax_grad = {
    .name = "softmax_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_softmax_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_softmax,
    .place = place_softmax,
};

weft_value *weft_softmax(weft_builder *b, weft_value *x, int64_t axis, bool logarithm) {
    weft_softmax_attributes attributes = {weft_axis(b, x, axis), logarithm};
    return weft_apply(b, &weft_op_softmax, &attributes, NULL, WEFT_VALUES(x));
}

/* Checks the logits, at input `at`, and the labels after them. */
static weft_status check_logits(const weft_node *node, int at) {
    const weft_shape *logits = weft_input_shape(node, at);
    WEFT_TRY(weft_expect_floats(node, at + 1));
    WEFT_TRY(weft_expect_rank(node, at, 2, 2));
    WEFT_TRY(weft_expect_dtype(node, at + 1, WEFT_I64));
    if (logits->dims[1] == 0)
        return weft_refuse("cross-entropy needs at least one class");
    return weft_expect_shape(node, at + 1, node->input_count, WEFT_SHAPE(logits->dims[0]));
}

static weft_status infer_cross_entropy(weft_node *node) {
    WEFT_TRY(check_logits(node, 0));
    WEFT_TRY(weft_set_output(node, 0, weft_input_shape(node, 1)));
    return weft_set_output(node, 1, weft_input_shape(node, 1));
}

static weft_status infer_cross_entropy_grad(weft_node *node) {
    WEFT_TRY(check_logits(node, 1));
    WEFT_TRY(weft_expect_shape(node, 0, 1, node->inputs[2]->shape));
    WEFT_TRY(weft_expect_dtype(node, 3, node->inputs[0]->dtype));
    return weft_set_output(node, 0, weft_input_shape(node, 1));
}

static void cross_entropy_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                                   weft_value **dx) {
    dx[0] =
        weft_emit_backward(b, &weft_op_cross_entropy_grad, node, NULL,
                           WEFT_VALUES(dy[0], node->inputs[0], node->inputs[1], node->outputs[1]))
            ->outputs[0];
}

static void place_cross_entropy(const weft_node *node, weft_placing *placing) {
    (void)node;
    weft_place_all(placing, 0);
}

const weft_op_def weft_op_cross_entropy = {
    .name = "cross_entropy",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_cross_entropy_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 2,
    .saved = 1,
    .checks = 1U << 1,
    .infer = infer_cross_entropy,
    .gradient = cross_entropy_gradient,
    .place = place_cross_entropy,
};

const weft_op_def weft_op_cross_entropy_grad = {
    .name = "cross_entropy_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_cross_entropy_attributes),
    .min_inputs = 4,
    .max_inputs = 4,
    .outputs = 1,
    .infer = infer_cross_entropy_grad,
    .place = place_cross_entropy,
};

weft_value *weft_cross_entropy(weft_builder *b, weft_value *logits, weft_value *labels) {
    return weft_smoothed_cross_entropy(b, logits, labels, 0);
}

weft_value *weft_smoothed_cross_entropy(weft_builder *b, weft_value *logits, weft_value *labels,
                                        double smoothing) {
    return weft_apply(b, &weft_op_cross_entropy, &(weft_cross_entropy_attributes){smoothing}, NULL,
                      WEFT_VALUES(logits, labels));
}
