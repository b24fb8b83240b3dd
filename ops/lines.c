/* The ops on lines: element gather and scatter, prefix sums and sorting. */
#include "ops/lines.h"

#include <inttypes.h>

#include "ops/movement.h"
#include "ops/rules.h"

/* It is the first attribute of each of them. */
static int64_t axis_of(const weft_node *node) {
    return *(const int64_t *)node->attributes;
}

/* Refuses a shape that does not have the first input's lines. */
static weft_status expect_lines(const weft_node *node, const weft_shape *other) {
    weft_shape x = node->inputs[0]->shape;
    WEFT_TRY(weft_expect_below(node, axis_of(node), x.rank));
    x.dims[axis_of(node)] = other->dims[axis_of(node)];
    if (!weft_shape_equal(&x, other))
        return weft_refuse("shapes %s and %s may differ only on axis %" PRId64,
                           WEFT_SHAPE_TEXT(weft_input_shape(node, 0)), WEFT_SHAPE_TEXT(other),
                           axis_of(node));
    return NULL;
}

static void place_lines(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++)
        if (i != axis_of(node))
            weft_place_all(placing, i);
}

static weft_value *filled(weft_builder *b, const weft_value *like, double number) {
    return weft_broadcast(b, weft_scalar_like(b, like, number), like->shape);
}

/* The ids as int64, with a line for each of x's. */
static weft_value *ids_for(weft_builder *b, const weft_value *x, weft_value *ids, int axis) {
    weft_shape shape = x->shape;
    shape.dims[axis] = ids->shape.dims[axis];
    return weft_broadcast(b, weft_as_ids(b, ids), shape);
}

static weft_status infer_gather_elements(weft_node *node) {
    WEFT_TRY(weft_expect_dtype(node, 1, WEFT_I64));
    WEFT_TRY(expect_lines(node, weft_input_shape(node, 1)));
    return weft_set_output(node, 0, weft_input_shape(node, 1));
}

static void gather_elements_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                                     weft_value **dx) {
    dx[0] = weft_scatter_elements(b, WEFT_ADD, filled(b, node->inputs[0], 0), node->inputs[1],
                                  dy[0], axis_of(node));
}

static void place_gather_elements(const weft_node *node, weft_placing *placing) {
    int axis = (int)axis_of(node);
    place_lines(node, placing);
    weft_place_option(placing, WEFT_AXES(WEFT_WHOLE, axis), WEFT_AXES(axis));
}

const weft_op_def weft_op_gather_elements = {
    .name = "gather_elements",
    .attributes_size = sizeof(weft_axis_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .moves_data = true,
    .checks = 1U << 1,
    .positional = true,
    .infer = infer_gather_elements,
    .gradient = gather_elements_gradient,
    .place = place_gather_elements,
    .cost = weft_costs_nothing,
};

weft_value *weft_gather_elements(weft_builder *b, weft_value *x, weft_value *ids, int64_t axis) {
    weft_axis_attributes attributes = {weft_axis(b, x, axis)};
    ids = ids_for(b, x, ids, (int)attributes.axis);
    return weft_apply(b, &weft_op_gather_elements, &attributes, NULL, WEFT_VALUES(x, ids));
}

static weft_status infer_scatter_elements(weft_node *node) {
    int64_t function = ((const weft_scatter_elements_attributes *)node->attributes)->function;
    if (function != WEFT_REPLACE && function != WEFT_ADD && function != WEFT_MUL &&
        function != WEFT_MAX && function != WEFT_MIN)
        return weft_refuse("a scatter cannot combine by function %" PRId64, function);
    WEFT_TRY(weft_expect_dtype(node, 1, WEFT_I64));
    WEFT_TRY(weft_expect_dtype(node, 2, node->inputs[0]->dtype));
    WEFT_TRY(weft_expect_shape(node, 2, 3, node->inputs[1]->shape));
    WEFT_TRY(expect_lines(node, weft_input_shape(node, 1)));
    return weft_set_output(node, 0, weft_input_shape(node, 0));
}

/* A gather and a scatter at a node's own ids. */
static weft_value *take(weft_builder *b, const weft_node *node, weft_value *x) {
    return weft_gather_elements(b, x, node->inputs[1], axis_of(node));
}

static weft_value *put(weft_builder *b, const weft_node *node, int64_t function, weft_value *x,
                       weft_value *updates) {
    return weft_scatter_elements(b, function, x, node->inputs[1], updates, axis_of(node));
}

static weft_value *one_if_equal(weft_builder *b, weft_value *x, weft_value *y) {
    return weft_cast(b, weft_binary(b, WEFT_EQUAL, x, y), x->dtype);
}

/* An update's slope is the product of the other factors. Zeros are counted and not multiplied, so
 * that the update's own factor can be divided out. */
static void product_gradient(weft_builder *b, const weft_node *node, weft_value *dy,
                             weft_value **dx) {
    weft_value *x = node->inputs[0], *updates = node->inputs[2];
    weft_value *is_zero = one_if_equal(b, updates, weft_scalar_like(b, x, 0));
    weft_value *factors = weft_add(b, updates, is_zero);
    weft_value *zeros = take(b, node, put(b, node, WEFT_ADD, filled(b, x, 0), is_zero));
    weft_value *product = take(b, node, put(b, node, WEFT_MUL, weft_mul(b, dy, x), factors));
    dx[0] = put(b, node, WEFT_MUL, dy, updates);
    dx[2] = weft_mul(b, weft_div(b, product, factors), one_if_equal(b, zeros, is_zero));
}

/* Ties share the gradient evenly. */
static void extreme_gradient(weft_builder *b, const weft_node *node, weft_value *dy,
                             weft_value **dx) {
    weft_value *y = node->outputs[0], *stayed = one_if_equal(b, node->inputs[0], y);
    weft_value *won = one_if_equal(b, node->inputs[2], take(b, node, y));
    weft_value *share = weft_div(b, dy, put(b, node, WEFT_ADD, stayed, won));
    dx[0] = weft_mul(b, stayed, share);
    dx[2] = weft_mul(b, won, take(b, node, share));
}

static void scatter_elements_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                                      weft_value **dx) {
    int64_t function = ((const weft_scatter_elements_attributes *)node->attributes)->function;
    if (function == WEFT_MUL) {
        product_gradient(b, node, dy[0], dx);
    } else if (function == WEFT_MAX || function == WEFT_MIN) {
        extreme_gradient(b, node, dy[0], dx);
    } else { /* as in PyTorch, an update that a later one replaces gets the gradient too */
        dx[0] = function == WEFT_ADD
                    ? dy[0]
                    : put(b, node, WEFT_REPLACE, dy[0], weft_scalar_like(b, dy[0], 0));
        dx[2] = take(b, node, dy[0]);
    }
}

const weft_op_def weft_op_scatter_elements = {
    .name = "scatter_elements",
    .attributes_size = sizeof(weft_scatter_elements_attributes),
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .checks = 1U << 1,
    .positional = true,
    .infer = infer_scatter_elements,
    .gradient = scatter_elements_gradient,
    .place = place_lines,
};

weft_value *weft_scatter_elements(weft_builder *b, int64_t function, weft_value *x, weft_value *ids,
                                  weft_value *updates, int64_t axis) {
    weft_scatter_elements_attributes attributes = {weft_axis(b, x, axis), function};
    ids = ids_for(b, x, ids, (int)attributes.axis);
    updates = weft_broadcast(b, updates, ids->shape);
    return weft_apply(b, &weft_op_scatter_elements, &attributes, NULL,
                      WEFT_VALUES(x, ids, updates));
}

static weft_status infer_prefix_sum(weft_node *node) {
    WEFT_TRY(expect_lines(node, weft_input_shape(node, 0)));
    if (node->inputs[0]->dtype == WEFT_BOOL)
        return weft_refuse("a sum takes numbers, not bool");
    return weft_set_output(node, 0, weft_input_shape(node, 0));
}

static void prefix_sum_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                                weft_value **dx) {
    const weft_ordered_attributes *a = node->attributes;
    dx[0] = weft_prefix_sum(b, dy[0], a->axis, !a->reverse);
}

static void place_prefix_sum(const weft_node *node, weft_placing *placing) {
    place_lines(node, placing);
    weft_place_all(placing, WEFT_TERM);
}

const weft_op_def weft_op_prefix_sum = {
    .name = "prefix_sum",
    .attributes_size = sizeof(weft_ordered_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .positional = true,
    .infer = infer_prefix_sum,
    .gradient = prefix_sum_gradient,
    .place = place_prefix_sum,
};

weft_value *weft_prefix_sum(weft_builder *b, weft_value *x, int64_t axis, bool reverse) {
    weft_ordered_attributes attributes = {weft_axis(b, x, axis), reverse};
    return weft_apply(b, &weft_op_prefix_sum, &attributes, NULL, WEFT_VALUES(x));
}

static weft_status infer_arg_sort(weft_node *node) {
    weft_value *y = node->outputs[0];
    int64_t axis = axis_of(node);
    WEFT_TRY(expect_lines(node, &y->shape));
    if (y->shape.dims[axis] > node->inputs[0]->shape.dims[axis])
        return weft_refuse("cannot choose %" PRId64 " elements on axis %" PRId64 " of %s",
                           y->shape.dims[axis], axis, WEFT_SHAPE_TEXT(weft_input_shape(node, 0)));
    y->dtype = WEFT_I64;
    return NULL;
}

const weft_op_def weft_op_arg_sort = {
    .name = "arg_sort",
    .attributes_size = sizeof(weft_ordered_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_arg_sort,
    .place = place_lines,
};

weft_value *weft_arg_sort(weft_builder *b, weft_value *x, int64_t axis, int64_t count,
                          bool reverse) {
    weft_ordered_attributes attributes = {weft_axis(b, x, axis), reverse};
    weft_shape shape = x->shape;
    shape.dims[attributes.axis] = count;
    return weft_apply(b, &weft_op_arg_sort, &attributes, &shape, WEFT_VALUES(x));
}
