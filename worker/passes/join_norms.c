/* Joining a batch norm with the residual and the activation that follow it, and its gradient with
 * the activation's, on a rank's own graph. Where it can, the gradient computes the norm's result
 * again, so that this need not be stored.
 *
 * The joined node stands where the norm stood. Ranks with different shares may join differently,
 * but must wait for exchanges in one order, so no read of an exchange's result is moved. */
#include "graph/edit.h"
#include "ops/fused/joined_norm.h"
#include "worker/passes/passes.h"

typedef struct joiner {
    const weft_device *device;
    weft_edit edit;
} joiner;

/* The node of `op` that alone reads x. */
static weft_node *only_reader(const joiner *j, const weft_value *x, const weft_op_def *op) {
    weft_node *reader = weft_only_reader(&j->edit, x);
    return reader && reader->op == op ? reader : NULL;
}

/* Whether `node` can read x in place of another node. */
static bool is_at_hand(const weft_value *x, const weft_node *node) {
    return x->kind == WEFT_DENSE && weft_shape_equal(&x->shape, &node->inputs[0]->shape) &&
           (!x->producer || (x->producer->id < node->id && !x->producer->op->exchanges));
}

static weft_joined_norm_attributes attributes_of(const weft_node *norm,
                                                 const weft_node *activation) {
    weft_joined_norm_attributes result = {*(const weft_norm_attributes *)norm->attributes,
                                          .is_activated = activation != NULL};
    if (activation)
        result.activation = *(const weft_unary_attributes *)activation->attributes;
    return result;
}

/* A node that may replace a norm, if the device has a kernel for it. */
typedef struct draft {
    weft_node node;
    weft_joined_norm_attributes attributes;
    weft_value *inputs[6];
} draft;

/* Copies the norm as `op`, with one more input unless `extra` is NULL. */
static void start_draft(draft *d, const weft_node *norm, const weft_op_def *op,
                        const weft_node *activation, weft_value *extra) {
    *d = (draft){*norm, .attributes = attributes_of(norm, activation)};
    d->node.op = op;
    d->node.attributes = &d->attributes;
    d->node.inputs = d->inputs;
    for (int i = 0; i < norm->input_count; i++)
        d->inputs[i] = norm->inputs[i];
    if (extra)
        d->inputs[d->node.input_count++] = extra;
}

static void join_forward(joiner *j, weft_node *norm) {
    weft_value *y = norm->outputs[0], *residual = NULL;
    const weft_node *sum = only_reader(j, y, &weft_op_sum);
    if (sum && sum->input_count == 2 && is_at_hand(sum->inputs[sum->inputs[0] == y], norm)) {
        residual = sum->inputs[sum->inputs[0] == y];
        y = sum->outputs[0];
    }
    const weft_node *activation = only_reader(j, y, &weft_op_unary);
    if (!activation && !residual)
        return;
    draft joined;
    start_draft(&joined, norm, &weft_op_joined_norm, activation, residual);
    joined.node.outputs = activation ? activation->outputs : sum->outputs;
    if (!weft_has_kernel_for(j->device, &joined.node))
        return;
    weft_edit_rewrite(&j->edit, norm, &joined.node);
    if (residual)
        weft_edit_drop(&j->edit, sum);
    if (activation)
        weft_edit_drop(&j->edit, activation);
}

/* The bias of the norm whose gradient this is, if its result tells the activation's slope. */
static weft_value *bias_to_recompute(const weft_node *norm, const weft_node *activation) {
    const weft_unary_attributes *attributes = activation->attributes;
    const weft_node *forward = activation->inputs[1]->producer;
    if (weft_unary_grad_reads_output(attributes)) {
        /* A ReLU's input is positive where its output is. */
        if (attributes->function != WEFT_RELU || !forward || forward != activation->forward)
            return NULL;
        forward = forward->inputs[0]->producer;
    }
    weft_value *const *own = norm->inputs;
    bool same = forward && forward == norm->forward && forward->inputs[0] == own[1] &&
                forward->inputs[1] == own[2] && forward->inputs[3] == own[3] &&
                forward->inputs[4] == own[4];
    return same ? forward->inputs[2] : NULL;
}

static void join_backward(joiner *j, weft_node *norm) {
    const weft_node *activation = norm->inputs[0]->producer;
    if (!activation || activation->op != &weft_op_unary_grad ||
        weft_edit_reads(&j->edit, norm->inputs[0]) > 1 ||
        !is_at_hand(activation->inputs[0], norm) || !is_at_hand(activation->inputs[1], norm))
        return;
    weft_value *kept = activation->inputs[1], *bias = bias_to_recompute(norm, activation);
    draft joined;
    start_draft(&joined, norm, &weft_op_joined_norm_grad, activation, bias ? bias : kept);
    joined.attributes.recomputes = bias != NULL;
    joined.inputs[0] = activation->inputs[0];
    if (!weft_has_kernel_for(j->device, &joined.node))
        return;
    weft_edit_rewrite(&j->edit, norm, &joined.node);
    weft_edit_drop(&j->edit, activation);
}

/* Gradients go first, since one that computes the norm's result again no longer reads it. */
static weft_status join(joiner *j, weft_arena *scratch, weft_graph *graph) {
    WEFT_TRY(weft_edit_start(scratch, graph, &j->edit));
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op == &weft_op_batch_norm_grad)
            join_backward(j, graph->nodes[n]);
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op == &weft_op_batch_norm)
            join_forward(j, graph->nodes[n]);
    return weft_edit_finish(&j->edit);
}

weft_status weft_join_norms(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = join(&(joiner){.device = device}, &scratch, graph);
    weft_arena_release(&scratch);
    return status;
}
