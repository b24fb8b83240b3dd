/* Operators that read or write the elements that ids name. */
#include <math.h>

#include "onnx/lower/formulas.h"

/* The ids may be smaller than the data on the other axes, and then concern only its corner. */
static bool fits_corner(weft_builder *b, const weft_value *x, const weft_value *ids, int axis) {
    bool fits = ids->shape.rank == x->shape.rank;
    for (int i = 0; i < x->shape.rank; i++)
        fits = fits && (i == axis || ids->shape.dims[i] <= x->shape.dims[i]);
    if (!fits)
        weft_reject(b, "ids of shape %s must have as many axes as the data, %s, and fit within it",
                    WEFT_SHAPE_TEXT(&ids->shape), WEFT_SHAPE_TEXT(&x->shape));
    return !weft_failed(b);
}

/* y[i, j] = x[i, ids[i, j]], for axis 1 */
static weft_value *lower_gather_elements(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *ids = node->inputs[1];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 0));
    if (!fits_corner(b, x, ids, axis))
        return &b->poison;
    for (int i = 0; i < ids->shape.rank; i++)
        x = i == axis ? x : weft_slice(b, x, i, 0, ids->shape.dims[i], 1);
    return weft_gather_elements(b, x, ids, axis);
}

/* The mean of each element and its updates. That of integers is rounded down. */
static weft_value *scatter_mean(weft_builder *b, weft_value *x, weft_value *ids,
                                weft_value *updates, int axis) {
    if (x->dtype == WEFT_BOOL || updates->dtype != x->dtype)
        return weft_reject(b, "cannot take the mean of %s and %s", weft_dtype_name(x->dtype),
                           weft_dtype_name(updates->dtype));
    bool is_float = weft_dtype_is_float(x->dtype);
    weft_dtype wide = is_float || x->dtype == WEFT_U64 ? x->dtype : WEFT_I64;
    weft_value *sums = weft_cast(b, x, wide), *one = weft_scalar(b, wide, 1);
    sums = weft_scatter_elements(b, WEFT_ADD, sums, ids, weft_cast(b, updates, wide), axis);
    weft_value *counts =
        weft_scatter_elements(b, WEFT_ADD, weft_broadcast(b, one, x->shape), ids, one, axis);
    if (!is_float)
        sums = weft_sub(b, sums, weft_binary(b, WEFT_MOD, sums, counts));
    return weft_cast(b, weft_div(b, sums, counts), x->dtype);
}

/* Combines the updates with x as the node's "reduction" says. */
static weft_value *scatter(weft_builder *b, weft_onnx_call *node, weft_value *x, weft_value *ids,
                           weft_value *updates, int axis) {
    static const int64_t functions[] = {WEFT_REPLACE, WEFT_ADD, WEFT_MUL, WEFT_MAX, WEFT_MIN};
    int choice = weft_onnx_choice(
        b, node, "reduction",
        WEFT_ONNX_CHOICES("none", "add", "mul", "max", "min", node->opset >= 29 ? "mean" : NULL));
    return choice < WEFT_COUNT_OF(functions)
               ? weft_scatter_elements(b, functions[choice], x, ids, updates, axis)
               : scatter_mean(b, x, ids, updates, axis);
}

/* y[i, ids[i, j]] = updates[i, j], for axis 1 */
static weft_value *lower_scatter_elements(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *ids = node->inputs[1], *rests[WEFT_MAX_RANK] = {0};
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 0));
    if (!fits_corner(b, x, ids, axis) ||
        !weft_onnx_expect_shape(b, "updates", node->inputs[2], ids->shape))
        return &b->poison;
    for (int i = 0; i < ids->shape.rank; i++) {
        int64_t used = ids->shape.dims[i], left = x->shape.dims[i] - used;
        if (i == axis || left <= 0)
            continue;
        rests[i] = weft_slice(b, x, i, used, left, 1);
        x = weft_slice(b, x, i, 0, used, 1);
    }
    x = scatter(b, node, x, ids, node->inputs[2], axis);
    for (int i = ids->shape.rank - 1; i >= 0; i--)
        x = rests[i] ? weft_concat(b, WEFT_VALUES(x, rests[i]), i) : x;
    return x;
}

/* What the ids of GatherND and ScatterND select. Their last axis holds coordinates. */
typedef struct selection {
    weft_shape table;      /* x as [batches, the indexed axes, the rest] */
    weft_shape result;     /* of the gather */
    weft_value *positions; /* on the table's middle axis: [batches, selected, 1] */
} selection;

/* Looking coordinates up among an axis's own indices resolves the negative ones, and makes an error
 * of one that would stray into another row. */
static weft_value *flat_positions(weft_builder *b, const int64_t *sizes, weft_value *ids,
                                  int depth) {
    weft_value *positions = NULL;
    if (depth == 0) /* each names the whole tensor */
        return weft_pad(b, ids, -1, 0, 1);
    for (int i = 0; i < depth; i++) {
        weft_value *next = weft_slice(b, ids, -1, i, 1, 1);
        next = depth > 1 ? weft_gather(b, weft_onnx_count_up(b, sizes[i]), next, 0) : next;
        positions = i ? weft_add(b, weft_scale(b, positions, (double)sizes[i]), next) : next;
    }
    return positions;
}

static bool select_by(weft_builder *b, const weft_shape *x, weft_value *ids, int64_t batch_axes,
                      selection *s) {
    int last = weft_axis(b, ids, -1);
    int64_t depth = ids->shape.dims[last], dims[2 * WEFT_MAX_RANK];
    bool fits = batch_axes >= 0 && batch_axes <= last && depth <= x->rank - batch_axes;
    for (int i = 0; fits && i < batch_axes; i++)
        fits = ids->shape.dims[i] == x->dims[i];
    if (weft_failed(b) || !fits) {
        weft_reject(b, "ids of shape %s cannot index data of shape %s",
                    WEFT_SHAPE_TEXT(&ids->shape), WEFT_SHAPE_TEXT(x));
        return false;
    }
    int first = (int)batch_axes, end = first + (int)depth, rank = 0;
    for (int i = 0; i < last; i++)
        dims[rank++] = ids->shape.dims[i];
    for (int i = end; i < x->rank; i++)
        dims[rank++] = x->dims[i];
    s->table = weft_shape_flat_3d(x, first, end);
    s->positions =
        weft_reshape(b, flat_positions(b, x->dims + first, ids, (int)depth),
                     WEFT_SHAPE(s->table.dims[0], weft_shape_span(&ids->shape, first, last), 1));
    return weft_record(b, weft_shape_from(dims, rank, &s->result));
}

/* y[i] = x[ids[i, 0], ids[i, 1], ...] */
static weft_value *lower_gather_nd(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *y;
    int64_t batch_axes = weft_onnx_int(b, node, "batch_dims", 0);
    selection s;
    if (!select_by(b, &x->shape, node->inputs[1], batch_axes, &s))
        return &b->poison;
    if (batch_axes)
        y = weft_gather_elements(b, weft_reshape(b, x, s.table), s.positions, 1);
    else
        y = weft_gather(b, weft_reshape(b, x, weft_shape_flat_2d(&s.table, 2)), s.positions, 0);
    return weft_reshape(b, y, s.result);
}

/* y[ids[i, 0], ids[i, 1], ...] = updates[i] */
static weft_value *lower_scatter_nd(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *updates = node->inputs[2];
    selection s;
    if (!select_by(b, &x->shape, node->inputs[1], 0, &s) ||
        !weft_onnx_expect_shape(b, "updates", updates, s.result))
        return &b->poison;
    updates = weft_reshape(b, updates, WEFT_SHAPE(1, s.positions->shape.dims[1], s.table.dims[2]));
    weft_value *y = scatter(b, node, weft_reshape(b, x, s.table), s.positions, updates, 1);
    return weft_reshape(b, y, x->shape);
}

/* cache[n, ..., starts[n] + t, ...] = update[n, ..., t, ...] */
static weft_value *lower_tensor_scatter(weft_builder *b, weft_onnx_call *node) {
    weft_value *cache = node->inputs[0], *update = node->inputs[1], *starts = node->inputs[2];
    int axis = weft_axis(b, cache, weft_onnx_int(b, node, "axis", -2));
    weft_shape shape = cache->shape;
    shape.dims[axis] = update->shape.dims[axis];
    if (!weft_onnx_expect_shape(b, "update", update, shape))
        return &b->poison;
    weft_value *ids = weft_onnx_indices(b, &shape, axis);
    if (starts && weft_onnx_expect_shape(b, "write_indices", starts, WEFT_SHAPE(shape.dims[0])))
        ids = weft_add(b, ids, weft_onnx_along(b, starts, 0, shape.rank));
    if (weft_onnx_choice(b, node, "mode", WEFT_ONNX_CHOICES("linear", "circular")))
        ids = weft_binary(b, WEFT_MOD, ids,
                          weft_scalar_like(b, ids, (double)cache->shape.dims[axis]));
    return weft_scatter_elements(b, WEFT_REPLACE, cache, ids, update, axis);
}

/* y[t, n] = x[t < lengths[n] ? lengths[n] - 1 - t : t, n] */
static weft_value *lower_reverse_sequence(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *lengths = node->inputs[1];
    int batch = weft_axis(b, x, weft_onnx_int(b, node, "batch_axis", 1));
    int time = weft_axis(b, x, weft_onnx_int(b, node, "time_axis", 0));
    if (batch == time)
        return weft_reject(b, "\"batch_axis\" and \"time_axis\" are both %d", time);
    weft_onnx_expect_shape(b, "sequence_lens", lengths, WEFT_SHAPE(x->shape.dims[batch]));
    lengths = weft_onnx_along(b, weft_as_ids(b, lengths), batch, x->shape.rank);
    weft_value *t = weft_onnx_indices(b, &x->shape, time);
    weft_value *mirrored = weft_sub(b, weft_onnx_plus(b, lengths, -1), t);
    return weft_gather_elements(
        b, x, weft_select(b, weft_binary(b, WEFT_LESS, t, lengths), mirrored, t), time);
}

/* y[i, j] = values[ids[i] == j] */
static weft_value *lower_one_hot(weft_builder *b, weft_onnx_call *node) {
    weft_value *ids = weft_cast(b, node->inputs[0], WEFT_I64), *values = node->inputs[2];
    double depth = trunc(weft_onnx_known_number(b, node, 1, 1));
    if (!(depth >= 1 && depth <= WEFT_ONNX_MAX_TABLE))
        return weft_reject(b, "the depth is %g, but must be from 1 to 2^24", depth);
    weft_onnx_expect_shape(b, "values", values, WEFT_SHAPE(2));
    int64_t place = weft_onnx_int(b, node, "axis", -1);
    ids = weft_onnx_add_axis(b, ids, place);
    if (node->opset >= 11)
        ids = weft_select(b, weft_binary(b, WEFT_LESS, ids, weft_scalar_like(b, ids, 0)),
                          weft_onnx_plus(b, ids, depth), ids);
    weft_value *classes = weft_onnx_along(b, weft_onnx_count_up(b, (int64_t)depth),
                                          weft_axis(b, ids, place), ids->shape.rank);
    return weft_select(b, weft_binary(b, WEFT_EQUAL, ids, classes),
                       weft_slice(b, values, 0, 1, 1, 1), weft_slice(b, values, 0, 0, 1, 1));
}

const weft_onnx_rule weft_onnx_indexing_rules[] = {
    {"GatherElements", 11, 2, 2, lower_gather_elements, 0},
    {"GatherND", 11, 2, 2, lower_gather_nd, 0},
    {"OneHot", 9, 3, 3, lower_one_hot, 0},
    {"ReverseSequence", 10, 2, 2, lower_reverse_sequence, 0},
    {"Scatter", 9, 3, 3, lower_scatter_elements, 0},
    {"ScatterElements", 11, 3, 3, lower_scatter_elements, 0},
    {"ScatterND", 11, 3, 3, lower_scatter_nd, 0},
    {"TensorScatter", 24, 2, 3, lower_tensor_scatter, 0},
    {0},
};
