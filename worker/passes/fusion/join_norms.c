/* Joining a batch norm with the residual and the activation that follow it, and its gradient with
 * the activation's, on a rank's own graph. Where it can, the gradient computes the norm's result
 * again, so that this need not be stored. A device may have kernels for more: the whole gradient
 * of a norm in training in two passes, and a ReLU's slopes kept as one bit for each element.
 *
 * The joined node stands where the norm stood. Ranks with different shares may join differently,
 * but must wait for exchanges in one order, so no read of an exchange's result is moved. */
#include "graph/edit.h"
#include "ops/fused/joined_norm.h"
#include "ops/window.h"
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
    weft_value *inputs[9];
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

/* The nodes through which a norm's gradient reaches x by way of the batch's own statistics. */
typedef struct statistics_path {
    weft_node *to_statistics, *to_moments, *to_x;
    weft_node *sum; /* of that term, of the norm's own dx, and perhaps of others */
} statistics_path;

static bool is_result(const weft_value *x, const weft_node *node, int output) {
    return x == node->outputs[output];
}

/* The producer of x, if it is of `op` and x has no other reader. */
static weft_node *feeder(const joiner *j, const weft_value *x, const weft_op_def *op) {
    return x->producer && x->producer->op == op && weft_edit_reads(&j->edit, x) == 1 ? x->producer
                                                                                     : NULL;
}

/* Follows one term of the sum back, and returns whether it is the path of this norm's gradient. */
static bool follow_term(const joiner *j, const weft_node *norm, const weft_value *term,
                        statistics_path *path) {
    weft_value *const *own = norm->inputs;
    const weft_node *statistics = own[3]->producer;
    if (!(path->to_x = feeder(j, term, &weft_op_moments_grad)) ||
        !(path->to_moments = feeder(j, path->to_x->inputs[0], &weft_op_statistics_grad)))
        return false;
    weft_value *const *gradients = path->to_moments->inputs;
    path->to_statistics = feeder(j, gradients[0], &weft_op_batch_norm_grad_statistics);
    return path->to_statistics && is_result(gradients[0], path->to_statistics, 0) &&
           is_result(gradients[1], path->to_statistics, 1) &&
           weft_edit_reads(&j->edit, gradients[1]) == 1 && path->to_x->inputs[1] == own[1] &&
           path->to_statistics->inputs[2] == own[2] && path->to_statistics->inputs[3] == own[4] &&
           statistics && statistics->op == &weft_op_statistics &&
           is_result(own[3], statistics, 0) && is_result(own[4], statistics, 1) &&
           statistics->inputs[0] == gradients[2];
}

static bool mutates_between(const joiner *j, const weft_node *first, const weft_node *last) {
    for (int n = first->id; n < last->id; n++)
        if (j->edit.graph->nodes[n]->op->mutates)
            return true;
    return false;
}

static bool find_path(const joiner *j, const weft_node *norm, statistics_path *path) {
    path->sum = only_reader(j, norm->outputs[0], &weft_op_sum);
    bool found = false;
    for (int i = 0; path->sum && !found && i < path->sum->input_count; i++)
        found = follow_term(j, norm, path->sum->inputs[i], path);
    /* The second pass reads the norm's weights again. */
    return found && !mutates_between(j, norm, path->to_statistics);
}

/* The activation's gradient that feeds a norm's, if the norm is its first reader of several. The
 * others are the gradients of a residual. */
static const weft_node *shared_activation(const joiner *j, const weft_node *norm) {
    const weft_node *activation = norm->inputs[0]->producer;
    if (!activation || activation->op != &weft_op_unary_grad ||
        !is_at_hand(activation->inputs[0], norm) || !is_at_hand(activation->inputs[1], norm))
        return NULL;
    for (const weft_use *use = weft_edit_uses(&j->edit, norm->inputs[0]); use; use = use->next)
        if (use->node && use->node->id <= norm->id && (use->node != norm || use->index > 0))
            return NULL;
    return activation;
}

/* Leaves the first pass the sums, and the gated dy unless the second pass can gate it again.
 * Returns what the second pass reads as dy. */
static weft_value *keep_to_sums(joiner *j, weft_node *norm) {
    if (norm->op == &weft_op_joined_norm_grad) {
        if (((const weft_joined_norm_attributes *)norm->attributes)->recomputes)
            return norm->inputs[0];
        weft_node sums = *norm;
        sums.op = &weft_op_norm_grad_sums;
        weft_edit_rewrite(&j->edit, norm, &sums);
        return norm->outputs[0];
    }
    weft_value *dy = norm->inputs[0], *outputs[] = {dy, norm->outputs[1], norm->outputs[2]};
    const weft_node *activation = shared_activation(j, norm);
    if (!activation)
        return dy;
    draft sums;
    start_draft(&sums, norm, &weft_op_norm_grad_sums, activation, activation->inputs[1]);
    sums.inputs[0] = activation->inputs[0];
    sums.node.outputs = outputs;
    if (weft_has_kernel_for(j->device, &sums.node)) {
        weft_edit_rewrite(&j->edit, norm, &sums.node);
        weft_edit_drop(&j->edit, activation);
    }
    return dy;
}

static weft_status remove_term(joiner *j, weft_node *sum, const weft_value *term) {
    weft_node shorter = *sum;
    WEFT_TRY_NEW(j->edit.scratch, shorter.inputs, sum->input_count);
    shorter.input_count = 0;
    for (int i = 0; i < sum->input_count; i++)
        if (sum->inputs[i] != term)
            shorter.inputs[shorter.input_count++] = sum->inputs[i];
    weft_edit_rewrite(&j->edit, sum, &shorter);
    return NULL;
}

/* The second pass stands where the sums over the whole batch were first read. */
static weft_status split_backward(joiner *j, weft_node *norm) {
    statistics_path path;
    if (!find_path(j, norm, &path))
        return NULL;
    const weft_joined_norm_attributes *joined = norm->attributes;
    bool recomputes = norm->op == &weft_op_joined_norm_grad && joined->recomputes;
    bool replaces_sum = path.sum->input_count == 2;
    draft second;
    start_draft(&second, norm, &weft_op_norm_grad_input, NULL, NULL);
    second.attributes = recomputes ? *joined : second.attributes;
    second.inputs[5] = path.to_statistics->inputs[0];
    second.inputs[6] = path.to_statistics->inputs[1];
    second.inputs[7] = path.to_moments->inputs[3];
    second.inputs[8] = recomputes ? norm->inputs[5] : NULL;
    second.node.input_count = 8 + recomputes;
    second.node.outputs = (replaces_sum ? path.sum : path.to_x)->outputs;
    second.node.output_count = 1;
    if (!weft_has_kernel_for(j->device, &second.node))
        return NULL;
    if (replaces_sum)
        weft_edit_drop(&j->edit, path.sum);
    else
        WEFT_TRY(remove_term(j, path.sum, norm->outputs[0]));
    second.inputs[0] = keep_to_sums(j, norm);
    weft_edit_rewrite(&j->edit, path.to_statistics, &second.node);
    weft_edit_drop(&j->edit, path.to_moments);
    weft_edit_drop(&j->edit, path.to_x);
    return NULL;
}

/* Gives the sums a mask to read in place of a joined ReLU's result. They may belong to another norm
 * than the one that writes the mask: to that of the residual. */
static weft_status mask_relu(joiner *j, weft_node *sums) {
    const weft_joined_norm_attributes *joined = sums->attributes;
    weft_value *y = sums->inputs[5];
    weft_node *norm = y->producer;
    if (joined->activation.function != WEFT_RELU || !norm || norm->op != &weft_op_joined_norm)
        return NULL;
    const weft_joined_norm_attributes *forward = norm->attributes;
    if (!forward->is_activated || forward->activation.function != WEFT_RELU ||
        forward->activation.alpha < 0)
        return NULL;
    weft_value mask = {.dtype = WEFT_U8,
                       .shape = WEFT_SHAPE(weft_shape_count(&y->shape) / 8),
                       .micro_batch = y->micro_batch};
    weft_value *outputs[] = {y, &mask};
    weft_node masking = *norm;
    masking.op = &weft_op_masking_norm;
    masking.outputs = outputs;
    masking.output_count = 2;
    draft masked;
    start_draft(&masked, sums, sums->op, NULL, NULL);
    masked.attributes = *joined;
    masked.inputs[5] = &mask;
    if (!weft_has_kernel_for(j->device, &masking) || !weft_has_kernel_for(j->device, &masked.node))
        return NULL;
    WEFT_TRY(weft_graph_add_value(j->edit.graph, &mask, &outputs[1]));
    weft_edit_rewrite(&j->edit, norm, &masking);
    weft_edit_set_input(&j->edit, sums, 5, outputs[1]);
    return NULL;
}

/* The gradient of a convolution's filters, if nothing else needs y after the forward pass. */
static weft_node *only_late_reader(const joiner *j, const weft_value *y) {
    weft_node *found = NULL;
    for (const weft_use *use = weft_edit_uses(&j->edit, y); use; use = use->next) {
        if (use->node && use->node->section <= WEFT_FORWARD)
            continue;
        if (found || !use->node || use->node->op != &weft_op_conv_grad_weights || use->index > 0)
            return NULL;
        found = use->node;
    }
    return found;
}

/* Whether the node's inputs from `first` on are there before `anchor`, and need no wait. */
static bool can_precede(const weft_node *node, int first, const weft_node *anchor) {
    for (int i = first; i < node->input_count; i++) {
        const weft_node *producer = node->inputs[i]->producer;
        if (producer && (producer->id >= anchor->id || producer->op->exchanges))
            return false;
    }
    return true;
}

/* Between two convolutions, a norm's activated result is kept only for the gradient of the second's
 * filters. The sums compute it anyway, so they write it again, and go before that gradient. That
 * costs one write, and saves a sixth of ResNet-50's memory. */
static weft_status restore_activation(joiner *j, weft_node *sums) {
    const weft_joined_norm_attributes *joined = sums->attributes;
    const weft_node *norm = sums->forward, *feeds = sums->inputs[0]->producer;
    if (!joined->recomputes || weft_edit_reads(&j->edit, sums->outputs[0]) || !norm ||
        norm->op != &weft_op_joined_norm || norm->input_count > 5 || !feeds ||
        feeds->op != &weft_op_conv_grad_input)
        return NULL;
    weft_value *outputs[] = {norm->outputs[0], sums->outputs[1], sums->outputs[2]};
    weft_node *reader = only_late_reader(j, outputs[0]), restoring = *sums;
    restoring.op = &weft_op_restoring_norm_grad;
    restoring.outputs = outputs;
    if (!reader || reader->id > feeds->id || !can_precede(feeds, 0, reader) ||
        !can_precede(sums, 1, reader) || mutates_between(j, reader, sums) ||
        !weft_has_kernel_for(j->device, &restoring))
        return NULL;
    WEFT_TRY(weft_graph_add_value(j->edit.graph, norm->outputs[0], &outputs[0]));
    weft_edit_rewrite(&j->edit, sums, &restoring);
    weft_edit_set_input(&j->edit, reader, 0, outputs[0]);
    weft_edit_move_before(&j->edit, feeds, reader);
    weft_edit_move_before(&j->edit, sums, reader);
    return NULL;
}

/* The moments of a batch that is on one rank become its statistics with no step between. */
static void join_statistics(joiner *j, weft_node *statistics) {
    const weft_node *moments = feeder(j, statistics->inputs[0], &weft_op_moments);
    if (!moments || moments->id != statistics->id - 1)
        return;
    weft_node joined = *statistics;
    joined.op = &weft_op_joined_statistics;
    joined.inputs = (weft_value *[]){moments->inputs[0], statistics->inputs[1]};
    if (!weft_has_kernel_for(j->device, &joined))
        return;
    weft_edit_rewrite(&j->edit, statistics, &joined);
    weft_edit_drop(&j->edit, moments);
}

/* Gradients go first, since one that computes the norm's result again no longer reads it, and one
 * in two passes does not read the moments. */
static weft_status join(joiner *j, weft_arena *scratch, weft_graph *graph) {
    weft_node **nodes = graph->nodes, **end = nodes + graph->node_count;
    WEFT_TRY(weft_edit_start(scratch, graph, &j->edit));
    for (weft_node **node = nodes; node < end; node++) {
        if ((*node)->op != &weft_op_batch_norm_grad)
            continue;
        join_backward(j, *node);
        WEFT_TRY(split_backward(j, *node));
    }
    for (weft_node **node = nodes; node < end; node++) {
        if ((*node)->op == &weft_op_statistics)
            join_statistics(j, *node);
        else if ((*node)->op == &weft_op_batch_norm)
            join_forward(j, *node);
        else if ((*node)->op == &weft_op_norm_grad_sums)
            WEFT_TRY(mask_relu(j, *node));
        else if ((*node)->op == &weft_op_joined_norm_grad)
            WEFT_TRY(restore_activation(j, *node));
    }
    return weft_edit_finish(&j->edit);
}

weft_status weft_join_norms(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = join(&(joiner){.device = device}, &scratch, graph);
    weft_arena_release(&scratch);
    return status;
}
