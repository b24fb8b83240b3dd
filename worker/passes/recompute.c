/* Computing cheap activations again in the backward pass, on a GPU, where arithmetic costs nothing
 * beside memory. The gradient of x sigmoid(x) u, as in SwiGLU, then keeps x and u, and neither the
 * sigmoid nor its product with x.
 *
 * A value is computed again if it is elementwise, only elementwise gradients read it, and its
 * operands are kept for the backward pass in any case. The copies then join those readers' chains.
 */
#include "graph/edit.h"
#include "ops/elementwise.h"
#include "worker/passes/passes.h"
#include "worker/passes/reshapes.h"

enum {
    DEEPEST = 8, /* of the nodes in a row that are computed again */
};

typedef struct recomputer {
    weft_edit edit;
    int *depths;         /* by value: 0 unless it is computed again */
    weft_value **copies; /* by value */
    int value_count;     /* of the two tables */
} recomputer;

static bool is_cheap(const weft_node *node) {
    return node->op == &weft_op_unary || node->op == &weft_op_binary || node->op == &weft_op_select;
}

/* Counts the reads of x and its reshapes in the backward pass, and those that a chain can take. */
static void count_backward_reads(const weft_edit *edit, const weft_value *x, int *all, int *fused) {
    for (const weft_use *use = weft_edit_uses(edit, x); use; use = use->next) {
        const weft_node *reader = use->node;
        if (reader && reader->section == WEFT_BACKWARD) {
            ++*all;
            *fused += (is_cheap(reader) || reader->op == &weft_op_unary_grad) &&
                      weft_shape_equal(&reader->outputs[0]->shape, &x->shape);
        } else if (reader && reader->op->is_view) {
            count_backward_reads(edit, reader->outputs[0], all, &(int){0});
        }
    }
}

/* A variable may have changed by then. */
static bool is_kept(const recomputer *r, const weft_value *x) {
    int all = 0, fused = 0;
    x = weft_without_views(x);
    if (x->role == WEFT_CONSTANT || x->role == WEFT_VARIABLE)
        return x->role == WEFT_CONSTANT;
    count_backward_reads(&r->edit, x, &all, &fused);
    return all > 0;
}

static int depth_of(const recomputer *r, const weft_node *node) {
    const weft_value *y = node->outputs[0];
    int all = 0, fused = 0, depth = 1;
    count_backward_reads(&r->edit, y, &all, &fused);
    if (all != fused || weft_arithmetic_dtype(y->dtype) != WEFT_F32)
        return 0;
    for (int i = 0; i < node->input_count; i++) {
        weft_value *x = node->inputs[i];
        if (r->depths[x->id] && weft_shape_equal(&x->shape, &y->shape))
            depth = r->depths[x->id] < depth ? depth : r->depths[x->id] + 1;
        else if (r->depths[x->id] || r->depths[weft_without_views(x)->id] || !is_kept(r, x))
            return 0;
    }
    return depth <= DEEPEST ? depth : 0;
}

/* Leaves x as it is, or makes it its copy, which is made before `reader` unless there is one. */
static weft_status copy_for(recomputer *r, const weft_node *reader, weft_value **x) {
    int id = (*x)->id;
    if (id >= r->value_count || !r->depths[id])
        return NULL;
    if (!r->copies[id]) {
        weft_node *made, like = *(*x)->producer;
        weft_value *inputs[3];
        for (int i = 0; i < like.input_count; i++) {
            inputs[i] = like.inputs[i];
            WEFT_TRY(copy_for(r, reader, &inputs[i]));
        }
        like.inputs = inputs;
        like.outputs = &r->copies[id];
        like.section = WEFT_BACKWARD;
        WEFT_TRY(weft_graph_add_value(r->edit.graph, *x, &r->copies[id]));
        WEFT_TRY(weft_graph_add_node(r->edit.graph, &like, &made));
        weft_edit_insert_before(&r->edit, reader);
    }
    *x = r->copies[id];
    return NULL;
}

static weft_status recompute(weft_arena *scratch, weft_graph *graph) {
    recomputer r = {.value_count = graph->value_count};
    int count = graph->node_count;
    WEFT_TRY(weft_edit_start(scratch, graph, &r.edit));
    WEFT_TRY_NEW(scratch, r.depths, graph->value_count);
    WEFT_TRY_NEW(scratch, r.copies, graph->value_count);
    for (int n = 0; n < count; n++)
        if (graph->nodes[n]->section == WEFT_FORWARD && is_cheap(graph->nodes[n]))
            r.depths[graph->nodes[n]->outputs[0]->id] = depth_of(&r, graph->nodes[n]);
    for (int n = 0; n < count; n++) {
        weft_node *node = graph->nodes[n];
        for (int i = 0; node->section == WEFT_BACKWARD && i < node->input_count; i++) {
            weft_value *x = node->inputs[i];
            WEFT_TRY(copy_for(&r, node, &x));
            weft_edit_set_input(&r.edit, node, i, x);
        }
    }
    for (int n = count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        if (is_cheap(node) && node->section == WEFT_FORWARD && r.copies[node->outputs[0]->id] &&
            !weft_edit_reads(&r.edit, node->outputs[0]))
            weft_edit_drop(&r.edit, node);
    }
    return weft_edit_finish(&r.edit);
}

weft_status weft_recompute_activations(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = device->driver ? recompute(&scratch, graph) : NULL;
    weft_arena_release(&scratch);
    return status;
}
