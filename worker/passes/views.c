/* Folding the transposes, slices and concats around attention into views, on a rank's own graph.
 *
 * A node that reads an exchange's result stays, so that all ranks still wait in one order. */
#include "ops/fused/views.h"

#include <string.h>

#include "graph/edit.h"
#include "ops/movement.h"
#include "worker/passes/passes.h"

enum {
    MASK = 3,
    DY
};

/* `image` says where each element of a tensor lies in another. Moves a view of the first there, if
 * it can: each of its axes must run along one of the tensor's, and never wrap into the next. */
static bool carry(weft_view *view, const weft_view *image) {
    weft_view moved = *view;
    int64_t unit = 1;
    moved.start = image->start;
    for (int64_t axis = image->rank - 1; axis >= 0; unit *= image->dims[axis--]) {
        int64_t size = image->dims[axis], index = view->start / unit % size;
        moved.start += index * image->strides[axis];
        for (int i = 0; i < view->rank; i++) {
            int64_t step = view->strides[i] / unit;
            if (view->dims[i] == 1 || step == 0 || step >= size)
                continue;
            index += (view->dims[i] - 1) * step;
            if (view->strides[i] % unit || index >= size)
                return false;
            moved.strides[i] = step * image->strides[axis];
        }
    }
    if (moved.strides[moved.rank - 1] != 1)
        return false;
    *view = moved;
    return true;
}

/* Where a transpose's output lies in its input, or with `forward` its input in its output. */
static weft_view transposed(const weft_node *node, bool forward) {
    const int64_t *axes = ((const weft_transpose_attributes *)node->attributes)->axes;
    weft_view x = weft_whole_view(0, &node->inputs[0]->shape);
    weft_view y = weft_whole_view(0, &node->outputs[0]->shape), image = forward ? x : y;
    for (int i = 0; i < y.rank; i++)
        image.strides[forward ? axes[i] : i] = forward ? y.strides[i] : x.strides[axes[i]];
    return image;
}

/* Where `part` lies in `whole`, from `start` on along the axis. */
static weft_view piece(const weft_value *whole, const weft_value *part, int64_t axis,
                       int64_t start) {
    weft_view image = weft_whole_view(0, &whole->shape);
    image.start = start * image.strides[axis];
    image.dims[axis] = part->shape.dims[axis];
    return image;
}

static bool carry_back(weft_view *view, const weft_node *node, bool through_slices) {
    const weft_slice_attributes *slice = node->attributes;
    weft_view image;
    if (node->op == &weft_op_transpose)
        image = transposed(node, false);
    else if (node->op == &weft_op_slice && through_slices && slice->step == 1)
        image = piece(node->inputs[0], node->outputs[0], slice->axis, slice->start);
    else
        return node->op->is_view;
    return carry(view, &image);
}

static bool is_exchanged(const weft_value *x) {
    return x->producer && x->producer->op->exchanges;
}

/* The earliest value of which x is a view. */
static weft_value *source_of(weft_value *x, int input, bool through_slices, weft_view *view) {
    *view = weft_whole_view(input, &x->shape);
    while (x->producer && x->producer->input_count == 1 && !is_exchanged(x->producer->inputs[0]) &&
           carry_back(view, x->producer, through_slices))
        x = x->producer->inputs[0];
    return x;
}

/* Has the node read `source`, and drops the nodes in between that nothing else reads. */
static void redirect(weft_edit *edit, weft_node *node, int input, weft_value *source) {
    const weft_value *x = node->inputs[input];
    weft_edit_set_input(edit, node, input, source);
    for (; x != source && weft_edit_reads(edit, x) == 0; x = x->producer->inputs[0])
        weft_edit_drop(edit, x->producer);
}

/* A slice keeps its whole tensor until the backward pass, which is free only if q, k and v are all
 * cut from it. */
static void fold_inputs(weft_edit *edit, weft_node *node, weft_attention_views *views) {
    weft_value *sources[MASK];
    for (int i = 0; i < MASK; i++)
        sources[i] = source_of(node->inputs[i], i, true, &views->inputs[i]);
    bool fused = sources[0] == sources[1] && sources[0] == sources[2];
    for (int i = 0; i < node->op->min_inputs; i++) {
        if (i == MASK)
            views->inputs[i] = weft_whole_view(i, &node->inputs[i]->shape);
        else
            redirect(edit, node, i,
                     source_of(node->inputs[i], i, fused || i == DY, &views->inputs[i]));
    }
}

/* The last value that y is only rearranged into, with `count` views of it. */
static weft_value *follow(weft_edit *edit, weft_value *y, weft_view *views, int count) {
    for (const weft_node *node; (node = weft_only_reader(edit, y)) != NULL; y = node->outputs[0]) {
        if (node->op == &weft_op_transpose) {
            weft_view image = transposed(node, true), moved[WEFT_MAX_OUTPUTS];
            for (int i = 0; i < count; i++) {
                moved[i] = views[i];
                if (!carry(&moved[i], &image))
                    return y;
            }
            for (int i = 0; i < count; i++)
                views[i] = moved[i];
        } else if (!node->op->is_view) {
            break;
        }
        weft_edit_drop(edit, node);
    }
    return y;
}

/* If a concat reads all the node's outputs and nothing else, its result becomes the only one. */
static void fold_concat(weft_edit *edit, weft_node *node, weft_attention_views *views) {
    const weft_node *concat = weft_only_reader(edit, node->outputs[0]);
    if (!concat || concat->op != &weft_op_concat || concat->input_count != node->output_count)
        return;
    int64_t axis = ((const weft_axis_attributes *)concat->attributes)->axis;
    weft_attention_views joined = *views;
    for (int i = 0; i < node->output_count; i++) {
        if (weft_only_reader(edit, node->outputs[i]) != concat)
            return;
        int64_t start = 0;
        for (weft_value *const *part = concat->inputs; *part != node->outputs[i]; part++)
            start += (*part)->shape.dims[axis];
        weft_view image = piece(concat->outputs[0], node->outputs[i], axis, start);
        joined.outputs[i].operand = 0;
        if (!carry(&joined.outputs[i], &image))
            return;
    }
    *views = joined;
    weft_edit_drop(edit, concat);
    node->outputs[0] = follow(edit, concat->outputs[0], views->outputs, node->output_count);
    node->output_count = 1;
}

static void fold_attention(weft_edit *edit, weft_node *node) {
    weft_attention_views views = {.attention =
                                      *(const weft_attention_attributes *)node->attributes};
    fold_inputs(edit, node, &views);
    weft_value *outputs[WEFT_MAX_OUTPUTS];
    memcpy(outputs, node->outputs, (size_t)node->output_count * sizeof(weft_value *));
    weft_node folded = *node;
    folded.op = node->op == &weft_op_attention ? &weft_op_attention_in_views
                                               : &weft_op_attention_grad_in_views;
    folded.attributes = &views;
    folded.outputs = outputs;
    for (int i = 0; i < node->output_count; i++) {
        views.outputs[i] = weft_whole_view(i, &node->outputs[i]->shape);
        outputs[i] = follow(edit, node->outputs[i], &views.outputs[i], 1);
    }
    fold_concat(edit, &folded, &views);
    weft_edit_rewrite(edit, node, &folded);
}

static weft_status fold(weft_arena *scratch, weft_graph *graph) {
    weft_edit edit;
    WEFT_TRY(weft_edit_start(scratch, graph, &edit));
    for (int n = 0; n < graph->node_count; n++) {
        weft_node *node = graph->nodes[n];
        if ((node->op == &weft_op_attention || node->op == &weft_op_attention_grad) &&
            weft_shape_count(&node->outputs[0]->shape) > 0)
            fold_attention(&edit, node);
    }
    return weft_edit_finish(&edit);
}

weft_status weft_fold_views(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status =
        weft_device_has_kernel(device, &weft_op_attention_in_views) ? fold(&scratch, graph) : NULL;
    weft_arena_release(&scratch);
    return status;
}
