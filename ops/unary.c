/* The elementwise ops of one operand: the unary functions, and the casts. */
#include "ops/elementwise.h"
#include "ops/rules.h"

bool weft_unary_grad_reads_output(const weft_unary_attributes *attributes) {
    switch (attributes->function) {
    case WEFT_RECIPROCAL:
    case WEFT_SQRT:
    case WEFT_EXP:
    case WEFT_TANH:
    case WEFT_SIGMOID:
        return true;
    case WEFT_RELU:
    case WEFT_ELU:
        return attributes->alpha >= 0;
    default:
        return false;
    }
}

static weft_status infer_unary(weft_node *node) {
    const weft_unary_attributes *a = node->attributes;
    WEFT_TRY(weft_expect_below(node, a->function, WEFT_UNARY_COUNT));
    if (a->function > WEFT_SIGN || node->inputs[0]->dtype == WEFT_BOOL)
        WEFT_TRY(weft_expect_floats(node, 1));
    return weft_set_output(node, 0, weft_input_shape(node, 0));
}

static void unary_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                           weft_value **dx) {
    const weft_unary_attributes *a = node->attributes;
    weft_value *kept = weft_unary_grad_reads_output(a) ? node->outputs[0] : node->inputs[0];
    dx[0] = a->function == WEFT_NEG
                ? weft_unary(b, WEFT_NEG, dy[0])
                : weft_emit_backward(b, &weft_op_unary_grad, node, NULL, WEFT_VALUES(dy[0], kept))
                      ->outputs[0];
}

static void place_unary(const weft_node *node, weft_placing *placing) {
    weft_place_pointwise(node, placing);
    if (((const weft_unary_attributes *)node->attributes)->function == WEFT_NEG)
        weft_place_all(placing, WEFT_TERM);
}

const weft_op_def weft_op_unary = {
    .name = "unary",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_unary_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .elementwise = true,
    .in_place = true,
    .infer = infer_unary,
    .gradient = unary_gradient,
    .place = place_unary,
};

static weft_status infer_unary_grad(weft_node *node) {
    const weft_unary_attributes *a = node->attributes;
    WEFT_TRY(weft_expect_below(node, a->function, WEFT_UNARY_COUNT));
    return weft_infer_like_inputs(node);
}

const weft_op_def weft_op_unary_grad = {
    .name = "unary_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_unary_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .elementwise = true,
    .in_place = true,
    .infer = infer_unary_grad,
    .place = weft_place_pointwise,
};

weft_value *weft_unary_with(weft_builder *b, weft_unary_function function, weft_value *x,
                            double alpha, double beta) {
    weft_unary_attributes attributes = {function, alpha, beta};
    return weft_apply(b, &weft_op_unary, &attributes, NULL, WEFT_VALUES(x));
}

weft_value *weft_unary(weft_builder *b, weft_unary_function function, weft_value *x) {
    return weft_unary_with(b, function, x, 0, 0);
}

static weft_status infer_cast(weft_node *node) {
    const weft_cast_attributes *a = node->attributes;
    WEFT_TRY(weft_expect_below(node, a->dtype, WEFT_DTYPE_COUNT));
    node->outputs[0]->dtype = (weft_dtype)a->dtype;
    node->outputs[0]->shape = node->inputs[0]->shape;
    return NULL;
}

static void cast_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                          weft_value **dx) {
    dx[0] = weft_cast(b, dy[0], node->inputs[0]->dtype);
}

static void place_cast(const weft_node *node, weft_placing *placing) {
    weft_place_pointwise(node, placing);
    if (weft_dtype_is_float(node->inputs[0]->dtype) && weft_dtype_is_float(node->outputs[0]->dtype))
        weft_place_all(placing, WEFT_TERM);
}

const weft_op_def weft_op_cast = {
    .name = "cast",
    .attributes_size = sizeof(weft_cast_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .elementwise = true,
    .infer = infer_cast,
    .gradient = cast_gradient,
    .place = place_cast,
};

weft_value *weft_cast(weft_builder *b, weft_value *x, weft_dtype dtype) {
    weft_cast_attributes attributes = {dtype};
    return x->dtype == dtype ? x : weft_apply(b, &weft_op_cast, &attributes, NULL, WEFT_VALUES(x));
}

const weft_value *weft_master_weight(const weft_value *x) {
    if (x->dtype != WEFT_BF16 || !x->producer || x->producer->op != &weft_op_cast)
        return NULL;
    const weft_value *source = x->producer->inputs[0];
    return source->role == WEFT_VARIABLE && source->dtype == WEFT_F32 ? source : NULL;
}

static weft_status infer_bit_cast(weft_node *node) {
    WEFT_TRY(infer_cast(node));
    weft_dtype from = node->inputs[0]->dtype, to = node->outputs[0]->dtype;
    if (weft_dtype_size(from) != weft_dtype_size(to) || to == WEFT_BOOL)
        return weft_refuse("cannot read the bits of %s as %s", weft_dtype_name(from),
                           weft_dtype_name(to));
    return NULL;
}

const weft_op_def weft_op_bit_cast = {
    .name = "bit_cast",
    .attributes_size = sizeof(weft_cast_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .elementwise = true,
    .infer = infer_bit_cast,
    .place = weft_place_pointwise,
    .cost = weft_costs_nothing,
};

weft_value *weft_bit_cast(weft_builder *b, weft_value *x, weft_dtype dtype) {
    weft_cast_attributes attributes = {dtype};
    return x->dtype == dtype ? x
                             : weft_apply(b, &weft_op_bit_cast, &attributes, NULL, WEFT_VALUES(x));
}
