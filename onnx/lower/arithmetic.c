/* Arithmetic, comparisons, logic and casts. */
#include "onnx/import/precision.h"
#include "onnx/lower/formulas.h"

/* Folds a binary function over all inputs, from the left. */
static weft_value *lower_binary(weft_builder *b, weft_onnx_call *node) {
    weft_value *y = node->inputs[0];
    for (int i = 1; i < node->input_count; i++)
        y = weft_binary(b, (weft_binary_function)node->variant, y, node->inputs[i]);
    return y;
}

/* x > y is y < x */
static weft_value *lower_swapped(weft_builder *b, weft_onnx_call *node) {
    return weft_binary(b, (weft_binary_function)node->variant, node->inputs[1], node->inputs[0]);
}

/* The N-ary sum works in place and in any layout, but does not broadcast. */
static weft_value *lower_sum(weft_builder *b, weft_onnx_call *node) {
    const weft_value *first = node->inputs[0];
    bool same_shapes = node->input_count > 1 && weft_dtype_is_float(first->dtype);
    for (int i = 1; i < node->input_count; i++)
        same_shapes &= weft_shape_equal(&node->inputs[i]->shape, &first->shape);
    return same_shapes ? weft_sum(b, node->inputs, node->input_count) : lower_binary(b, node);
}

static weft_value *lower_mean(weft_builder *b, weft_onnx_call *node) {
    weft_value *sum = lower_sum(b, node);
    return weft_div(b, sum, weft_scalar_like(b, sum, node->input_count));
}

static weft_value *lower_mod(weft_builder *b, weft_onnx_call *node) {
    weft_binary_function function = weft_onnx_flag(b, node, "fmod", false) ? WEFT_FMOD : WEFT_MOD;
    return weft_binary(b, function, node->inputs[0], node->inputs[1]);
}

/* The exponent may have another type than the base, whose type the result has. */
static weft_value *lower_pow(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *exponent = node->inputs[1];
    bool known = exponent->role == WEFT_CONSTANT && weft_shape_count(&exponent->shape) == 1 &&
                 exponent->shape.rank <= x->shape.rank;
    double power = known ? weft_onnx_known_number(b, node, 1, 0) : 0;
    if (power == 2 || power == 3)
        return weft_mul(b, power == 2 ? x : weft_mul(b, x, x), x);
    bool widen = !weft_dtype_is_float(x->dtype) && weft_dtype_is_float(exponent->dtype);
    weft_value *base = weft_cast(b, x, widen ? WEFT_F64 : x->dtype);
    return weft_cast(b, weft_binary(b, WEFT_POW, base, weft_cast(b, exponent, base->dtype)),
                     x->dtype);
}

static bool expect_bool(weft_builder *b, const weft_value *x) {
    if (x->dtype != WEFT_BOOL)
        weft_reject(b, "takes bool, not %s", weft_dtype_name(x->dtype));
    return x->dtype == WEFT_BOOL;
}

static weft_value *lower_not(weft_builder *b, weft_onnx_call *node) {
    return expect_bool(b, node->inputs[0]) ? weft_not(b, node->inputs[0]) : &b->poison;
}

static weft_value *lower_logic(weft_builder *b, weft_onnx_call *node) {
    return expect_bool(b, node->inputs[0]) ? lower_binary(b, node) : &b->poison;
}

/* Xor(x, y) = not x == y */
static weft_value *lower_xor(weft_builder *b, weft_onnx_call *node) {
    return weft_not(b, lower_logic(b, node));
}

/* x + y counts the bits that both have twice: Or takes them away once, and Xor twice. */
static weft_value *lower_bitwise(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *y = node->inputs[1];
    weft_value *both = weft_binary(b, WEFT_BIT_AND, x, y);
    return weft_sub(b, weft_add(b, x, y), weft_scale(b, both, (double)node->variant));
}

/* BitwiseNot(x) = -x - 1 */
static weft_value *complement(weft_builder *b, weft_value *x) {
    return weft_sub(b, weft_unary(b, WEFT_NEG, x), weft_scalar_like(b, x, 1));
}

static weft_value *lower_bitwise_not(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    if (weft_dtype_is_float(x->dtype))
        return weft_reject(b, "takes integers, not %s", weft_dtype_name(x->dtype));
    return complement(b, x);
}

static weft_value *complement_where(weft_builder *b, weft_value *condition, weft_value *x) {
    return weft_select(b, condition, complement(b, x), x);
}

/* Times or over 2^n, which is 0 if n is negative or shifts every bit out. A negative number is
 * shifted right as its complement, so that ones come in. */
static weft_value *lower_bit_shift(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *zero = weft_scalar_like(b, x, 0);
    if (weft_dtype_is_float(x->dtype) || (weft_dtype_is_signed(x->dtype) && node->opset < 28))
        return weft_reject(b, "takes unsigned integers, and from opset 28 signed ones, not %s",
                           weft_dtype_name(x->dtype));
    if (!weft_onnx_attribute_of(b, node, "direction", WEFT_ONNX_STRING))
        return weft_reject(b, "attribute \"direction\" is missing");
    weft_value *power = weft_binary(b, WEFT_POW, weft_scalar_like(b, x, 2), node->inputs[1]);
    if (weft_onnx_choice(b, node, "direction", WEFT_ONNX_CHOICES("RIGHT", "LEFT")))
        return weft_mul(b, x, power);
    weft_value *negative = weft_binary(b, WEFT_LESS, x, zero);
    weft_value *y = weft_div(b, complement_where(b, negative, x), weft_onnx_nonzero(b, power));
    return complement_where(b, negative, weft_select(b, weft_onnx_equals(b, power, 0), zero, y));
}

static weft_value *lower_where(weft_builder *b, weft_onnx_call *node) {
    return weft_select(b, node->inputs[0], node->inputs[1], node->inputs[2]);
}

static weft_value *cast_to(weft_builder *b, weft_onnx_call *node, weft_dtype dtype) {
    /* These two concern only 8-bit floats. */
    weft_onnx_flag(b, node, "saturate", true);
    weft_onnx_attribute_of(b, node, "round_mode", WEFT_ONNX_STRING);
    return weft_onnx_cast(b, node->inputs[0], dtype);
}

static weft_value *lower_cast(weft_builder *b, weft_onnx_call *node) {
    weft_dtype dtype;
    const char *unsupported = weft_onnx_dtype(weft_onnx_required_int(b, node, "to"), &dtype);
    return unsupported ? weft_reject(b, "casts to the unsupported type %s", unsupported)
                       : cast_to(b, node, dtype);
}

static weft_value *lower_cast_like(weft_builder *b, weft_onnx_call *node) {
    return cast_to(b, node, node->inputs[1]->dtype);
}

static weft_value *lower_bit_cast(weft_builder *b, weft_onnx_call *node) {
    weft_onnx_required_int(b, node, "to");
    return weft_bit_cast(b, node->inputs[0], weft_onnx_type_of(b, node, "to", WEFT_F32));
}

const weft_onnx_rule weft_onnx_arithmetic_rules[] = {
    {"Add", 7, 2, 2, lower_sum, WEFT_ADD},
    {"And", 7, 2, 2, lower_logic, WEFT_MIN},
    {"BitCast", 26, 1, 1, lower_bit_cast, 0},
    {"BitShift", 11, 2, 2, lower_bit_shift, 0},
    {"BitwiseAnd", 18, 2, 2, lower_binary, WEFT_BIT_AND},
    {"BitwiseNot", 18, 1, 1, lower_bitwise_not, 0},
    {"BitwiseOr", 18, 2, 2, lower_bitwise, 1},
    {"BitwiseXor", 18, 2, 2, lower_bitwise, 2},
    {"Cast", 6, 1, 1, lower_cast, 0},
    {"CastLike", 15, 2, 2, lower_cast_like, 0},
    {"Div", 7, 2, 2, lower_binary, WEFT_DIV},
    {"Equal", 7, 2, 2, lower_binary, WEFT_EQUAL},
    {"Greater", 7, 2, 2, lower_swapped, WEFT_LESS},
    {"GreaterOrEqual", 12, 2, 2, lower_swapped, WEFT_LESS_EQUAL},
    {"Less", 7, 2, 2, lower_binary, WEFT_LESS},
    {"LessOrEqual", 12, 2, 2, lower_binary, WEFT_LESS_EQUAL},
    {"Max", 6, 1, WEFT_VARIADIC, lower_binary, WEFT_MAX},
    {"Mean", 6, 1, WEFT_VARIADIC, lower_mean, WEFT_ADD},
    {"Min", 6, 1, WEFT_VARIADIC, lower_binary, WEFT_MIN},
    {"Mod", 10, 2, 2, lower_mod, 0},
    {"Mul", 7, 2, 2, lower_binary, WEFT_MUL},
    {"Not", 1, 1, 1, lower_not, 0},
    {"Or", 7, 2, 2, lower_logic, WEFT_MAX},
    {"Pow", 7, 2, 2, lower_pow, 0},
    {"Sub", 7, 2, 2, lower_binary, WEFT_SUB},
    {"Sum", 6, 1, WEFT_VARIADIC, lower_sum, WEFT_ADD},
    {"Where", 9, 3, 3, lower_where, 0},
    {"Xor", 7, 2, 2, lower_xor, WEFT_EQUAL},
    {0},
};
