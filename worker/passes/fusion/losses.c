/* Computing a cross-entropy's gradient along with the loss, so that the logits are read once.
 *
 * That needs the gradient of the losses early. For a mean it is one over the number of labels,
 * which does not depend on the loss, so the few nodes that compute it move up. The choice depends
 * on no shape, so all ranks make it alike and wait for their exchanges in one order. */
#include "graph/edit.h"
#include "ops/fused/cross_entropy.h"
#include "ops/softmax.h"
#include "worker/passes/passes.h"

enum {
    MOST_MOVED = 32
};

/* The nodes that would move before the loss, each after those that it reads. */
typedef struct hoisting {
    const weft_node *loss;
    weft_node *nodes[MOST_MOVED];
    int count, visited;
} hoisting;

static bool can_hoist(hoisting *h, const weft_value *x) {
    weft_node *node = x->producer;
    if (!node)
        return x->role != WEFT_VARIABLE; /* an update may stand in between */
    if (node->id < h->loss->id)
        return true;
    for (int i = 0; i < h->count; i++)
        if (h->nodes[i] == node)
            return true;
    const weft_op_def *op = node->op;
    if (node == h->loss || op->exchanges || op->mutates || op->opaque || node->forward ||
        ++h->visited > MOST_MOVED)
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (!can_hoist(h, node->inputs[i]))
            return false;
    h->nodes[h->count++] = node;
    return true;
}

/* `dlosses` is NULL if `dlogits` is. A result that is NULL becomes a value that nothing reads. */
static weft_status make_fused(weft_edit *edit, weft_node *node,
                              weft_value *const *logits_and_labels, weft_value *dlosses,
                              weft_value *losses, weft_value *dlogits) {
    weft_value *logits = logits_and_labels[0], *labels = logits_and_labels[1];
    weft_fused_cross_entropy_attributes attributes = {logits->shape.dims[1]};
    if (!losses)
        WEFT_TRY(weft_graph_add_value(
            edit->graph, &(weft_value){.dtype = WEFT_F32, .shape = labels->shape}, &losses));
    weft_node like = *node;
    like.op = &weft_op_fused_cross_entropy;
    like.attributes = &attributes;
    like.inputs = (weft_value *[]){logits, labels, dlosses};
    like.outputs = (weft_value *[]){losses, dlogits};
    like.input_count = dlogits ? 3 : 2;
    like.output_count = dlogits ? 2 : 1;
    like.forward = NULL;
    weft_edit_rewrite(edit, node, &like);
    return NULL;
}

static weft_status fuse_loss(weft_edit *edit, weft_node *loss) {
    const weft_value *logarithms = loss->outputs[1];
    weft_node *gradient = weft_only_reader(edit, logarithms);
    if (weft_edit_reads(edit, logarithms) == 0)
        return make_fused(edit, loss, loss->inputs, NULL, loss->outputs[0], NULL);
    if (!gradient || gradient->op != &weft_op_cross_entropy_grad)
        return NULL;
    weft_value *dlosses = gradient->inputs[0], *dlogits = gradient->outputs[0];
    hoisting h = {.loss = loss};
    if (gradient->inputs[1] != loss->inputs[0] || !can_hoist(&h, dlosses)) {
        WEFT_TRY(make_fused(edit, gradient, gradient->inputs + 1, dlosses, NULL, dlogits));
        return make_fused(edit, loss, loss->inputs, NULL, loss->outputs[0], NULL);
    }
    for (int i = 0; i < h.count; i++) {
        h.nodes[i]->section = loss->section;
        weft_edit_move_before(edit, h.nodes[i], loss);
    }
    weft_edit_drop(edit, gradient);
    return make_fused(edit, loss, loss->inputs, dlosses, loss->outputs[0], dlogits);
}

/* Each loss has its own edit, after which the nodes' ids give their order again. */
static weft_status edit_loss(weft_arena *scratch, weft_graph *graph, weft_node *loss) {
    weft_edit edit;
    WEFT_TRY(weft_edit_start(scratch, graph, &edit));
    WEFT_TRY(fuse_loss(&edit, loss));
    return weft_edit_finish(&edit);
}

weft_status weft_fuse_losses(const weft_device *device, weft_graph *graph) {
    bool can = weft_device_has_kernel(device, &weft_op_fused_cross_entropy);
    for (int n = 0; can && n < graph->node_count; n++) {
        weft_node *loss = graph->nodes[n];
        if (loss->op != &weft_op_cross_entropy)
            continue;
        if (((const weft_cross_entropy_attributes *)loss->attributes)->smoothing != 0)
            return weft_fail("the plan smooths labels within a cross-entropy, as only the CPU can");
        if (weft_arithmetic_dtype(loss->inputs[0]->dtype) != WEFT_F32 ||
            loss->inputs[0]->shape.dims[1] > WEFT_MOST_FUSED_CLASSES)
            continue;
        weft_arena scratch = {0};
        weft_status status = edit_loss(&scratch, graph, loss);
        weft_arena_release(&scratch);
        WEFT_TRY(status);
    }
    return NULL;
}
