/* Reductions and arg-reductions. */
#include "ops/reduce.h"

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/rules.h"

static weft_status infer_reduce(weft_node *node) {
    const weft_reduce_attributes *a = node->attributes;
    weft_shape shape = node->inputs[0]->shape;
    WEFT_TRY(weft_expect_below(node, a->function, WEFT_REDUCE_COUNT));
    WEFT_TRY(weft_expect_below(node, a->axes, INT64_C(1) << shape.rank));
    if (node->inputs[0]->dtype == WEFT_BOOL && a->function < WEFT_REDUCE_MAX)
        return weft_refuse("a sum takes numbers, not bool");
    if (node->inputs[0]->kind == WEFT_ROWS &&
        (a->function != WEFT_REDUCE_SQUARES || a->axes + 1 != INT64_C(1) << shape.rank))
        return weft_refuse("of selected rows there is only the sum of all squares");
    for (int i = 0; i < shape.rank; i++)
        if (a->axes >> i & 1)
            shape.dims[i] = 1;
    return weft_set_output(node, 0, &shape);
}

static void reduce_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                            weft_value **dx) {
    const weft_reduce_attributes *a = node->attributes;
    weft_value *x = node->inputs[0];
    if (a->function == WEFT_REDUCE_SUM) {
        dx[0] = weft_broadcast(b, dy[0], x->shape);
    } else if (a->function == WEFT_REDUCE_SQUARES) {
        dx[0] = weft_mul(b, x, weft_scale(b, dy[0], 2));
    } else {
        weft_value *won = weft_cast(b, weft_binary(b, WEFT_EQUAL, x, node->outputs[0]), x->dtype);
        dx[0] = weft_mul(b, won, weft_div(b, dy[0], weft_reduce(b, WEFT_REDUCE_SUM, won, a->axes)));
    }
}

static void place_reduce(const weft_node *node, weft_placing *placing) {
    const weft_reduce_attributes *a = node->attributes;
    for (int i = 0; i < node->inputs[0]->shape.rank; i++) {
        if (!(a->axes >> i & 1))
            weft_place_all(placing, i);
        else if (a->function < WEFT_REDUCE_MAX)
            weft_place_option(placing, WEFT_AXES(i), WEFT_AXES(WEFT_TERM));
    }
    if (a->function == WEFT_REDUCE_SUM)
        weft_place_all(placing, WEFT_TERM);
}

const weft_op_def weft_op_reduce = {
    .name = "reduce",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_reduce_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .takes_rows = true,
    .infer = infer_reduce,
    .gradient = reduce_gradient,
    .place = place_reduce,
};

weft_value *weft_reduce(weft_builder *b, weft_reduce_function function, weft_value *x,
                        int64_t axes) {
    weft_reduce_attributes attributes = {function, axes};
    if (axes == 0 && function != WEFT_REDUCE_SQUARES)
        return x;
    return weft_apply(b, &weft_op_reduce, &attributes, NULL, WEFT_VALUES(x));
}

weft_value *weft_mean(weft_builder *b, weft_value *x, int64_t axes) {
    double count = 1;
    for (int i = 0; i < x->shape.rank; i++)
        count *= axes >> i & 1 ? (double)x->shape.dims[i] : 1;
    weft_value *sum = weft_reduce(b, WEFT_REDUCE_SUM, x, axes);
    return weft_div(b, sum, weft_scalar_like(b, x, count));
}

weft_value *weft_reduce_all(weft_builder *b, weft_reduce_function function, weft_value *x) {
    int64_t axes = (INT64_C(1) << x->shape.rank) - 1;
    return weft_reshape(b, weft_reduce(b, function, x, axes), (weft_shape){0});
}

weft_value *weft_sum_to(weft_builder *b, weft_value *x, const weft_shape *shape) {
    int64_t axes = 0;
    for (int i = 0; i < x->shape.rank; i++)
        axes |= (int64_t)(x->shape.dims[i] != shape->dims[i]) << i;
    return weft_reduce(b, WEFT_REDUCE_SUM, x, axes);
}

static weft_status infer_arg_reduce(weft_node *node) {
    const weft_arg_reduce_attributes *a = node->attributes;
    weft_value *y = node->outputs[0];
    y->dtype = WEFT_I64;
    y->shape = node->inputs[0]->shape;
    WEFT_TRY(weft_expect_below(node, a->axis, y->shape.rank));
    if (a->function != WEFT_REDUCE_MAX && a->function != WEFT_REDUCE_MIN)
        return weft_refuse("only a maximum or a minimum has a position");
    if (y->shape.dims[a->axis] == 0)
        return weft_refuse("an empty axis of %s has no extreme", WEFT_SHAPE_TEXT(&y->shape));
    y->shape.dims[a->axis] = 1;
    return NULL;
}

static void place_arg_reduce(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++)
        if (i != ((const weft_arg_reduce_attributes *)node->attributes)->axis)
            weft_place_all(placing, i);
}

const weft_op_def weft_op_arg_reduce = {
    .name = "arg_reduce",
    .attributes_size = sizeof(weft_arg_reduce_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_arg_reduce,
    .place = place_arg_reduce,
};

weft_value *weft_arg_reduce(weft_builder *b, weft_reduce_function function, weft_value *x,
                            int64_t axis, bool last) {
    weft_arg_reduce_attributes attributes = {function, weft_axis(b, x, axis), last};
    return weft_apply(b, &weft_op_arg_reduce, &attributes, NULL, WEFT_VALUES(x));
}
