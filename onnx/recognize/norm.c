/* RMSNorm is x / sqrt(mean(x^2) + epsilon) over the last axes, and LayerNorm is that of
 * x - mean(x). Each is first recognised bare, and then takes in its scale and its bias. */
#include "onnx/recognize/patterns.h"

/* The x of y = mean(x), and the axes of that. */
static weft_value *match_mean(const weft_value *y, int64_t *axes) {
    double count;
    const weft_node *sum = weft_match(weft_match_with_number(y, WEFT_DIV, &count), &weft_op_reduce);
    if (!sum)
        return NULL;
    const weft_reduce_attributes *attributes = sum->attributes;
    *axes = attributes->axes;
    bool is_mean = count * (double)weft_shape_count(&y->shape) ==
                   (double)weft_shape_count(&sum->inputs[0]->shape);
    return attributes->function == WEFT_REDUCE_SUM && is_mean ? sum->inputs[0] : NULL;
}

/* The x of y = x - mean(x) over these axes. */
static weft_value *match_centered(const weft_value *y, int64_t axes) {
    weft_pair difference = weft_match_binary(y, WEFT_SUB);
    int64_t found = 0;
    return match_mean(difference.right, &found) == difference.left && found == axes
               ? difference.left
               : NULL;
}

/* The r of y = 1 / sqrt(r). */
static weft_value *match_inverse_root(const weft_value *y) {
    weft_pair quotient = weft_match_binary(y, WEFT_DIV);
    return weft_match_unary(weft_match_number(quotient.left) == 1
                                ? quotient.right
                                : weft_match_unary(y, WEFT_RECIPROCAL),
                            WEFT_SQRT);
}

/* The fused form of y = x / sqrt(radicand). */
static weft_value *normalized(weft_builder *b, const weft_value *y, weft_value *x,
                              const weft_value *radicand) {
    double epsilon;
    int64_t axes = 0;
    weft_value *variance = weft_match_with_number(radicand, WEFT_ADD, &epsilon);
    weft_pair square = weft_match_binary(match_mean(variance, &axes), WEFT_MUL);
    if (!square.left || square.left != square.right || !axes || epsilon < 0 ||
        !weft_shape_equal(&square.left->shape, &y->shape) || weft_shape_count(&y->shape) == 0)
        return NULL;
    int first = __builtin_ctzll((uint64_t)axes);
    /* A norm that takes in axis 0 sums over the samples, which the primitive cannot share out. */
    if (first == 0 || axes != (INT64_C(1) << y->shape.rank) - (INT64_C(1) << first))
        return NULL;
    /* x - mean(x) may be written out twice. */
    weft_value *source = match_centered(x, axes);
    if (source && source == match_centered(square.left, axes))
        return weft_layer_norm(b, source, NULL, NULL, first, epsilon);
    return x == square.left ? weft_rms_norm(b, x, NULL, first, epsilon) : NULL;
}

weft_value *weft_recognize_norm(weft_builder *b, weft_value *y) {
    weft_pair quotient = weft_match_binary(y, WEFT_DIV), product = weft_match_binary(y, WEFT_MUL);
    if (quotient.left)
        return normalized(b, y, quotient.left, weft_match_unary(quotient.right, WEFT_SQRT));
    if (match_inverse_root(product.left))
        product = weft_swapped(product);
    return normalized(b, y, product.left, match_inverse_root(product.right));
}

enum {
    SCALE = 1,
    BIAS
};

/* Makes pair.right the scale or the bias of the norm pair.left, if that has none yet. */
static weft_value *with_weight(weft_builder *b, weft_value *y, weft_pair pair, int input) {
    weft_value *rows = weft_without_reshape(pair.left);
    const weft_node *norm = weft_match(rows, &weft_op_layer_norm);
    norm = norm ? norm : weft_match(rows, &weft_op_rms_norm);
    if (!norm || !weft_is_row_of(pair.right, y) ||
        !weft_shape_equal(&pair.left->shape, &y->shape) ||
        weft_shape_count(&pair.right->shape) != rows->shape.dims[1] ||
        weft_match_number(norm->inputs[BIAS]) != 0 ||
        (input == SCALE && weft_match_number(norm->inputs[SCALE]) != 1))
        return NULL;
    weft_value *inputs[] = {norm->inputs[0], norm->inputs[SCALE], norm->inputs[BIAS]};
    inputs[input] = weft_reshape(b, weft_without_reshape(pair.right), inputs[input]->shape);
    rows = weft_apply(b, norm->op, norm->attributes, NULL, inputs, WEFT_COUNT_OF(inputs));
    return weft_reshape(b, rows, y->shape);
}

weft_value *weft_recognize_norm_weight(weft_builder *b, weft_value *y) {
    weft_pair product = weft_match_binary(y, WEFT_MUL);
    weft_pair pair = product.left ? product : weft_match_binary(y, WEFT_ADD);
    int input = product.left ? SCALE : BIAS;
    weft_value *fused = with_weight(b, y, pair, input);
    return fused ? fused : with_weight(b, y, weft_swapped(pair), input);
}
