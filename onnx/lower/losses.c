/* The loss operators. Their scores are [N, C, ...], and their labels [N, ...]. */
#include "onnx/lower/formulas.h"

/* Moves the labels for which `wrong` holds so far below zero that the next node stops at them. */
static weft_value *out_of_range(weft_builder *b, weft_value *wrong, weft_value *labels,
                                int64_t distance) {
    return weft_select(b, wrong, weft_onnx_plus(b, labels, -(double)distance), labels);
}

/* -scores[n, labels[n]]. A negative label must not count from the end. */
static weft_value *negated_scores(weft_builder *b, weft_value *scores, weft_value *labels,
                                  weft_value *ignored) {
    weft_value *zero = weft_scalar_like(b, labels, 0), *ids = weft_select(b, ignored, zero, labels);
    ids = out_of_range(b, weft_binary(b, WEFT_LESS, ids, zero), ids, scores->shape.dims[1]);
    weft_value *chosen = weft_gather_elements(b, scores, weft_onnx_add_axis(b, ids, 1), 1);
    return weft_select(b, ignored, weft_scalar_like(b, scores, 0),
                       weft_unary(b, WEFT_NEG, weft_reshape(b, chosen, labels->shape)));
}

/* The primitive ignores one fixed label, which here may be a mistake like any other. */
static weft_value *cross_entropies(weft_builder *b, weft_value *scores, weft_value *labels,
                                   weft_value *ignored) {
    weft_value *ids = out_of_range(b, weft_onnx_equals(b, labels, WEFT_IGNORED_LABEL), labels, 1);
    ids = weft_select(b, ignored, weft_scalar_like(b, ids, WEFT_IGNORED_LABEL), ids);
    weft_value *rows = weft_move_axis(b, scores, 1, -1);
    rows = weft_reshape(b, rows, weft_shape_flat_kd(&rows->shape, 2));
    ids = weft_reshape(b, ids, weft_shape_flat_1d(&ids->shape));
    return weft_reshape(b, weft_cross_entropy(b, rows, ids), labels->shape);
}

static weft_value *ignored_labels(weft_builder *b, weft_onnx_call *node, weft_value *labels) {
    const weft_onnx_attribute *label =
        weft_onnx_attribute_of(b, node, "ignore_index", WEFT_ONNX_INT);
    if (!label)
        return weft_broadcast(b, weft_scalar(b, WEFT_BOOL, 0), labels->shape);
    return weft_binary(b, WEFT_EQUAL, labels,
                       weft_constant(b, WEFT_I64, label->shape, label->data));
}

/* Label smoothing mixes each loss with the mean of the losses that each class would have as the
 * label, which are weighted as the label's is. */
static weft_value *smoothed(weft_builder *b, const weft_onnx_call *node, weft_value *losses,
                            weft_value *ignored) {
    double smoothing = node->source->traced.label_smoothing;
    weft_value *scores = node->inputs[0], *class_weights = node->inputs[2];
    weft_value *logs = weft_softmax(b, scores, 1, true);
    if (class_weights)
        logs = weft_mul(b, logs, weft_onnx_per_channel(b, class_weights, logs));
    weft_value *mean = weft_reshape(b, weft_mean(b, logs, INT64_C(1) << 1), losses->shape);
    mean = weft_select(b, ignored, weft_scalar_like(b, mean, 0), mean);
    return weft_sub(b, weft_scale(b, losses, 1 - smoothing), weft_scale(b, mean, smoothing));
}

/* The mean divides by the counted labels' weights. If none counts it is 0, and not NaN. */
static weft_value *lower_loss(weft_builder *b, weft_onnx_call *node) {
    enum {
        MEAN,
        SUM,
        NONE
    };
    weft_value *scores = node->inputs[0], *labels = weft_as_ids(b, node->inputs[1]);
    weft_value *class_weights = node->inputs[2], *weights = weft_scalar_like(b, scores, 1);
    int reduction =
        weft_onnx_choice(b, node, "reduction", WEFT_ONNX_CHOICES("mean", "sum", "none"));
    if (!weft_onnx_expect_float(b, scores) ||
        !weft_onnx_expect_rank(b, scores, 2, WEFT_MAX_RANK, "[N, C, ...]"))
        return &b->poison;
    weft_shape samples = {scores->shape.rank - 1, {scores->shape.dims[0]}};
    for (int i = 1; i < samples.rank; i++)
        samples.dims[i] = scores->shape.dims[i + 1];
    weft_onnx_expect_shape(b, node->source->inputs[1], labels, samples);

    weft_value *ignored = ignored_labels(b, node, labels);
    weft_value *losses =
        (node->variant ? cross_entropies : negated_scores)(b, scores, labels, ignored);
    if (node->variant && node->output_count > 1)
        node->outputs[1] = weft_softmax(b, scores, 1, true);
    if (class_weights) {
        weft_onnx_expect_shape(b, "weights", class_weights, WEFT_SHAPE(scores->shape.dims[1]));
        weights = weft_gather(b, class_weights,
                              weft_select(b, ignored, weft_scalar_like(b, labels, 0), labels), 0);
        losses = weft_mul(b, losses, weights);
    }
    if (node->source->traced.label_smoothing > 0)
        losses = smoothed(b, node, losses, ignored);
    weft_value *sum = reduction == NONE ? losses : weft_reduce_all(b, WEFT_REDUCE_SUM, losses);
    if (reduction != MEAN)
        return sum;
    weights = weft_select(b, ignored, weft_scalar_like(b, scores, 0), weights);
    return weft_div(b, sum, weft_onnx_nonzero(b, weft_reduce_all(b, WEFT_REDUCE_SUM, weights)));
}

const weft_onnx_rule weft_onnx_loss_rules[] = {
    {"NegativeLogLikelihoodLoss", 12, 2, 3, lower_loss, false},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, lower_loss, true},
    {0},
};
