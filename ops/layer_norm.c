/* Layer normalization, and RMS normalization, which does not center. */
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/rules.h"

static weft_status infer_layer_norm(weft_node *node) {
    const weft_shape *x = weft_input_shape(node, 0);
    WEFT_TRY(weft_expect_floats(node, 3));
    WEFT_TRY(weft_expect_rank(node, 0, 2, 2));
    WEFT_TRY(weft_expect_shape(node, 1, 3, WEFT_SHAPE(x->dims[1])));
    for (int i = 0; i < 3; i++)
        WEFT_TRY(weft_set_output(node, i, i ? &WEFT_SHAPE(x->dims[0]) : x));
    return NULL;
}

static weft_status infer_layer_norm_grad(weft_node *node) {
    const weft_shape *x = weft_input_shape(node, 0);
    WEFT_TRY(weft_expect_floats(node, 5));
    WEFT_TRY(weft_expect_rank(node, 0, 2, 2));
    WEFT_TRY(weft_expect_shape(node, 1, 2, *x));
    WEFT_TRY(weft_expect_shape(node, 2, 3, WEFT_SHAPE(x->dims[1])));
    WEFT_TRY(weft_expect_shape(node, 3, 5, WEFT_SHAPE(x->dims[0])));
    for (int i = 0; i < 3; i++)
        WEFT_TRY(weft_set_output(node, i, i ? &WEFT_SHAPE(x->dims[1]) : x));
    return NULL;
}

static void layer_norm_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                                weft_value **dx) {
    const weft_node *backward = weft_emit_backward(
        b, node->op == &weft_op_rms_norm ? &weft_op_rms_norm_grad : &weft_op_layer_norm_grad, node,
        NULL,
        WEFT_VALUES(dy[0], node->inputs[0], node->inputs[1], node->outputs[1], node->outputs[2]));
    for (int i = 0; i < 3; i++)
        dx[i] = backward->outputs[i];
}

static void place_layer_norm(const weft_node *node, weft_placing *placing) {
    (void)node;
    weft_place_option(placing, WEFT_AXES(0, WEFT_WHOLE, WEFT_WHOLE), WEFT_AXES(0, 0, 0));
}

static void place_layer_norm_grad(const weft_node *node, weft_placing *placing) {
    (void)node;
    weft_place_option(placing, WEFT_AXES(0, 0, WEFT_WHOLE, 0, 0),
                      WEFT_AXES(0, WEFT_TERM, WEFT_TERM));
}

#define NORM_OP(op_name)                                                                           \
    {                                                                                              \
        .name = (op_name), .attributes_size = sizeof(weft_norm_attributes), .min_inputs = 3,       \
        .max_inputs = 3, .outputs = 3, .saved = 2, .mixes_floats = true,                           \
        .infer = infer_layer_norm, .gradient = layer_norm_gradient, .place = place_layer_norm      \
    }

#define NORM_GRAD_OP(op_name)                                                                      \
    {                                                                                              \
        .name = (op_name), .attributes_size = sizeof(weft_norm_attributes), .min_inputs = 5,       \
        .max_inputs = 5, .outputs = 3, .mixes_floats = true, .infer = infer_layer_norm_grad,       \
        .place = place_layer_norm_grad                                                             \
    }

const weft_op_def weft_op_layer_norm = NORM_OP("layer_norm");
const weft_op_def weft_op_layer_norm_grad = NORM_GRAD_OP("layer_norm_grad");
const weft_op_def weft_op_rms_norm = NORM_OP("rms_norm");
const weft_op_def weft_op_rms_norm_grad = NORM_GRAD_OP("rms_norm_grad");

/* Whether scale or bias is the same for every row, as the primitive needs. */
static bool fits_a_row(const weft_value *vector, const weft_shape *row) {
    return !vector || weft_shape_span(&vector->shape, 0, vector->shape.rank - row->rank) == 1;
}

static weft_value *as_row(weft_builder *b, weft_value *vector, const weft_shape *row) {
    if (vector->shape.rank > row->rank)
        vector = weft_reshape(b, vector, weft_shape_flat_kd(&vector->shape, row->rank));
    return weft_reshape(b, weft_broadcast(b, vector, *row), weft_shape_flat_1d(row));
}

static weft_value *normalize(weft_builder *b, const weft_op_def *op, weft_value *x,
                             weft_value *scale, weft_value *bias, int64_t axis, double epsilon) {
    int first = weft_axis(b, x, axis);
    if (weft_failed(b))
        return &b->poison;
    weft_shape row = {0};
    for (int i = first; i < x->shape.rank; i++)
        row.dims[row.rank++] = x->shape.dims[i];
    if (!fits_a_row(scale, &row) || !fits_a_row(bias, &row)) {
        weft_value *y = normalize(b, op, x, NULL, NULL, axis, epsilon);
        y = scale ? weft_mul(b, y, scale) : y;
        return bias ? weft_add(b, y, bias) : y;
    }
    weft_norm_attributes attributes = {epsilon};
    weft_value *rows = weft_reshape(b, x, weft_shape_flat_2d(&x->shape, first));
    scale = as_row(b, scale ? scale : weft_scalar_like(b, x, 1), &row);
    bias = as_row(b, bias ? bias : weft_scalar_like(b, x, 0), &row);
    rows = weft_apply(b, op, &attributes, NULL, WEFT_VALUES(rows, scale, bias));
    return weft_reshape(b, rows, x->shape);
}

weft_value *weft_layer_norm(weft_builder *b, weft_value *x, weft_value *scale, weft_value *bias,
                            int64_t axis, double epsilon) {
    return normalize(b, &weft_op_layer_norm, x, scale, bias, axis, epsilon);
}

weft_value *weft_rms_norm(weft_builder *b, weft_value *x, weft_value *scale, int64_t axis,
                          double epsilon) {
    return normalize(b, &weft_op_rms_norm, x, scale, NULL, axis, epsilon);
}
