/* Reductions, running ones too, and the search for extremes. */
#include <math.h>

#include "onnx/lower/formulas.h"

/* Each formula keeps the reduced axes, with size one. */

static weft_value *sum_of(weft_builder *b, weft_value *x, int64_t axes) {
    return weft_reduce(b, WEFT_REDUCE_SUM, x, axes);
}

static weft_value *squares_of(weft_builder *b, weft_value *x, int64_t axes) {
    return weft_reduce(b, WEFT_REDUCE_SQUARES, x, axes);
}

static weft_value *max_of(weft_builder *b, weft_value *x, int64_t axes) {
    return weft_reduce(b, WEFT_REDUCE_MAX, x, axes);
}

static weft_value *min_of(weft_builder *b, weft_value *x, int64_t axes) {
    return weft_reduce(b, WEFT_REDUCE_MIN, x, axes);
}

static weft_value *l1_of(weft_builder *b, weft_value *x, int64_t axes) {
    return sum_of(b, weft_unary(b, WEFT_ABS, x), axes);
}

static weft_value *l2_of(weft_builder *b, weft_value *x, int64_t axes) {
    return weft_onnx_root(b, squares_of(b, x, axes), 2);
}

static weft_value *log_sum_of(weft_builder *b, weft_value *x, int64_t axes) {
    return weft_unary(b, WEFT_LOG, sum_of(b, x, axes));
}

static weft_value *is_finite(weft_builder *b, weft_value *x) {
    return weft_binary(b, WEFT_LESS, weft_unary(b, WEFT_ABS, x), weft_scalar_like(b, x, INFINITY));
}

/* log(sum(exp(x - shift))) + shift, where the shift is the maximum if that is finite. */
static weft_value *log_sum_exp_of(weft_builder *b, weft_value *x, int64_t axes) {
    weft_value *peak = max_of(b, x, axes);
    weft_value *shift = weft_select(b, is_finite(b, peak), peak, weft_scalar_like(b, x, 0));
    weft_value *powers = weft_unary(b, WEFT_EXP, weft_sub(b, x, shift));
    return weft_add(b, log_sum_of(b, powers, axes), shift);
}

/* Multiplies the halves of each axis, padded with a 1 where need be, until one element is left. */
static weft_value *product_of(weft_builder *b, weft_value *x, int64_t axes) {
    for (int axis = 0; axis < x->shape.rank; axis++) {
        while ((axes >> axis & 1) && x->shape.dims[axis] != 1 && !weft_failed(b)) {
            int64_t size = x->shape.dims[axis], half = size ? (size + 1) / 2 : 1;
            x = weft_onnx_pad(b, x, axis, 0, 2 * half - size, weft_scalar_like(b, x, 1));
            weft_value *first = weft_slice(b, x, axis, 0, half, 1);
            x = weft_mul(b, first, weft_slice(b, x, axis, half, half, 1));
        }
    }
    return x;
}

enum {
    SUM,
    SQUARES,
    MEAN,
    MAX,
    MIN,
    PRODUCT,
    L1,
    L2, /* from here on, integers are reduced as float64 */
    LOG_SUM,
    LOG_SUM_EXP
};

static weft_value *(*const formulas[])(weft_builder *, weft_value *, int64_t) = {
    [SUM] = sum_of,         [SQUARES] = squares_of,         [MEAN] = weft_mean, [MAX] = max_of,
    [MIN] = min_of,         [PRODUCT] = product_of,         [L1] = l1_of,       [L2] = l2_of,
    [LOG_SUM] = log_sum_of, [LOG_SUM_EXP] = log_sum_exp_of,
};

static weft_value *keep_or_drop(weft_builder *b, weft_onnx_call *node, weft_value *y,
                                int64_t axes) {
    return weft_onnx_flag(b, node, "keepdims", true) ? y : weft_onnx_drop_axes(b, y, axes);
}

static weft_value *lower_reduce(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_onnx_list list = weft_onnx_moved_ints(b, node, "axes", 1, node->variant == SUM ? 13 : 18);
    bool all = !weft_onnx_flag(b, node, "noop_with_empty_axes", false) && !list.count;
    int64_t axes = all ? (INT64_C(1) << x->shape.rank) - 1 : weft_onnx_axes(b, list, x->shape.rank);
    bool widen = node->variant >= L2 && !weft_dtype_is_float(x->dtype);
    weft_value *y = formulas[node->variant](b, widen ? weft_cast(b, x, WEFT_F64) : x, axes);
    return keep_or_drop(b, node, weft_cast(b, y, x->dtype), axes);
}

static weft_value *lower_arg_reduce(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 0));
    bool last = weft_onnx_flag(b, node, "select_last_index", false);
    weft_value *places = weft_arg_reduce(b, (weft_reduce_function)node->variant, x, axis, last);
    return keep_or_drop(b, node, places, INT64_C(1) << axis);
}

/* One at the first maximum. Before opset 13 it spans all axes from `axis` on. */
static weft_value *lower_hardmax(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *lines = x;
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", node->opset < 13 ? 1 : -1));
    if (node->opset < 13) {
        lines = weft_reshape(b, x, weft_shape_flat_2d(&x->shape, axis));
        axis = 1;
    }
    weft_value *peak = weft_arg_reduce(b, WEFT_REDUCE_MAX, lines, axis, false);
    weft_value *hot = weft_binary(b, WEFT_EQUAL, peak, weft_onnx_indices(b, &lines->shape, axis));
    return weft_reshape(b, weft_cast(b, hot, x->dtype), x->shape);
}

static weft_value *lower_top_k(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int64_t axis = weft_onnx_int(b, node, "axis", -1);
    int64_t k =
        node->inputs[1] ? weft_onnx_known_int(b, node, 1, 0) : weft_onnx_required_int(b, node, "k");
    weft_onnx_flag(b, node, "sorted", true); /* they always are */
    weft_value *places = weft_arg_sort(b, x, axis, k, weft_onnx_flag(b, node, "largest", true));
    if (node->output_count > 1)
        node->outputs[1] = places;
    return weft_gather_elements(b, x, places, axis);
}

/* Moves x along an axis, towards its end unless `reverse`, and fills the gap with `fill`. */
static weft_value *shifted(weft_builder *b, weft_value *x, int axis, int64_t distance, bool reverse,
                           double fill) {
    weft_value *rest =
        weft_slice(b, x, axis, reverse ? distance : 0, x->shape.dims[axis] - distance, 1);
    return weft_onnx_pad(b, rest, axis, reverse ? 0 : distance, reverse ? distance : 0,
                         weft_scalar_like(b, x, fill));
}

/* Products double their reach in each round, so that a zero needs no care in the gradient. */
static weft_value *lower_running(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_known_int(b, node, 1, 0));
    int64_t size = x->shape.dims[axis];
    bool reverse = weft_onnx_flag(b, node, "reverse", false);
    if (weft_onnx_flag(b, node, "exclusive", false) && size > 0)
        x = shifted(b, x, axis, 1, reverse, node->variant == PRODUCT);
    if (node->variant == SUM)
        return weft_prefix_sum(b, x, axis, reverse);
    for (int64_t reach = 1; reach < size; reach *= 2)
        x = weft_mul(b, x, shifted(b, x, axis, reach, reverse, 1));
    return x;
}

/* log(exp(x) + exp(y)) = max + softplus(min - max), and the maximum alone if that is not finite. */
static weft_value *log_add_exp(weft_builder *b, weft_value *x, weft_value *y) {
    weft_value *peak = weft_binary(b, WEFT_MAX, x, y);
    weft_value *gap = weft_sub(b, weft_binary(b, WEFT_MIN, x, y), peak);
    gap = weft_select(b, is_finite(b, peak), gap, weft_scalar_like(b, x, -INFINITY));
    return weft_add(b, peak, weft_unary(b, WEFT_SOFTPLUS, gap));
}

/* In rounds that double the reach, since no one shift keeps all the prefixes' exponentials in
 * range.
 */
static weft_value *lower_log_cum_sum_exp(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 0));
    weft_onnx_expect_float(b, x);
    for (int64_t reach = 1; reach < x->shape.dims[axis] && !weft_failed(b); reach *= 2)
        x = log_add_exp(b, x, shifted(b, x, axis, reach, false, -INFINITY));
    return x;
}

const weft_onnx_rule weft_onnx_reduction_rules[] = {
    {"ArgMax", 1, 1, 1, lower_arg_reduce, WEFT_REDUCE_MAX},
    {"ArgMin", 1, 1, 1, lower_arg_reduce, WEFT_REDUCE_MIN},
    {"CumProd", 26, 2, 2, lower_running, PRODUCT},
    {"CumSum", 11, 2, 2, lower_running, SUM},
    {"Hardmax", 1, 1, 1, lower_hardmax, 0},
    {"LogCumSumExp", 29, 1, 1, lower_log_cum_sum_exp, 0},
    {"ReduceL1", 1, 1, 2, lower_reduce, L1},
    {"ReduceL2", 1, 1, 2, lower_reduce, L2},
    {"ReduceLogSum", 1, 1, 2, lower_reduce, LOG_SUM},
    {"ReduceLogSumExp", 1, 1, 2, lower_reduce, LOG_SUM_EXP},
    {"ReduceMax", 1, 1, 2, lower_reduce, MAX},
    {"ReduceMean", 1, 1, 2, lower_reduce, MEAN},
    {"ReduceMin", 1, 1, 2, lower_reduce, MIN},
    {"ReduceProd", 1, 1, 2, lower_reduce, PRODUCT},
    {"ReduceSum", 1, 1, 2, lower_reduce, SUM},
    {"ReduceSumSquare", 1, 1, 2, lower_reduce, SQUARES},
    {"TopK", 1, 1, 1, lower_top_k, 0},
    {"TopK", 10, 2, 2, lower_top_k, 0},
    {0},
};
