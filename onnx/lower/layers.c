/* Matrix products and determinants, softmax and dropout. */
#include "onnx/lower/formulas.h"

/* kept ? x / (1 - ratio) : 0 */
static weft_value *drop(weft_builder *b, const weft_onnx_call *node, weft_value *x, double ratio,
                        weft_value **kept) {
    weft_value *draws = weft_random(b, node->import->random_key, node->stream, x->shape);
    *kept = weft_binary(b, WEFT_LESS_EQUAL, weft_scalar_like(b, draws, ratio), draws);
    return weft_select(b, *kept, weft_scale(b, x, 1 / (1 - ratio)), weft_scalar_like(b, x, 0));
}

static weft_value *lower_matmul(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *kept;
    if (node->import->training && node->source->traced.dropout > 0)
        x = drop(b, node, x, node->source->traced.dropout, &kept);
    return weft_onnx_matmul(b, x, node->inputs[1]);
}

/* A matrix, or if `any_rank` also a vector or a stack of matrices. */
static weft_value *factor(weft_builder *b, weft_onnx_call *node, int input, const char *transpose,
                          bool any_rank) {
    weft_value *x = node->inputs[input];
    if (x->shape.rank != 2 && !any_rank)
        return weft_reject(b, "\"%s\" has shape %s, but must be a matrix",
                           node->source->inputs[input], WEFT_SHAPE_TEXT(&x->shape));
    bool swapped = weft_onnx_flag(b, node, transpose, false) && x->shape.rank > 1;
    return swapped ? weft_move_axis(b, x, -2, -1) : x;
}

/* Gemm(x, w, c) = alpha x w + beta c */
static weft_value *lower_gemm(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = factor(b, node, 0, "transA", node->opset >= 29);
    weft_value *w = factor(b, node, 1, "transB", false);
    double alpha = weft_onnx_float(b, node, "alpha", 1), beta = weft_onnx_float(b, node, "beta", 1);
    weft_value *c = node->inputs[2] && beta != 0 ? weft_scale(b, node->inputs[2], beta) : NULL;
    bool is_float = weft_dtype_is_float(x->dtype);
    if (!is_float && (alpha != 1 || (c && beta != 1)))
        return weft_reject(b, "cannot scale integers by %g and %g", alpha, beta);
    if (c && is_float && alpha == 1 && weft_shape_equal(&c->shape, &WEFT_SHAPE(w->shape.dims[1])))
        return weft_matmul(b, x, w, c);
    weft_value *y = weft_scale(b, weft_onnx_matmul(b, x, w), alpha);
    return c ? weft_add(b, y, c) : y;
}

/* y[m, i] = x[m] w[ids[m, i]] + bias[ids[m, i]]. A plan cannot know how many rows choose a group,
 * so each row is multiplied by every group's matrix, and the products are then picked. */
static weft_value *lower_grouped_matmul(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *w = node->inputs[1], *ids = node->inputs[2];
    weft_value *bias = node->inputs[3];
    if (!weft_onnx_expect_rank(b, x, 2, 2, "[rows, K]") ||
        !weft_onnx_expect_rank(b, w, 3, 3, "a stack of matrices") ||
        !weft_onnx_expect_shape(b, "group_indices", ids,
                                WEFT_SHAPE(x->shape.dims[0], ids->shape.dims[1])))
        return &b->poison;
    w = weft_onnx_int(b, node, "transB", 0) ? weft_move_axis(b, w, 1, 2) : w;
    weft_value *products = weft_onnx_matmul(b, x, w); /* [groups, rows, N] */
    weft_value *picks = weft_onnx_add_axis(b, weft_move_axis(b, ids, 0, 1), 2);
    weft_value *y = weft_move_axis(b, weft_gather_elements(b, products, picks, 0), 0, 1);
    if (!bias)
        return y;
    weft_onnx_expect_shape(b, "bias", bias, WEFT_SHAPE(w->shape.dims[0], w->shape.dims[2]));
    return weft_add(b, y, weft_gather(b, bias, ids, 0));
}

/* Each round of elimination is a few nodes. */
#define MAX_DETERMINANT_SIDE 256

/* Gaussian elimination: a round swaps the largest element of the first column to the top, and
 * leaves a matrix that is smaller by one. */
static weft_value *lower_det(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_shape shape = x->shape;
    int rows = weft_axis(b, x, -2);
    int64_t side = shape.dims[rows];
    if (!weft_onnx_expect_float(b, x) || side != shape.dims[rows + 1] ||
        side > MAX_DETERMINANT_SIDE)
        return weft_reject(b, "takes square matrices of up to %d rows, not %s",
                           MAX_DETERMINANT_SIDE, WEFT_SHAPE_TEXT(&shape));
    shape.dims[rows] = shape.dims[rows + 1] = 1;
    weft_value *y = weft_broadcast(b, weft_scalar_like(b, x, 1), shape);
    for (int64_t left = side - 1; left >= 0; left--) {
        weft_value *sizes = weft_unary(b, WEFT_ABS, weft_slice(b, x, -1, 0, 1, 1));
        weft_value *best = weft_arg_reduce(b, WEFT_REDUCE_MAX, sizes, rows, false);
        weft_value *top = weft_gather_elements(b, x, best, rows);
        weft_value *pivot = weft_slice(b, top, -1, 0, 1, 1),
                   *opposite = weft_unary(b, WEFT_NEG, pivot);
        y = weft_mul(b, y, weft_select(b, weft_onnx_equals(b, best, 0), pivot, opposite));
        if (left == 0)
            break;
        x = weft_scatter_elements(b, WEFT_REPLACE, x, best, weft_slice(b, x, rows, 0, 1, 1), rows);
        x = weft_slice(b, x, rows, 1, left, 1);
        weft_value *ratios =
            weft_div(b, weft_slice(b, x, -1, 0, 1, 1), weft_onnx_nonzero(b, pivot));
        x = weft_slice(b, weft_sub(b, x, weft_mul(b, ratios, top)), -1, 1, left, 1);
    }
    return weft_onnx_drop_axes(b, y, INT64_C(3) << rows);
}

static weft_value *lower_softmax(weft_builder *b, weft_onnx_call *node) {
    return weft_softmax(b, node->inputs[0], weft_onnx_int(b, node, "axis", -1), node->variant);
}

/* Before opset 13 a softmax spans all axes from `axis` on. */
static weft_value *lower_flat_softmax(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 1));
    if (axis == x->shape.rank - 1) /* which attention is recognised by */
        return weft_softmax(b, x, axis, node->variant);
    weft_value *rows = weft_reshape(b, x, weft_shape_flat_2d(&x->shape, axis));
    return weft_reshape(b, weft_softmax(b, rows, 1, node->variant), x->shape);
}

/* Before opset 12 a Dropout does not say whether it is on. In the evaluation graph of weft's
 * record, one that is on stays so. */
static weft_value *lower_dropout(weft_builder *b, weft_onnx_call *node) {
    const weft_onnx_import *import = node->import;
    weft_value *x = node->inputs[0], *kept = weft_scalar(b, WEFT_BOOL, 1);
    weft_onnx_int(b, node, "seed", 0); /* the run's own seed decides */
    bool may_be_on = import->training || node->source->graph == WEFT_ONNX_EVALUATION_GRAPH;
    bool on = may_be_on && (node->opset < 12 || node->source->traced.training_mode ||
                            weft_onnx_known_number(b, node, 2, 0) != 0);
    double ratio =
        on || node->opset < 12 ? weft_onnx_moved_number(b, node, "ratio", 1, 12, 0.5) : 0;
    if (!(ratio >= 0 && ratio < 1))
        return weft_reject(b, "the ratio is %g, but must be at least 0 and less than 1", ratio);
    if (on && ratio > 0)
        x = drop(b, node, x, ratio, &kept);
    if (node->output_count > 1)
        node->outputs[1] =
            weft_broadcast(b, node->opset < 10 ? weft_cast(b, kept, x->dtype) : kept, x->shape);
    return x;
}

const weft_onnx_rule weft_onnx_layer_rules[] = {
    {"Det", 11, 1, 1, lower_det, 0},
    {"Dropout", 7, 1, 3, lower_dropout, 0},
    {"Gemm", 7, 2, 3, lower_gemm, 0},
    {"GroupedMatMul", 29, 3, 4, lower_grouped_matmul, 0},
    {"LogSoftmax", 1, 1, 1, lower_flat_softmax, true},
    {"LogSoftmax", 13, 1, 1, lower_softmax, true},
    {"MatMul", 1, 2, 2, lower_matmul, 0},
    {"Softmax", 1, 1, 1, lower_flat_softmax, false},
    {"Softmax", 13, 1, 1, lower_softmax, false},
    {0},
};
