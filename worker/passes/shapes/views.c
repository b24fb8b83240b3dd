/* Folding the transposes, slices and concats around attention into views, on a rank's own graph.
 *
 * A node that reads an exchange's result stays, so that all ranks still wait in one order. */
#include "ops/fused/views.h"

#include "graph/edit.h"
#include "ops/movement.h"
#include "worker/passes/passes.h"

enum {
    MASK = 3,
    DY,
    Y,
    STATISTICS,
    MOST_INPUTS = STATISTICS + 2,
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

/* A node as it would be on views. Planning one leaves the graph as it is. */
typedef struct folding {
    weft_node *node;
    weft_attention_views views;
    weft_value *inputs[MOST_INPUTS], *outputs[WEFT_MAX_OUTPUTS];
    int input_count, output_count;
} folding;

/* A slice keeps its whole tensor until the backward pass, which is free only if q, k and v are all
 * cut from it. */
static void plan_inputs(folding *f) {
    const weft_node *node = f->node;
    weft_view *views = f->views.inputs;
    weft_value *sources[MASK];
    for (int i = 0; i < MASK; i++)
        sources[i] = source_of(node->inputs[i], i, true, &views[i]);
    bool fused = sources[0] == sources[1] && sources[0] == sources[2];
    for (int i = 0; i < node->input_count; i++) {
        f->inputs[i] = node->inputs[i];
        if (i == MASK)
            views[i] = weft_whole_view(i, &node->inputs[i]->shape);
        else if (i < node->op->min_inputs)
            f->inputs[i] = source_of(node->inputs[i], i, fused || i == DY, &views[i]);
    }
}

/* The last value that y is only rearranged into, with `count` views of it. */
static weft_value *follow(const weft_edit *edit, weft_value *y, weft_view *views, int count) {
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
    }
    return y;
}

/* If a concat reads all the outputs and nothing else, its result becomes the only one. */
static void plan_concat(const weft_edit *edit, folding *f) {
    const weft_node *concat = weft_only_reader(edit, f->outputs[0]);
    if (!concat || concat->op != &weft_op_concat || concat->input_count != f->output_count)
        return;
    int64_t axis = ((const weft_axis_attributes *)concat->attributes)->axis;
    weft_attention_views joined = f->views;
    for (int i = 0; i < f->output_count; i++) {
        if (weft_only_reader(edit, f->outputs[i]) != concat)
            return;
        int64_t start = 0;
        for (weft_value *const *part = concat->inputs; *part != f->outputs[i]; part++)
            start += (*part)->shape.dims[axis];
        weft_view image = piece(concat->outputs[0], f->outputs[i], axis, start);
        joined.outputs[i].operand = 0;
        if (!carry(&joined.outputs[i], &image))
            return;
    }
    f->views = joined;
    f->outputs[0] = follow(edit, concat->outputs[0], f->views.outputs, f->output_count);
    f->output_count = 1;
}

static bool is_replicated(const weft_mesh *mesh, const weft_value *y) {
    for (int axis = 0; axis < WEFT_PLACED_AXES; axis++)
        if (mesh->sizes[axis] > 1 && y->placements[axis].kind != WEFT_SPLIT)
            return true;
    return false;
}

static folding plan_folding(const weft_edit *edit, const weft_mesh *mesh, weft_node *node) {
    folding f = {.node = node,
                 .views.attention = *(const weft_attention_attributes *)node->attributes,
                 .views.replicated = is_replicated(mesh, node->outputs[0]),
                 .input_count = node->input_count,
                 .output_count = node->output_count};
    plan_inputs(&f);
    for (int i = 0; i < node->output_count; i++) {
        f.views.outputs[i] = weft_whole_view(i, &node->outputs[i]->shape);
        f.outputs[i] = follow(edit, node->outputs[i], &f.views.outputs[i], 1);
    }
    plan_concat(edit, &f);
    return f;
}

/* The result points into `f`. */
static weft_node node_of(folding *f, const weft_op_def *op) {
    weft_node like = *f->node;
    like.op = op;
    like.attributes = &f->views;
    like.inputs = f->inputs;
    like.outputs = f->outputs;
    like.input_count = f->input_count;
    like.output_count = f->output_count;
    return like;
}

static bool is_supported(const weft_device *device, folding *f, const weft_op_def *op) {
    weft_node like = node_of(f, op);
    return weft_has_kernel_for(device, &like);
}

/* Drops the nodes that make y of the results of `node`. */
static void drop_between(weft_edit *edit, const weft_node *node, const weft_value *y) {
    for (; y->producer != node; y = y->producer->inputs[0]) {
        weft_edit_drop(edit, y->producer);
        for (int i = 1; i < y->producer->input_count; i++)
            drop_between(edit, node, y->producer->inputs[i]);
    }
}

/* Has the node read `source`, and drops the nodes in between that nothing else reads. */
static void redirect(weft_edit *edit, weft_node *node, int input, weft_value *source) {
    const weft_value *x = node->inputs[input];
    weft_edit_set_input(edit, node, input, source);
    for (; x != source && weft_edit_reads(edit, x) == 0; x = x->producer->inputs[0])
        weft_edit_drop(edit, x->producer);
}

static void carry_out(weft_edit *edit, folding *f, const weft_op_def *op) {
    for (int i = 0; i < f->node->op->min_inputs; i++)
        redirect(edit, f->node, i, f->inputs[i]);
    for (int i = 0; i < f->output_count - op->saved; i++)
        drop_between(edit, f->node, f->outputs[i]);
    weft_node like = node_of(f, op);
    weft_edit_rewrite(edit, f->node, &like);
}

/* Makes a forward node and its backward one a pair that shares y and the statistics, if the device
 * has kernels for both. */
static weft_status fold_pair(const weft_device *device, weft_edit *edit, folding forward,
                             folding backward) {
    weft_value *y = forward.outputs[0];
    weft_value statistics = {
        .dtype = WEFT_F32, .shape = forward.node->outputs[0]->shape, .micro_batch = y->micro_batch};
    statistics.shape.dims[statistics.shape.rank - 1] = 1;
    forward.outputs[forward.output_count++] = &statistics;
    backward.inputs[STATISTICS + 1] = backward.inputs[DY + 1]; /* dropout's key */
    backward.inputs[Y] = y;
    backward.inputs[STATISTICS] = &statistics;
    backward.input_count += 2;
    backward.views.inputs[Y] = forward.views.outputs[0];
    backward.views.inputs[Y].operand = Y;
    if (!is_supported(device, &forward, &weft_op_flash_attention) ||
        !is_supported(device, &backward, &weft_op_flash_attention_grad))
        return NULL;
    WEFT_TRY(weft_graph_add_value(edit->graph, &statistics, &forward.outputs[1]));
    backward.inputs[STATISTICS] = forward.outputs[1];
    carry_out(edit, &forward, &weft_op_flash_attention);
    carry_out(edit, &backward, &weft_op_flash_attention_grad);
    return NULL;
}

static bool is_foldable(const weft_node *node) {
    return (node->op == &weft_op_attention || node->op == &weft_op_attention_grad) &&
           weft_shape_count(&node->outputs[0]->shape) > 0;
}

static weft_status fold(weft_arena *scratch, const weft_device *device, const weft_mesh *mesh,
                        weft_graph *graph) {
    weft_edit edit;
    weft_node **backward; /* by forward node */
    WEFT_TRY(weft_edit_start(scratch, graph, &edit));
    WEFT_TRY_NEW(scratch, backward, graph->node_count);
    for (int n = 0; n < graph->node_count; n++)
        if (is_foldable(graph->nodes[n]) && graph->nodes[n]->forward)
            backward[graph->nodes[n]->forward->id] = graph->nodes[n];
    for (int n = 0; n < graph->node_count; n++) {
        weft_node *node = graph->nodes[n];
        if (backward[n] && is_foldable(node))
            WEFT_TRY(fold_pair(device, &edit, plan_folding(&edit, mesh, node),
                               plan_folding(&edit, mesh, backward[n])));
        if (!is_foldable(node))
            continue;
        folding f = plan_folding(&edit, mesh, node);
        const weft_op_def *op = node->op == &weft_op_attention ? &weft_op_attention_in_views
                                                               : &weft_op_attention_grad_in_views;
        if (is_supported(device, &f, op))
            carry_out(&edit, &f, op);
    }
    return weft_edit_finish(&edit);
}

weft_status weft_fold_views(const weft_device *device, const weft_mesh *mesh, weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = fold(&scratch, device, mesh, graph);
    weft_arena_release(&scratch);
    return status;
}
