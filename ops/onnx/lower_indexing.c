/* The gathers that index several axes at once. Each becomes a gather from the flattened axes. */
#include "ops/onnx/rule.h"

/* Goes one axis further into flat positions. Looking the ids up among the axis's own indices
 * resolves the negative ones, and makes an error of one that would stray into another row. */
static weft_value *descend(weft_builder *b, weft_value *positions, int64_t size, weft_value *ids) {
    ids = weft_gather(b, weft_onnx_count_up(b, size), ids, 0);
    return positions ? weft_add(b, weft_scale(b, positions, (double)size), ids) : ids;
}

/* y[i, j] = x[i, ids[i, j]], for axis 1 */
static weft_value *lower_gather_elements(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *ids = node->inputs[1], *positions = NULL;
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 0));
    if (weft_failed(b) || ids->shape.rank != x->shape.rank)
        return weft_reject(b, "ids of shape %s must have as many axes as the data, %s",
                           WEFT_SHAPE_TEXT(&ids->shape), WEFT_SHAPE_TEXT(&x->shape));
    for (int i = 0; i < x->shape.rank; i++) {
        weft_value *own =
            weft_with_rank(b, weft_onnx_count_up(b, ids->shape.dims[i]), x->shape.rank);
        positions = descend(b, positions, x->shape.dims[i],
                            i == axis ? ids : weft_move_axis(b, own, -1, i));
    }
    return weft_gather(b, weft_reshape(b, x, weft_shape_flat_1d(&x->shape)), positions, 0);
}

/* y[i] = x[ids[i, 0], ids[i, 1], ...] */
static weft_value *lower_gather_nd(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0], *ids = node->inputs[1], *positions = NULL;
    int last = weft_axis(b, ids, -1);
    int64_t depth = ids->shape.dims[last];
    if (weft_onnx_int(b, node, "batch_dims", 0) != 0)
        return weft_reject(b, "attribute \"batch_dims\" is not 0, but weft implements only 0");
    if (weft_failed(b) || depth < 1 || depth > x->shape.rank)
        return weft_reject(b, "ids of shape %s cannot index data of shape %s",
                           WEFT_SHAPE_TEXT(&ids->shape), WEFT_SHAPE_TEXT(&x->shape));
    for (int i = 0; i < depth; i++)
        positions = descend(b, positions, x->shape.dims[i], weft_slice(b, ids, last, i, 1, 1));
    weft_shape table = weft_shape_flat_kd(&x->shape, x->shape.rank - (int)depth + 1);
    return weft_gather(b, weft_reshape(b, x, table),
                       weft_onnx_drop_axes(b, positions, INT64_C(1) << last), 0);
}

const weft_onnx_rule weft_onnx_indexing_rules[] = {
    {"GatherElements", 11, 2, 2, lower_gather_elements, 0},
    {"GatherND", 11, 2, 2, lower_gather_nd, 0},
    {0},
};
