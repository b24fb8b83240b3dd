/* Reductions. */
#include <math.h>

#include "ops/onnx/rule.h"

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

/* The root is kept away from 0, so that the gradient there is 0, as in PyTorch, and not NaN. */
static weft_value *l2_of(weft_builder *b, weft_value *x, int64_t axes) {
    weft_value *squares = squares_of(b, x, axes), *zero = weft_scalar_like(b, x, 0);
    weft_value *is_zero = weft_binary(b, WEFT_EQUAL, squares, zero);
    weft_value *positive = weft_select(b, is_zero, weft_scalar_like(b, x, 1), squares);
    return weft_select(b, is_zero, zero, weft_unary(b, WEFT_SQRT, positive));
}

static weft_value *log_sum_of(weft_builder *b, weft_value *x, int64_t axes) {
    return weft_unary(b, WEFT_LOG, sum_of(b, x, axes));
}

/* log(sum(exp(x - shift))) + shift, where the shift is the maximum if that is finite. */
static weft_value *log_sum_exp_of(weft_builder *b, weft_value *x, int64_t axes) {
    weft_value *peak = max_of(b, x, axes);
    weft_value *finite =
        weft_binary(b, WEFT_LESS, weft_unary(b, WEFT_ABS, peak), weft_scalar_like(b, x, INFINITY));
    weft_value *shift = weft_select(b, finite, peak, weft_scalar_like(b, x, 0));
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
    L2,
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
    return keep_or_drop(b, node, formulas[node->variant](b, x, axes), axes);
}

static weft_value *lower_arg_reduce(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 0));
    bool last = weft_onnx_flag(b, node, "select_last_index", false);
    weft_value *places = weft_arg_reduce(b, (weft_reduce_function)node->variant, x, axis, last);
    return keep_or_drop(b, node, places, INT64_C(1) << axis);
}

const weft_onnx_rule weft_onnx_reduction_rules[] = {
    {"ArgMax", 1, 1, 1, lower_arg_reduce, WEFT_REDUCE_MAX},
    {"ArgMin", 1, 1, 1, lower_arg_reduce, WEFT_REDUCE_MIN},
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
    {0},
};
