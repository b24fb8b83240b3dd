/* Computing cheap activations again in the backward pass, on a GPU, where arithmetic costs nothing
 * beside memory. The gradient of x sigmoid(x) u, as in SwiGLU, then keeps x and u, and neither the
 * sigmoid nor its product with x. The copies join their readers' chains. */
#include "graph/edit.h"
#include "ops/training/recomputed.h"
#include "worker/passes/passes.h"

typedef struct recomputer {
    weft_edit edit;
    bool *recomputed;    /* by value */
    weft_value **copies; /* by value */
    int value_count;     /* of the two tables */
} recomputer;

/* Leaves x as it is, or makes it its copy, which is made before `reader` unless there is one. */
static weft_status copy_for(recomputer *r, const weft_node *reader, weft_value **x) {
    int id = (*x)->id;
    if (id >= r->value_count || !r->recomputed[id])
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
    WEFT_TRY(weft_find_recomputed(&r.edit, &r.recomputed));
    WEFT_TRY_NEW(scratch, r.copies, graph->value_count);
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
        if (node->section == WEFT_FORWARD && node->output_count == 1 &&
            r.copies[node->outputs[0]->id] && !weft_edit_reads(&r.edit, node->outputs[0]))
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
