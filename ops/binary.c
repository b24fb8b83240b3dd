/* The elementwise ops that broadcast: the binary functions, and select. */
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/rules.h"

static weft_status infer_broadcast_shape(weft_node *node) {
    weft_shape *result = &node->outputs[0]->shape;
    *result = node->inputs[0]->shape;
    for (int i = 1; i < node->input_count; i++) {
        const weft_shape *shape = weft_input_shape(node, i);
        if (shape->rank != result->rank || !weft_shape_broadcast(result, shape, result))
            return weft_refuse("shapes %s and %s do not broadcast", WEFT_SHAPE_TEXT(result),
                               WEFT_SHAPE_TEXT(shape));
    }
    return NULL;
}

static weft_status infer_binary(weft_node *node) {
    int64_t function = ((const weft_binary_attributes *)node->attributes)->function;
    weft_dtype dtype = node->inputs[0]->dtype;
    WEFT_TRY(weft_expect_below(node, function, WEFT_BINARY_COUNT));
    WEFT_TRY(weft_expect_one_dtype(node, 0, 2));
    if (dtype == WEFT_BOOL && function < WEFT_EQUAL && function != WEFT_MAX && function != WEFT_MIN)
        return weft_refuse("arithmetic takes numbers, not bool");
    if (function == WEFT_BIT_AND && weft_dtype_is_float(dtype))
        return weft_refuse("bitwise operations take integers, not %s", weft_dtype_name(dtype));
    node->outputs[0]->dtype = function >= WEFT_EQUAL ? WEFT_BOOL : dtype;
    return infer_broadcast_shape(node);
}

static weft_value *zero_where(weft_builder *b, weft_value *condition, weft_value *x) {
    return weft_select(b, condition, weft_scalar_like(b, x, 0), x);
}

/* As in PyTorch, x^0 is constant in x, and 0^p constant in p >= 0. */
static void power_gradient(weft_builder *b, const weft_node *node, weft_value *dy,
                           weft_value **dx) {
    weft_value *x = node->inputs[0], *p = node->inputs[1], *zero = weft_scalar_like(b, x, 0);
    weft_value *lower = weft_sub(b, p, weft_scalar_like(b, p, 1));
    lower = zero_where(b, weft_binary(b, WEFT_EQUAL, p, zero), lower);
    dx[0] = weft_mul(b, dy, weft_mul(b, p, weft_binary(b, WEFT_POW, x, lower)));
    weft_value *flat = weft_binary(b, WEFT_MIN, weft_binary(b, WEFT_EQUAL, x, zero),
                                   weft_binary(b, WEFT_LESS_EQUAL, zero, p));
    weft_value *slope = weft_mul(b, node->outputs[0], weft_unary(b, WEFT_LOG, x));
    dx[1] = weft_mul(b, dy, zero_where(b, flat, slope));
}

/* The gradient of max(x, y), which a tie shares evenly. */
static void maximum_gradient(weft_builder *b, weft_value *x, weft_value *y, weft_value *dy,
                             weft_value **dx) {
    dy = weft_select(b, weft_binary(b, WEFT_EQUAL, x, y), weft_scale(b, dy, 0.5), dy);
    dx[0] = zero_where(b, weft_binary(b, WEFT_LESS, x, y), dy);
    dx[1] = zero_where(b, weft_binary(b, WEFT_LESS, y, x), dy);
}

static void binary_gradient(weft_builder *b, const weft_node *node, weft_value *const *gradients,
                            weft_value **dx) {
    weft_value *x = node->inputs[0], *y = node->inputs[1], *z = node->outputs[0];
    weft_value *dz = dx[0] = dx[1] = gradients[0];
    bool negate = false; /* y's gradient: after it is summed, when it is smaller */
    switch (((const weft_binary_attributes *)node->attributes)->function) {
    case WEFT_SUB:
        negate = true;
        break;
    case WEFT_MUL:
        dx[0] = weft_mul(b, dz, y);
        dx[1] = weft_mul(b, dz, x);
        break;
    case WEFT_DIV:
        dx[0] = weft_div(b, dz, y);
        dx[1] = weft_mul(b, dx[0], z);
        negate = true;
        break;
    case WEFT_POW:
        power_gradient(b, node, dz, dx);
        break;
    case WEFT_MAX:
        maximum_gradient(b, x, y, dz, dx);
        break;
    case WEFT_MIN:
        maximum_gradient(b, y, x, dz, dx);
        break;
    case WEFT_MOD:
    case WEFT_FMOD: /* z = x - q y for a whole number q */
        dx[1] = weft_mul(b, dz, weft_unary(b, WEFT_ROUND, weft_div(b, weft_sub(b, z, x), y)));
        break;
    default:
        break;
    }
    dx[0] = weft_sum_to(b, dx[0], &x->shape);
    dx[1] = weft_sum_to(b, dx[1], &y->shape);
    if (negate)
        dx[1] = weft_unary(b, WEFT_NEG, dx[1]);
}

static void place_binary(const weft_node *node, weft_placing *placing) {
    const weft_value *y = node->outputs[0];
    int64_t function = ((const weft_binary_attributes *)node->attributes)->function;
    weft_place_broadcasting(placing, y->shape.rank);
    /* A partial sum passes through what is linear in it, unless it would grow on the way. */
    bool left = weft_shape_equal(weft_input_shape(node, 0), &y->shape);
    bool right = weft_shape_equal(weft_input_shape(node, 1), &y->shape);
    if (left && right && (function == WEFT_ADD || function == WEFT_SUB))
        weft_place_all(placing, WEFT_TERM);
    if (left && (function == WEFT_MUL || (function == WEFT_DIV && weft_dtype_is_float(y->dtype))))
        weft_place_option(placing, WEFT_AXES(WEFT_TERM, WEFT_WHOLE), WEFT_AXES(WEFT_TERM));
    if (right && function == WEFT_MUL)
        weft_place_option(placing, WEFT_AXES(WEFT_WHOLE, WEFT_TERM), WEFT_AXES(WEFT_TERM));
}

const weft_op_def weft_op_binary = {
    .name = "binary",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_binary_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .elementwise = true,
    .in_place = true,
    .infer = infer_binary,
    .gradient = binary_gradient,
    .place = place_binary,
};

static int larger_rank(int rank, const weft_value *x) {
    return x->shape.rank > rank ? x->shape.rank : rank;
}

weft_value *weft_binary(weft_builder *b, weft_binary_function function, weft_value *x,
                        weft_value *y) {
    weft_binary_attributes attributes = {function};
    int rank = larger_rank(x->shape.rank, y);
    x = weft_with_rank(b, x, rank);
    y = weft_with_rank(b, y, rank);
    return weft_apply(b, &weft_op_binary, &attributes, NULL, WEFT_VALUES(x, y));
}

weft_value *weft_add(weft_builder *b, weft_value *x, weft_value *y) {
    return weft_binary(b, WEFT_ADD, x, y);
}

weft_value *weft_sub(weft_builder *b, weft_value *x, weft_value *y) {
    return weft_binary(b, WEFT_SUB, x, y);
}

weft_value *weft_mul(weft_builder *b, weft_value *x, weft_value *y) {
    return weft_binary(b, WEFT_MUL, x, y);
}

weft_value *weft_div(weft_builder *b, weft_value *x, weft_value *y) {
    return weft_binary(b, WEFT_DIV, x, y);
}

weft_value *weft_scale(weft_builder *b, weft_value *x, double factor) {
    return factor == 1 ? x : weft_mul(b, x, weft_scalar_like(b, x, factor));
}

weft_value *weft_not(weft_builder *b, weft_value *x) {
    return weft_binary(b, WEFT_EQUAL, x, weft_scalar_like(b, x, 0));
}

static weft_status infer_select(weft_node *node) {
    WEFT_TRY(weft_expect_dtype(node, 0, WEFT_BOOL));
    WEFT_TRY(weft_expect_one_dtype(node, 1, 3));
    node->outputs[0]->dtype = node->inputs[1]->dtype;
    return infer_broadcast_shape(node);
}

static void select_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                            weft_value **dx) {
    weft_value *condition = node->inputs[0], *zero = weft_scalar_like(b, dy[0], 0);
    dx[1] = weft_sum_to(b, weft_select(b, condition, dy[0], zero), weft_input_shape(node, 1));
    dx[2] = weft_sum_to(b, weft_select(b, condition, zero, dy[0]), weft_input_shape(node, 2));
}

const weft_op_def weft_op_select = {
    .name = "select",
    .mixes_floats = true,
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .elementwise = true,
    .infer = infer_select,
    .gradient = select_gradient,
    .place = weft_place_pointwise,
};

weft_value *weft_select(weft_builder *b, weft_value *condition, weft_value *x, weft_value *y) {
    int rank = larger_rank(larger_rank(condition->shape.rank, x), y);
    condition = weft_with_rank(b, condition, rank);
    x = weft_with_rank(b, x, rank);
    y = weft_with_rank(b, y, rank);
    return weft_apply(b, &weft_op_select, NULL, NULL, WEFT_VALUES(condition, x, y));
}
