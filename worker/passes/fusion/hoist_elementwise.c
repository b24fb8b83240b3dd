/* Moving each elementwise node up behind the elementwise node that makes its last operand, on a
 * GPU. A chain ends where another node reads one of its results, so without this the gradients of a
 * product's two factors would be two passes over memory, with a matrix product between them.
 *
 * No read of a variable or of an exchange's result is moved, and no node leaves its section. */
#include "graph/edit.h"
#include "worker/passes/passes.h"
#include "worker/passes/reshapes.h"

typedef struct mover {
    weft_edit edit;
    int *places; /* by node: its own id, or that of the unmoved node that it now follows */
    int section_start;
} mover;

/* The place to move to, or -1. */
static int place_for(const mover *m, const weft_node *node) {
    int latest = -1, joined = -1;
    for (int i = 0; i < node->input_count; i++) {
        weft_value *x = node->inputs[i];
        if (weft_without_views(x)->role == WEFT_VARIABLE || x->kind != WEFT_DENSE ||
            (x->producer && x->producer->op->exchanges))
            return -1;
        int place = x->producer ? m->places[x->producer->id] : -1;
        latest = place > latest ? place : latest;
        if (place > joined && x->producer->op->elementwise &&
            weft_shape_equal(&x->shape, &node->outputs[0]->shape))
            joined = place;
    }
    return joined == latest && joined >= m->section_start ? joined : -1;
}

static weft_status hoist(weft_arena *scratch, weft_graph *graph) {
    mover m = {0};
    int *next; /* by place: the first later node that has not moved */
    WEFT_TRY(weft_edit_start(scratch, graph, &m.edit));
    WEFT_TRY_NEW(scratch, m.places, graph->node_count);
    WEFT_TRY_NEW(scratch, next, graph->node_count);
    for (int n = 0, last_unmoved = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (n && graph->nodes[n - 1]->section != node->section)
            m.section_start = n;
        int place =
            node->op->elementwise && node->section != WEFT_UPDATE ? place_for(&m, node) : -1;
        m.places[n] = place < 0 ? n : place;
        if (place < 0) {
            next[last_unmoved] = n;
            last_unmoved = n;
        } else if (place != last_unmoved) {
            weft_edit_move_before(&m.edit, node, graph->nodes[next[place]]);
        }
    }
    return weft_edit_finish(&m.edit);
}

weft_status weft_hoist_elementwise(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = device->driver ? hoist(&scratch, graph) : NULL;
    weft_arena_release(&scratch);
    return status;
}
