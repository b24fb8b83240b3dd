/* Sparing a language model's last layer the rows whose labels are ignored, which are padding, a
 * prompt, or the tokens that were not masked.
 *
 * The layer's input is sorted so that the labelled rows come first, its three products stop after
 * those, and the losses and the input's gradient are put back in order. Ranks may decide
 * differently, so no start of an exchange, and no first read of its result, passes another.
 *
 * The count is known only on the device, so a GPU has no kernels for this and the pass does
 * nothing. */
#include "graph/edit.h"
#include "ops/ops.h"
#include "worker/passes/passes.h"
#include "worker/passes/reshapes.h"
#include "worker/passes/rows/leading.h"

enum {
    /* With fewer, the products are not worth preparing in several sizes. */
    FEWEST_ROWS = 128,
    FEWEST_CLASSES = 1024,
    MOST_MOVED = 32, /* of the nodes that compute the labels */
};

typedef enum part {
    UNRELATED,
    MOVED, /* computes the labels, and has to go before the layer */
    LAYER,
    LOSS,
    LOSS_GRADIENT,
    INPUT_GRADIENT,
    WEIGHT_GRADIENT,
} part;

typedef struct head {
    weft_graph *graph;
    weft_node *layer, *loss;
    weft_value *x, *labels;
    part *parts; /* by node */
    int moved;

    weft_edit edit;
    weft_builder b;
    weft_value *sorted_x, *sorted_labels, *order, *places, *count;
} head;

static const weft_matmul_attributes *as_product(const weft_node *node) {
    bool is = node && node->op == &weft_op_matmul && node->outputs[0]->shape.rank == 2;
    return is ? node->attributes : NULL;
}

static bool mark_labels(head *h, const weft_value *x) {
    const weft_node *node = x->producer;
    if (!node || h->parts[node->id] == MOVED)
        return true;
    if (node->op->exchanges || node->id < h->layer->id)
        return !node->op->exchanges;
    if (node == h->layer || node->op->mutates || node->op->opaque || ++h->moved > MOST_MOVED)
        return false;
    h->parts[node->id] = MOVED;
    for (int i = 0; i < node->input_count; i++)
        if (!mark_labels(h, node->inputs[i]))
            return false;
    return true;
}

/* These two say whether a node can read that input with its rows sorted. */

static bool reads_logits(head *h, const weft_node *node, int input) {
    if (node->op == &weft_op_cross_entropy_grad && node->inputs[2] == h->labels &&
        node->inputs[3] == h->loss->outputs[1] && input != 0)
        h->parts[node->id] = LOSS_GRADIENT;
    return h->parts[node->id] == LOSS_GRADIENT || node == h->loss;
}

static bool reads_gradient(head *h, const weft_node *node, int input) {
    const weft_matmul_attributes *product = as_product(node);
    if (!weft_shape_equal(&node->inputs[input]->shape, &h->layer->outputs[0]->shape))
        return false;
    if (node->op == &weft_op_reduce)
        return ((const weft_reduce_attributes *)node->attributes)->axes & 1;
    if (!product || node->input_count > 2 || node->inputs[0] == node->inputs[1])
        return false;
    h->parts[node->id] = product->transpose_a ? WEIGHT_GRADIENT : INPUT_GRADIENT;
    return product->transpose_a ? !product->transpose_b && node->inputs[!input] == h->x
                                : input == 0;
}

static bool is_logits(const head *h, const weft_value *x) {
    return weft_without_views(x)->producer == h->layer ||
           weft_without_views(x) == h->loss->outputs[1];
}

static bool is_gradient(const head *h, const weft_value *x) {
    const weft_node *node = weft_without_views(x)->producer;
    return node && h->parts[node->id] == LOSS_GRADIENT;
}

/* Whether all that sees the logits, or their gradient, is known. */
static bool mark_readers(head *h) {
    h->parts[h->layer->id] = LAYER;
    h->parts[h->loss->id] = LOSS;
    for (int n = h->layer->id + 1; n < h->graph->node_count; n++) {
        const weft_node *node = h->graph->nodes[n];
        for (int i = 0; i < node->input_count && !node->op->is_view; i++)
            if ((is_logits(h, node->inputs[i]) && !reads_logits(h, node, i)) ||
                (is_gradient(h, node->inputs[i]) && !reads_gradient(h, node, i)))
                return false;
    }
    for (const weft_output *y = h->graph->outputs; y < h->graph->outputs + h->graph->output_count;
         y++)
        if (is_logits(h, y->value) || is_gradient(h, y->value))
            return false;
    return true;
}

static weft_value *sorted(head *h, weft_value *x) {
    return weft_apply(&h->b, &weft_op_gather, &(weft_axis_attributes){0}, NULL,
                      WEFT_VALUES(x, h->order));
}

/* For a node whose first output has become sorted: adds the gather that restores the order. */
static weft_status restore_order(head *h, weft_node *node) {
    weft_value *restored = node->outputs[0];
    weft_node *gather;
    WEFT_TRY(weft_graph_add_value(h->graph, restored, &node->outputs[0]));
    node->outputs[0]->producer = node;
    weft_node like = *node;
    like.op = &weft_op_gather;
    like.attributes = &(weft_axis_attributes){0};
    like.inputs = (weft_value *[]){node->outputs[0], h->places};
    like.outputs = &restored;
    like.input_count = 2;
    like.output_count = 1;
    like.forward = NULL;
    WEFT_TRY(weft_graph_add_node(h->graph, &like, &gather));
    weft_edit_insert_after(&h->edit, node);
    return NULL;
}

/* Makes the product stop after the labelled rows. */
static void shorten(head *h, weft_node *product, bool clears) {
    weft_leading_attributes attributes = {*as_product(product), clears};
    weft_value *inputs[4];
    weft_node like = *product;
    for (int i = 0; i < product->input_count; i++)
        inputs[i] = product->inputs[i];
    inputs[like.input_count++] = h->count;
    like.op = &weft_op_leading_matmul;
    like.attributes = &attributes;
    like.inputs = inputs;
    like.forward = NULL;
    weft_edit_rewrite(&h->edit, product, &like);
}

static weft_status rewrite_node(head *h, weft_node *node, part role) {
    weft_edit *edit = &h->edit;
    h->b.section = node->section;
    h->b.origin = node->origin;
    if (role == LAYER) {
        const weft_node *sort =
            weft_emit(&h->b, &weft_op_labelled_first, NULL, NULL, &h->labels, 1);
        h->order = sort->outputs[0];
        h->places = sort->outputs[1];
        h->count = sort->outputs[2];
        h->sorted_labels = sorted(h, h->labels);
        h->sorted_x = sorted(h, h->x);
        weft_edit_set_input(edit, node, 0, h->sorted_x);
    } else if (role == LOSS) {
        weft_edit_set_input(edit, node, 1, h->sorted_labels);
    } else if (role == LOSS_GRADIENT) {
        weft_edit_set_input(edit, node, 0, sorted(h, node->inputs[0]));
        weft_edit_set_input(edit, node, 2, h->sorted_labels);
    } else if (role == WEIGHT_GRADIENT) {
        weft_edit_set_input(edit, node, node->inputs[1] == h->x, h->sorted_x);
    }
    WEFT_TRY(weft_builder_finish(&h->b));
    weft_edit_insert_before(edit, node);
    if (role == LAYER || role == INPUT_GRADIENT || role == WEIGHT_GRADIENT)
        shorten(h, node, role == INPUT_GRADIENT);
    return role == LOSS || role == INPUT_GRADIENT ? restore_order(h, node) : NULL;
}

static weft_status rewrite(weft_arena *scratch, head *h) {
    int count = h->graph->node_count;
    WEFT_TRY(weft_edit_start(scratch, h->graph, &h->edit));
    weft_builder_start(&h->b, h->graph, NULL);
    for (int n = h->layer->id; n < count; n++)
        if (h->parts[n] == MOVED)
            weft_edit_move_before(&h->edit, h->graph->nodes[n], h->layer);
    for (int n = h->layer->id; n < count; n++)
        WEFT_TRY(rewrite_node(h, h->graph->nodes[n], h->parts[n]));
    return weft_edit_finish(&h->edit);
}

static weft_status try_loss(weft_arena *scratch, weft_graph *graph, weft_node *loss) {
    const weft_shape *logits = &loss->inputs[0]->shape;
    head h = {graph, weft_without_views(loss->inputs[0])->producer, loss,
              .labels = loss->inputs[1]};
    const weft_matmul_attributes *product = as_product(h.layer);
    if (!product || product->transpose_a || logits->dims[0] < FEWEST_ROWS ||
        logits->dims[1] < FEWEST_CLASSES || !weft_shape_equal(logits, &h.layer->outputs[0]->shape))
        return NULL;
    h.x = h.layer->inputs[0];
    WEFT_TRY_NEW(scratch, h.parts, graph->node_count);
    return weft_shape_count(&h.x->shape) && mark_labels(&h, h.labels) && mark_readers(&h)
               ? rewrite(scratch, &h)
               : NULL;
}

weft_status weft_skip_ignored_rows(const weft_device *device, weft_graph *graph) {
    bool can = weft_device_has_kernel(device, &weft_op_leading_matmul);
    for (int n = 0; can && n < graph->node_count; n++) {
        if (graph->nodes[n]->op != &weft_op_cross_entropy)
            continue;
        weft_arena scratch = {0};
        weft_status status = try_loss(&scratch, graph, graph->nodes[n]);
        weft_arena_release(&scratch);
        WEFT_TRY(status);
    }
    return NULL;
}
