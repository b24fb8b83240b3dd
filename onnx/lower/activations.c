/* Functions of one tensor, element by element, and the gated units that are made of them. */
#include <math.h>

#include "onnx/lower/formulas.h"

static weft_value *lower_unary(weft_builder *b, weft_onnx_call *node) {
    return weft_unary(b, (weft_unary_function)node->variant, node->inputs[0]);
}

static weft_value *lower_relu(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    return weft_dtype_is_float(x->dtype) ? weft_unary_with(b, WEFT_RELU, x, 0, 0)
                                         : weft_binary(b, WEFT_MAX, x, weft_scalar_like(b, x, 0));
}

static weft_value *lower_leaky_relu(weft_builder *b, weft_onnx_call *node) {
    double alpha = weft_onnx_float(b, node, "alpha", 0.01F);
    return weft_unary_with(b, WEFT_RELU, node->inputs[0], alpha, 0);
}

static weft_value *exceeds(weft_builder *b, weft_value *x, double bound) {
    return weft_binary(b, WEFT_LESS, weft_scalar_like(b, x, bound), x);
}

/* PRelu(x, slope) = x > 0 ? x : slope x */
static weft_value *lower_prelu(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    return weft_select(b, exceeds(b, x, 0), x, weft_mul(b, x, node->inputs[1]));
}

/* ThresholdedRelu(x) = x > alpha ? x : 0 */
static weft_value *lower_thresholded_relu(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    double alpha = weft_onnx_float(b, node, "alpha", 1);
    return weft_select(b, exceeds(b, x, alpha), x, weft_scalar_like(b, x, 0));
}

/* Elu and Swish */
static weft_value *lower_with_alpha(weft_builder *b, weft_onnx_call *node) {
    double alpha = weft_onnx_float(b, node, "alpha", 1);
    return weft_unary_with(b, (weft_unary_function)node->variant, node->inputs[0], alpha, 0);
}

/* Selu(x) = gamma Elu(x) */
static weft_value *lower_selu(weft_builder *b, weft_onnx_call *node) {
    double alpha = weft_onnx_float(b, node, "alpha", 1.6732632423543772F);
    double gamma = weft_onnx_float(b, node, "gamma", 1.0507009873554805F);
    return weft_scale(b, weft_unary_with(b, WEFT_ELU, node->inputs[0], alpha, 0), gamma);
}

/* Celu(x) = alpha Elu(x / alpha) */
static weft_value *lower_celu(weft_builder *b, weft_onnx_call *node) {
    double alpha = weft_onnx_float(b, node, "alpha", 1);
    if (!(alpha > 0))
        return weft_reject(b, "attribute \"alpha\" is %g, but must be positive", alpha);
    weft_value *x = weft_scale(b, node->inputs[0], 1 / alpha);
    return weft_scale(b, weft_unary_with(b, WEFT_ELU, x, 1, 0), alpha);
}

static weft_value *lower_hard_sigmoid(weft_builder *b, weft_onnx_call *node) {
    double alpha = weft_onnx_float(b, node, "alpha", 0.2F);
    double beta = weft_onnx_float(b, node, "beta", 0.5);
    return weft_unary_with(b, WEFT_HARD_SIGMOID, node->inputs[0], alpha, beta);
}

static weft_value *lower_hard_swish(weft_builder *b, weft_onnx_call *node) {
    return weft_unary_with(b, WEFT_HARD_SWISH, node->inputs[0], 1.0 / 6, 0.5);
}

static weft_value *lower_gelu(weft_builder *b, weft_onnx_call *node) {
    bool by_tanh = weft_onnx_choice(b, node, "approximate", WEFT_ONNX_CHOICES("none", "tanh"));
    return weft_unary(b, by_tanh ? WEFT_GELU_TANH : WEFT_GELU, node->inputs[0]);
}

static weft_value *times_value(weft_builder *b, const weft_onnx_call *node, weft_value *gate) {
    weft_onnx_expect_shape(b, node->source->inputs[1], node->inputs[1], gate->shape);
    return weft_mul(b, gate, node->inputs[1]);
}

/* GeGLU(x, value) = Gelu(x) value */
static weft_value *lower_geglu(weft_builder *b, weft_onnx_call *node) {
    return times_value(b, node, lower_gelu(b, node));
}

/* SwiGLU(x, value) = Swish(x) value */
static weft_value *lower_swiglu(weft_builder *b, weft_onnx_call *node) {
    return times_value(b, node, lower_with_alpha(b, node));
}

/* Softsign(x) = x / (1 + |x|) */
static weft_value *lower_softsign(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    return weft_div(b, x, weft_add(b, weft_scalar_like(b, x, 1), weft_unary(b, WEFT_ABS, x)));
}

/* Tan(x) = sin(x) / cos(x) */
static weft_value *lower_tan(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    return weft_div(b, weft_unary(b, WEFT_SIN, x), weft_unary(b, WEFT_COS, x));
}

static bool is_absent_or_known(const weft_value *value) {
    return !value || value->role == WEFT_CONSTANT;
}

/* Clip(x, low, high) = min(max(x, low), high) */
static weft_value *lower_clip(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *low = node->inputs[1], *high = node->inputs[2];
    if (weft_dtype_is_float(x->dtype) && is_absent_or_known(low) && is_absent_or_known(high)) {
        double alpha = weft_onnx_moved_number(b, node, "min", 1, 11, -INFINITY);
        double beta = weft_onnx_moved_number(b, node, "max", 2, 11, INFINITY);
        return weft_unary_with(b, WEFT_CLIP, x, alpha, beta);
    }
    /* Not by max and min, which would halve the gradient at a bound. */
    x = low ? weft_select(b, weft_binary(b, WEFT_LESS, x, low), low, x) : x;
    return high ? weft_select(b, weft_binary(b, WEFT_LESS, high, x), high, x) : x;
}

/* IsNaN(x) = not x == x */
static weft_value *lower_is_nan(weft_builder *b, weft_onnx_call *node) {
    return weft_not(b, weft_binary(b, WEFT_EQUAL, node->inputs[0], node->inputs[0]));
}

static weft_value *lower_is_inf(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    /* Nothing equals NaN. */
    double high = weft_onnx_flag(b, node, "detect_positive", true) ? INFINITY : NAN;
    double low = weft_onnx_flag(b, node, "detect_negative", true) ? -INFINITY : NAN;
    weft_onnx_expect_float(b, x);
    weft_value *is_high = weft_onnx_equals(b, x, high);
    return weft_binary(b, WEFT_MAX, is_high, weft_onnx_equals(b, x, low));
}

/* Shrink(x) = |x| > lambda ? x - bias sign(x) : 0 */
static weft_value *lower_shrink(weft_builder *b, weft_onnx_call *node) {
    weft_dtype dtype = node->inputs[0]->dtype;
    weft_value *x = weft_cast(b, node->inputs[0], weft_dtype_is_float(dtype) ? dtype : WEFT_F64);
    weft_value *bias =
        weft_scale(b, weft_unary(b, WEFT_SIGN, x), weft_onnx_float(b, node, "bias", 0));
    weft_value *large =
        exceeds(b, weft_unary(b, WEFT_ABS, x), weft_onnx_float(b, node, "lambd", 0.5));
    return weft_cast(b, weft_select(b, large, weft_sub(b, x, bias), weft_scalar_like(b, x, 0)),
                     dtype);
}

const weft_onnx_rule weft_onnx_activation_rules[] = {
    {"Abs", 6, 1, 1, lower_unary, WEFT_ABS},
    {"Acos", 7, 1, 1, lower_unary, WEFT_ACOS},
    {"Acosh", 9, 1, 1, lower_unary, WEFT_ACOSH},
    {"Asin", 7, 1, 1, lower_unary, WEFT_ASIN},
    {"Asinh", 9, 1, 1, lower_unary, WEFT_ASINH},
    {"Atan", 7, 1, 1, lower_unary, WEFT_ATAN},
    {"Atanh", 9, 1, 1, lower_unary, WEFT_ATANH},
    {"Ceil", 6, 1, 1, lower_unary, WEFT_CEIL},
    {"Celu", 12, 1, 1, lower_celu, 0},
    {"Clip", 6, 1, 3, lower_clip, 0},
    {"Cos", 7, 1, 1, lower_unary, WEFT_COS},
    {"Cosh", 9, 1, 1, lower_unary, WEFT_COSH},
    {"Elu", 6, 1, 1, lower_with_alpha, WEFT_ELU},
    {"Erf", 9, 1, 1, lower_unary, WEFT_ERF},
    {"Exp", 6, 1, 1, lower_unary, WEFT_EXP},
    {"Expm1", 29, 1, 1, lower_unary, WEFT_EXPM1},
    {"Floor", 6, 1, 1, lower_unary, WEFT_FLOOR},
    {"GeGLU", 29, 2, 2, lower_geglu, 0},
    {"Gelu", 20, 1, 1, lower_gelu, 0},
    {"HardSigmoid", 6, 1, 1, lower_hard_sigmoid, 0},
    {"HardSwish", 14, 1, 1, lower_hard_swish, 0},
    {"IsInf", 10, 1, 1, lower_is_inf, 0},
    {"IsNaN", 9, 1, 1, lower_is_nan, 0},
    {"LeakyRelu", 6, 1, 1, lower_leaky_relu, 0},
    {"Log", 6, 1, 1, lower_unary, WEFT_LOG},
    {"Log1p", 29, 1, 1, lower_unary, WEFT_LOG1P},
    {"Mish", 18, 1, 1, lower_unary, WEFT_MISH},
    {"Neg", 6, 1, 1, lower_unary, WEFT_NEG},
    {"PRelu", 7, 2, 2, lower_prelu, 0},
    {"Reciprocal", 6, 1, 1, lower_unary, WEFT_RECIPROCAL},
    {"Relu", 6, 1, 1, lower_relu, 0},
    {"Round", 11, 1, 1, lower_unary, WEFT_ROUND},
    {"Selu", 6, 1, 1, lower_selu, 0},
    {"Shrink", 9, 1, 1, lower_shrink, 0},
    {"Sigmoid", 6, 1, 1, lower_unary, WEFT_SIGMOID},
    {"Sign", 9, 1, 1, lower_unary, WEFT_SIGN},
    {"Sin", 7, 1, 1, lower_unary, WEFT_SIN},
    {"Sinh", 9, 1, 1, lower_unary, WEFT_SINH},
    {"Softplus", 1, 1, 1, lower_unary, WEFT_SOFTPLUS},
    {"Softsign", 1, 1, 1, lower_softsign, 0},
    {"Sqrt", 6, 1, 1, lower_unary, WEFT_SQRT},
    {"SwiGLU", 28, 2, 2, lower_swiglu, WEFT_SWISH},
    {"Swish", 24, 1, 1, lower_with_alpha, WEFT_SWISH},
    {"Tan", 7, 1, 1, lower_tan, 0},
    {"Tanh", 6, 1, 1, lower_unary, WEFT_TANH},
    {"ThresholdedRelu", 10, 1, 1, lower_thresholded_relu, 0},
    {0},
};
