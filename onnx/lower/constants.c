/* Operators whose results are known at import, because shapes are. */
#include <math.h>

#include "onnx/lower/formulas.h"

static weft_value *constant_of(weft_builder *b, const weft_onnx_attribute *attribute) {
    return weft_constant(b, attribute->dtype, attribute->shape, attribute->data);
}

static weft_value *lower_constant(weft_builder *b, weft_onnx_call *node) {
    static const struct {
        const char *name;
        weft_onnx_attribute_kind kind;
    } forms[] = {
        {"value", WEFT_ONNX_TENSOR},        {"value_float", WEFT_ONNX_FLOAT},
        {"value_floats", WEFT_ONNX_FLOATS}, {"value_int", WEFT_ONNX_INT},
        {"value_ints", WEFT_ONNX_INTS},
    };
    for (int i = 0; i < WEFT_COUNT_OF(forms); i++) {
        const weft_onnx_attribute *value =
            weft_onnx_attribute_of(b, node, forms[i].name, forms[i].kind);
        if (value)
            return constant_of(b, value);
    }
    return weft_reject(b, "has no dense, numeric value");
}

static weft_value *lower_constant_of_shape(weft_builder *b, weft_onnx_call *node) {
    const weft_onnx_attribute *value = weft_onnx_attribute_of(b, node, "value", WEFT_ONNX_TENSOR);
    weft_value *fill = value ? constant_of(b, value) : weft_scalar(b, WEFT_F32, 0);
    return weft_broadcast(b, weft_reshape(b, fill, (weft_shape){0}),
                          weft_onnx_known_shape(b, node, 0));
}

static int64_t clamped_axis(int64_t axis, int rank) {
    axis = axis < 0 ? axis + rank : axis;
    return axis < 0 ? 0 : axis > rank ? rank : axis;
}

static weft_value *lower_shape(weft_builder *b, weft_onnx_call *node) {
    const weft_shape *shape = &node->inputs[0]->shape;
    int64_t start = clamped_axis(weft_onnx_int(b, node, "start", 0), shape->rank);
    int64_t end = clamped_axis(weft_onnx_int(b, node, "end", shape->rank), shape->rank);
    return weft_constant(b, WEFT_I64, WEFT_SHAPE(end > start ? end - start : 0),
                         shape->dims + start);
}

static weft_value *lower_size(weft_builder *b, weft_onnx_call *node) {
    return weft_scalar(b, WEFT_I64, (double)weft_shape_count(&node->inputs[0]->shape));
}

/* Range(start, limit, delta)[i] = start + i delta */
static weft_value *lower_range(weft_builder *b, weft_onnx_call *node) {
    weft_value *start = node->inputs[0], *delta = node->inputs[2];
    double first = weft_onnx_known_number(b, node, 0, 0);
    double limit = weft_onnx_known_number(b, node, 1, 0);
    double step = weft_onnx_known_number(b, node, 2, 1);
    if (node->opset >= 27) /* 16-bit floats are counted in float32, whatever it asks */
        weft_onnx_int(b, node, "stash_type", 1);
    double count = ceil((limit - first) / step);
    /* Past 2^53 a double does not hold an integer exactly. */
    if (!isfinite(count) || fmax(fabs(first), fabs(limit)) >= 0x1p53)
        return weft_reject(b, "cannot count from %g to %g in steps of %g", first, limit, step);
    weft_value *i = weft_onnx_count_up(b, (int64_t)fmin(fmax(count, 0), WEFT_MAX_ELEMENTS));
    return weft_add(b, weft_mul(b, weft_cast(b, i, start->dtype), delta), start);
}

/* EyeLike(x)[i, j] = j - i == k */
static weft_value *lower_eye_like(weft_builder *b, weft_onnx_call *node) {
    const weft_value *x = node->inputs[0];
    weft_onnx_expect_rank(b, x, 2, 2, "a matrix");
    weft_value *rows = weft_onnx_indices(b, &x->shape, 0);
    weft_value *diagonals = weft_sub(b, weft_onnx_indices(b, &x->shape, 1), rows);
    weft_value *eye = weft_onnx_equals(b, diagonals, (double)weft_onnx_int(b, node, "k", 0));
    return weft_cast(b, eye, weft_onnx_type_of(b, node, "dtype", x->dtype));
}

const weft_onnx_rule weft_onnx_constant_rules[] = {
    {"Constant", 1, 0, 0, lower_constant, 0},
    {"ConstantOfShape", 9, 1, 1, lower_constant_of_shape, 0},
    {"EyeLike", 9, 1, 1, lower_eye_like, 0},
    {"Range", 11, 3, 3, lower_range, 0},
    {"Shape", 1, 1, 1, lower_shape, 0},
    {"Size", 1, 1, 1, lower_size, 0},
    {0},
};
