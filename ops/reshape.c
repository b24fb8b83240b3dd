/* The ops that rearrange a whole tensor: copy, detach, reshape, broadcast and transpose. */
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/rules.h"

static weft_status infer_copy(weft_node *node) {
    return weft_set_output(node, 0, weft_input_shape(node, 0));
}

/* Also copy's. */
static void reshape_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                             weft_value **dx) {
    dx[0] = weft_reshape(b, dy[0], node->inputs[0]->shape);
}

/* In row-major order a split is (elements before) x extent x (elements after). It survives if one
 * axis of the other shape contains its middle factor. */
static void place_reshape(const weft_node *node, weft_placing *placing) {
    const weft_placement *given = &placing->given;
    const weft_shape *from = &weft_node_operand(node, placing->operand)->shape;
    const weft_shape *to = &weft_node_operand(node, !placing->operand)->shape;
    weft_place_all(placing, WEFT_TERM);
    if (given->kind != WEFT_SPLIT || weft_shape_count(from) == 0)
        return;
    int64_t extent = given->bounds[given->parts];
    int64_t outer = weft_shape_span(from, 0, given->axis) * given->outer;
    for (int axis = 0; axis < to->rank; outer /= to->dims[axis++]) {
        if (to->dims[axis] % (outer * extent) == 0) {
            weft_placement *other = &placing->placements[!placing->operand];
            *other = placing->placements[placing->operand] = *given;
            other->axis = axis;
            other->outer = outer;
            other->inner = to->dims[axis] / (outer * extent);
            placing->found = true;
        }
        if (placing->found || outer % to->dims[axis])
            return;
    }
}

const weft_op_def weft_op_copy = {
    .name = "copy",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .elementwise = true,
    .moves_data = true,
    .rearranges = true,
    .infer = infer_copy,
    .gradient = reshape_gradient,
    .place = weft_place_linear,
    .cost = weft_costs_nothing,
};

const weft_op_def weft_op_detach = {
    .name = "detach",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .detaches = true,
    .elementwise = true,
    .moves_data = true,
    .rearranges = true,
    .infer = infer_copy,
    .place = weft_place_linear,
    .cost = weft_costs_nothing,
};

weft_value *weft_detach(weft_builder *b, weft_value *x) {
    return weft_apply(b, &weft_op_detach, NULL, NULL, WEFT_VALUES(x));
}

static weft_status infer_reshape(weft_node *node) {
    const weft_shape *from = weft_input_shape(node, 0), *to = &node->outputs[0]->shape;
    if (weft_shape_count(from) != weft_shape_count(to))
        return weft_refuse("cannot reshape %s to %s", WEFT_SHAPE_TEXT(from), WEFT_SHAPE_TEXT(to));
    return weft_set_output(node, 0, to);
}

const weft_op_def weft_op_reshape = {
    .name = "reshape",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .moves_data = true,
    .rearranges = true,
    .is_view = true,
    .positional = true,
    .infer = infer_reshape,
    .gradient = reshape_gradient,
    .place = place_reshape,
    .cost = weft_costs_nothing,
};

weft_value *weft_reshape(weft_builder *b, weft_value *x, weft_shape shape) {
    if (weft_shape_equal(&x->shape, &shape))
        return x;
    return weft_apply(b, &weft_op_reshape, NULL, &shape, WEFT_VALUES(x));
}

weft_value *weft_with_rank(weft_builder *b, weft_value *x, int rank) {
    if (rank > WEFT_MAX_RANK)
        return weft_reject(b, "a tensor has %d axes; the limit is %d", rank, WEFT_MAX_RANK);
    return x->shape.rank >= rank ? x : weft_reshape(b, x, weft_shape_flat_kd(&x->shape, rank));
}

static weft_status infer_broadcast(weft_node *node) {
    const weft_shape *from = weft_input_shape(node, 0), *to = &node->outputs[0]->shape;
    weft_shape joined;
    if (from->rank != to->rank || !weft_shape_broadcast(from, to, &joined) ||
        !weft_shape_equal(&joined, to))
        return weft_refuse("cannot broadcast %s to %s", WEFT_SHAPE_TEXT(from), WEFT_SHAPE_TEXT(to));
    return weft_set_output(node, 0, to);
}

static void broadcast_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                               weft_value **dx) {
    dx[0] = weft_sum_to(b, dy[0], weft_input_shape(node, 0));
}

const weft_op_def weft_op_broadcast = {
    .name = "broadcast",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .elementwise = true,
    .moves_data = true,
    .infer = infer_broadcast,
    .gradient = broadcast_gradient,
    .place = weft_place_pointwise,
    .cost = weft_costs_nothing,
};

weft_value *weft_broadcast(weft_builder *b, weft_value *x, weft_shape shape) {
    x = weft_with_rank(b, x, shape.rank);
    if (weft_shape_equal(&x->shape, &shape))
        return x;
    return weft_apply(b, &weft_op_broadcast, NULL, &shape, WEFT_VALUES(x));
}

static weft_status infer_transpose(weft_node *node) {
    const int64_t *axes = ((const weft_transpose_attributes *)node->attributes)->axes;
    const weft_shape *from = weft_input_shape(node, 0);
    weft_shape to = *from;
    bool seen[WEFT_MAX_RANK] = {0};
    for (int i = 0; i < from->rank; i++) {
        if (axes[i] < 0 || axes[i] >= from->rank || seen[axes[i]])
            return weft_refuse("a transpose of %s must name each axis once", WEFT_SHAPE_TEXT(from));
        seen[axes[i]] = true;
        to.dims[i] = from->dims[axes[i]];
    }
    return weft_set_output(node, 0, &to);
}

static void transpose_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                               weft_value **dx) {
    const int64_t *axes = ((const weft_transpose_attributes *)node->attributes)->axes;
    int64_t inverse[WEFT_MAX_RANK] = {0};
    for (int i = 0; i < dy[0]->shape.rank; i++)
        inverse[axes[i]] = i;
    dx[0] = weft_transpose(b, dy[0], inverse);
}

static void place_transpose(const weft_node *node, weft_placing *placing) {
    const int64_t *axes = ((const weft_transpose_attributes *)node->attributes)->axes;
    for (int i = 0; i < node->outputs[0]->shape.rank; i++)
        weft_place_option(placing, WEFT_AXES((int)axes[i]), WEFT_AXES(i));
    weft_place_all(placing, WEFT_TERM);
}

const weft_op_def weft_op_transpose = {
    .name = "transpose",
    .attributes_size = sizeof(weft_transpose_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .moves_data = true,
    .rearranges = true,
    .infer = infer_transpose,
    .gradient = transpose_gradient,
    .place = place_transpose,
    .cost = weft_costs_nothing,
};

weft_value *weft_transpose(weft_builder *b, weft_value *x, const int64_t *axes) {
    weft_transpose_attributes attributes = {0};
    bool moves = false;
    for (int i = 0; i < x->shape.rank; i++) {
        attributes.axes[i] = axes[i];
        moves = moves || axes[i] != i;
    }
    return moves ? weft_apply(b, &weft_op_transpose, &attributes, NULL, WEFT_VALUES(x)) : x;
}

weft_value *weft_move_axis(weft_builder *b, weft_value *x, int64_t from, int64_t to) {
    int source = weft_axis(b, x, from), target = weft_axis(b, x, to);
    int64_t axes[WEFT_MAX_RANK] = {0};
    for (int i = 0, next = 0; i < x->shape.rank; i++) {
        next += next == source;
        axes[i] = i == target ? source : next++;
    }
    return weft_transpose(b, x, axes);
}
