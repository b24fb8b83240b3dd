/* Operators that give a tensor's elements another shape or order, or repeat them. */
#include <inttypes.h>

#include "onnx/lower/formulas.h"

static weft_value *lower_identity(weft_builder *b, weft_onnx_call *node) {
    (void)b;
    return node->inputs[0];
}

/* In the target, 0 copies the input's size unless `allowzero`, and one -1 takes what is left. */
static weft_value *lower_reshape(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_onnx_list target = weft_onnx_known_ints(b, node, 1);
    bool zero_copies = !weft_onnx_flag(b, node, "allowzero", false);
    if (target.count > WEFT_MAX_RANK)
        return weft_reject(b, "makes %d axes, but the limit is %d", target.count, WEFT_MAX_RANK);
    weft_shape shape = {.rank = target.count};
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = target.items[axis];
        if (shape.dims[axis] == 0 && zero_copies && axis < x->shape.rank)
            shape.dims[axis] = x->shape.dims[axis];
        if (shape.dims[axis] == -1 && open < 0)
            shape.dims[open = axis] = 1;
    }
    if (!weft_record(b, weft_shape_check(&shape)))
        return &b->poison;
    if (open >= 0) {
        int64_t count = weft_shape_count(&x->shape), rest = weft_shape_count(&shape);
        shape.dims[open] = rest && count % rest == 0 ? count / rest : -1;
        if (shape.dims[open] < 0)
            return weft_reject(b, "cannot reshape %s to %s", WEFT_SHAPE_TEXT(&x->shape),
                               WEFT_SHAPE_TEXT(&shape));
    }
    return weft_reshape(b, x, shape);
}

static weft_value *lower_flatten(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int64_t axis = weft_onnx_int(b, node, "axis", 1);
    int cut = axis == x->shape.rank ? x->shape.rank : weft_axis(b, x, axis);
    return weft_reshape(b, x, weft_shape_flat_2d(&x->shape, cut));
}

static weft_value *lower_squeeze(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_onnx_list axes = weft_onnx_moved_ints(b, node, "axes", 1, 13);
    /* An empty input names no axis, but an empty attribute counts as left out. */
    bool named = node->opset < 13 ? axes.count > 0 : axes.items != NULL;
    return named ? weft_onnx_drop_axes(b, x, weft_onnx_axes(b, axes, x->shape.rank))
                 : weft_reshape(b, x, weft_shape_squeezed(&x->shape));
}

static weft_value *lower_unsqueeze(weft_builder *b, weft_onnx_call *node) {
    weft_onnx_list list = weft_onnx_moved_ints(b, node, "axes", 1, 13);
    if (!list.items)
        return weft_reject(b, "\"axes\" is missing");
    return weft_onnx_add_axes(b, node->inputs[0], list);
}

static weft_value *lower_transpose(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_onnx_list order = weft_onnx_ints(b, node, "perm");
    int64_t axes[WEFT_MAX_RANK] = {0};
    if (order.items && !weft_onnx_expect_count(b, "perm", order, x->shape.rank))
        return &b->poison;
    weft_onnx_axes(b, order, x->shape.rank);
    for (int i = 0; i < x->shape.rank; i++)
        axes[i] = order.items ? weft_axis(b, x, order.items[i]) : x->shape.rank - 1 - i;
    return weft_transpose(b, x, axes);
}

static weft_value *lower_expand(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_shape target = weft_onnx_known_shape(b, node, 1), shape;
    if (!weft_shape_broadcast(&x->shape, &target, &shape))
        return weft_reject(b, "cannot expand %s to %s", WEFT_SHAPE_TEXT(&x->shape),
                           WEFT_SHAPE_TEXT(&target));
    return weft_broadcast(b, x, shape);
}

/* Each axis is tiled by broadcasting along a new one before it. */
static weft_value *lower_tile(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_onnx_list repeats = weft_onnx_known_ints(b, node, 1);
    weft_onnx_expect_count(b, "repeats", repeats, x->shape.rank);
    for (int axis = 0; axis < repeats.count && !weft_failed(b); axis++) {
        weft_shape tiled = x->shape, spread = weft_shape_flat_3d(&x->shape, axis, axis);
        x = weft_reshape(b, x, spread);
        spread.dims[1] = repeats.items[axis];
        if (!weft_record(b, weft_shape_check(&spread)))
            break;
        if (__builtin_mul_overflow(tiled.dims[axis], spread.dims[1], &tiled.dims[axis]))
            return weft_reject(b, "repeats axis %d too often", axis);
        x = weft_reshape(b, weft_broadcast(b, x, spread), tiled);
    }
    return x;
}

/* The side of a block, or 0 if it is rejected. */
static int64_t block_of(weft_builder *b, weft_onnx_call *node) {
    int64_t block = weft_onnx_required_int(b, node, "blocksize");
    if (block < 1 || block > INT16_MAX)
        weft_reject(b, "attribute \"blocksize\" is %" PRId64 ", outside 1 to %d", block, INT16_MAX);
    return weft_onnx_expect_rank(b, node->inputs[0], 4, 4, "[N, C, H, W]") ? block : 0;
}

/* Each pixel becomes a block. Its place in the block is the outer factor of the channels in mode
 * DCR, and the inner one in CRD. */
static weft_value *lower_depth_to_space(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int64_t k = block_of(b, node);
    if (!k)
        return &b->poison;
    int64_t n = x->shape.dims[0], c = x->shape.dims[1] / (k * k);
    int64_t h = x->shape.dims[2], w = x->shape.dims[3];
    if (weft_onnx_choice(b, node, "mode", WEFT_ONNX_CHOICES("DCR", "CRD")))
        x = weft_transpose(b, weft_reshape(b, x, WEFT_SHAPE(n, c, k, k, h, w)),
                           (const int64_t[]){0, 1, 4, 2, 5, 3});
    else
        x = weft_transpose(b, weft_reshape(b, x, WEFT_SHAPE(n, k, k, c, h, w)),
                           (const int64_t[]){0, 3, 4, 1, 5, 2});
    return weft_reshape(b, x, WEFT_SHAPE(n, c, h * k, w * k));
}

/* The inverse of DepthToSpace. Before opset 28 the mode is DCR. */
static weft_value *lower_space_to_depth(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int64_t k = block_of(b, node);
    if (!k)
        return &b->poison;
    int64_t n = x->shape.dims[0], c = x->shape.dims[1];
    int64_t h = x->shape.dims[2] / k, w = x->shape.dims[3] / k;
    static const int64_t orders[][6] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}};
    int mode =
        node->opset >= 28 ? weft_onnx_choice(b, node, "mode", WEFT_ONNX_CHOICES("DCR", "CRD")) : 0;
    x = weft_transpose(b, weft_reshape(b, x, WEFT_SHAPE(n, c, h, k, w, k)), orders[mode]);
    return weft_failed(b) ? x : weft_reshape(b, x, WEFT_SHAPE(n, k * k * c, h, w));
}

const weft_onnx_rule weft_onnx_shape_rules[] = {
    {"DepthToSpace", 1, 1, 1, lower_depth_to_space, 0},
    {"Expand", 8, 2, 2, lower_expand, 0},
    {"Flatten", 1, 1, 1, lower_flatten, 0},
    {"Identity", 1, 1, 1, lower_identity, WEFT_ONNX_ON_EITHER},
    {"Reshape", 5, 2, 2, lower_reshape, 0},
    {"SpaceToDepth", 1, 1, 1, lower_space_to_depth, 0},
    {"Squeeze", 1, 1, 2, lower_squeeze, 0},
    {"Tile", 6, 2, 2, lower_tile, 0},
    {"Transpose", 1, 1, 1, lower_transpose, 0},
    {"Unsqueeze", 1, 1, 2, lower_unsqueeze, 0},
    {0},
};
