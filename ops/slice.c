/* The ops that cut and join along one axis: slice, pad and concat. */
#include <inttypes.h>

#include "ops/movement.h"
#include "ops/rules.h"

/* Whether two shapes differ on `axis` at most. */
static bool equal_except(const weft_shape *a, const weft_shape *b, int64_t axis) {
    weft_shape changed = *a;
    changed.dims[axis] = b->dims[axis];
    return weft_shape_equal(&changed, b);
}

/* Lists every axis but `axis`, and partial sums, which all three ops pass through. Along `axis` a
 * split survives if each operand is a whole number of the split's outer blocks, `start` too. */
static void place_along(const weft_node *node, weft_placing *placing, int64_t axis, int64_t start,
                        int64_t step) {
    const weft_placement *given = &placing->given;
    if (given->kind != WEFT_SPLIT || given->axis != axis) {
        weft_place_all(placing, given->kind == WEFT_SPLIT ? given->axis : WEFT_TERM);
        return;
    }
    int64_t block = given->bounds[given->parts] * given->inner;
    if (block == 0 || step != 1 || start % block)
        return;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        int64_t size = weft_node_operand(node, i)->shape.dims[axis];
        if (size == 0 || size % block)
            return;
        placing->placements[i] = *given;
        placing->placements[i].outer = size / block;
    }
    placing->found = true;
}

static weft_status check_slice(weft_node *node, const weft_shape *whole, const weft_shape *part) {
    const weft_slice_attributes *a = node->attributes;
    WEFT_TRY(weft_expect_below(node, a->axis, whole->rank));
    int64_t size = whole->dims[a->axis], length = part->dims[a->axis], last = 0;
    bool inside = a->start >= 0 && a->start < size && a->step != 0 &&
                  !__builtin_mul_overflow(length - 1, a->step, &last) && last >= -a->start &&
                  last < size - a->start;
    if (!equal_except(whole, part, a->axis) || (length && !inside))
        return weft_refuse("%s is no slice of %s from %" PRId64 " in steps of %" PRId64,
                           WEFT_SHAPE_TEXT(part), WEFT_SHAPE_TEXT(whole), a->start, a->step);
    return weft_set_output(node, 0, &node->outputs[0]->shape);
}

static weft_status infer_slice(weft_node *node) {
    return check_slice(node, weft_input_shape(node, 0), &node->outputs[0]->shape);
}

static weft_status infer_pad(weft_node *node) {
    return check_slice(node, &node->outputs[0]->shape, weft_input_shape(node, 0));
}

/* Slice and pad are each other's gradient. */
static void slice_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                           weft_value **dx) {
    const weft_op_def *adjoint = node->op == &weft_op_slice ? &weft_op_pad : &weft_op_slice;
    dx[0] = weft_apply(b, adjoint, node->attributes, weft_input_shape(node, 0), WEFT_VALUES(dy[0]));
}

static void place_slice(const weft_node *node, weft_placing *placing) {
    const weft_slice_attributes *a = node->attributes;
    place_along(node, placing, a->axis, a->start, a->step);
}

static void localize_slice(const weft_node *node, const weft_position *position, void *attributes) {
    weft_slice_attributes *a = attributes;
    for (int i = 0; i < WEFT_PLACED_AXES; i++) {
        const weft_placement *split = &node->inputs[0]->placements[i];
        if (split->kind == WEFT_SPLIT && split->axis == a->axis)
            a->start =
                a->start / split->bounds[split->parts] * weft_split_held(split, position->on[i]);
    }
}

const weft_op_def weft_op_slice = {
    .name = "slice",
    .attributes_size = sizeof(weft_slice_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .moves_data = true,
    .positional = true,
    .infer = infer_slice,
    .gradient = slice_gradient,
    .place = place_slice,
    .cost = weft_costs_nothing,
    .localize = localize_slice,
};

const weft_op_def weft_op_pad = {
    .name = "pad",
    .attributes_size = sizeof(weft_slice_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .positional = true,
    .infer = infer_pad,
    .gradient = slice_gradient,
    .place = place_slice,
    .cost = weft_costs_nothing,
    .localize = localize_slice,
};

weft_value *weft_slice(weft_builder *b, weft_value *x, int64_t axis, int64_t start, int64_t length,
                       int64_t step) {
    weft_slice_attributes attributes = {weft_axis(b, x, axis), length ? start : 0,
                                        length > 1 ? step : 1};
    weft_shape shape = x->shape;
    shape.dims[attributes.axis] = length;
    if (attributes.start == 0 && attributes.step == 1 && weft_shape_equal(&shape, &x->shape))
        return x;
    return weft_apply(b, &weft_op_slice, &attributes, &shape, WEFT_VALUES(x));
}

weft_value *weft_pad(weft_builder *b, weft_value *x, int64_t axis, int64_t before, int64_t after) {
    weft_slice_attributes attributes = {weft_axis(b, x, axis), before, 1};
    if (before < 0 || after < 0 || before > WEFT_MAX_ELEMENTS || after > WEFT_MAX_ELEMENTS)
        return weft_reject(b, "cannot pad by %" PRId64 " and %" PRId64, before, after);
    weft_shape shape = x->shape;
    shape.dims[attributes.axis] += before + after;
    return before + after ? weft_apply(b, &weft_op_pad, &attributes, &shape, WEFT_VALUES(x)) : x;
}

static weft_status infer_concat(weft_node *node) {
    int64_t axis = ((const weft_axis_attributes *)node->attributes)->axis;
    const weft_shape *first = weft_input_shape(node, 0);
    weft_shape joined = *first;
    WEFT_TRY(weft_expect_below(node, axis, joined.rank));
    WEFT_TRY(weft_expect_one_dtype(node, 0, node->input_count));
    for (int i = 1; i < node->input_count; i++) {
        const weft_shape *shape = weft_input_shape(node, i);
        if (!equal_except(first, shape, axis))
            return weft_refuse("cannot join %s and %s on axis %" PRId64, WEFT_SHAPE_TEXT(first),
                               WEFT_SHAPE_TEXT(shape), axis);
        joined.dims[axis] += shape->dims[axis];
        WEFT_TRY(weft_shape_check(&joined));
    }
    return weft_set_output(node, 0, &joined);
}

static void concat_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                            weft_value **dx) {
    int64_t axis = ((const weft_axis_attributes *)node->attributes)->axis, start = 0;
    for (int i = 0; i < node->input_count; i++) {
        int64_t length = node->inputs[i]->shape.dims[axis];
        dx[i] = weft_slice(b, dy[0], axis, start, length, 1);
        start += length;
    }
}

static void place_concat(const weft_node *node, weft_placing *placing) {
    place_along(node, placing, ((const weft_axis_attributes *)node->attributes)->axis, 0, 1);
}

const weft_op_def weft_op_concat = {
    .name = "concat",
    .attributes_size = sizeof(weft_axis_attributes),
    .min_inputs = 1,
    .max_inputs = WEFT_VARIADIC,
    .outputs = 1,
    .positional = true,
    .infer = infer_concat,
    .gradient = concat_gradient,
    .place = place_concat,
    .cost = weft_costs_nothing,
};

weft_value *weft_concat(weft_builder *b, weft_value *const *parts, int count, int64_t axis) {
    if (count < 1)
        return weft_reject(b, "there is nothing to join");
    weft_axis_attributes attributes = {weft_axis(b, parts[0], axis)};
    return count == 1 ? parts[0] : weft_apply(b, &weft_op_concat, &attributes, NULL, parts, count);
}
