/* The memory of a stage's activations: one micro-batch is followed through the plan's order, and
 * the others in flight add what the forward pass leaves for the backward.
 *
 * A GPU's worker saves memory that the plan does not show. Its three large savings are counted: it
 * recomputes elementwise activations, writes a norm's activation again between two convolutions,
 * and overwrites the logits with their gradient. */
#include <math.h>

#include "coordinator/search/estimate.h"
#include "ops/exchange.h"
#include "ops/match.h"
#include "ops/training/recomputed.h"

typedef struct buffer {
    double bytes;
    int pending_reads;
    bool is_exempt; /* from `live`: released, a variable, a constant, or in `permanent` */
    bool varies;
} buffer;

typedef struct tracker {
    weft_arena *scratch;
    buffer **buffers; /* by value */
    int *reads;       /* by value, in this stage */
    bool on_gpu;
    bool *recomputed;  /* by value: the backward pass does not read the forward pass's copy */
    double live, peak; /* bytes */
    double varying;    /* of `live`: what each micro-batch in flight has its own of */
    double permanent;  /* inputs and accumulators, which last the whole step */
    /* The terms of the latest reduce-scatters, if those run beside the computation. */
    buffer *scattered[WEFT_EXCHANGES_IN_FLIGHT];
    int scatter_count;
} tracker;

static weft_status new_buffer(tracker *t, const weft_value *value, bool is_exempt) {
    buffer *made;
    WEFT_TRY_NEW(t->scratch, made, 1);
    *made =
        (buffer){(double)weft_value_bytes(value), t->reads[value->id], is_exempt, value->varies};
    t->buffers[value->id] = made;
    t->live += is_exempt ? 0 : made->bytes;
    t->varying += is_exempt || !made->varies ? 0 : made->bytes;
    t->peak = fmax(t->peak, t->live);
    return NULL;
}

static void release(tracker *t, buffer *b, int reads) {
    b->pending_reads -= reads;
    if (b->pending_reads == 0 && !b->is_exempt) {
        b->is_exempt = true;
        t->live -= b->bytes;
        t->varying -= b->varies ? b->bytes : 0;
    }
}

/* The input whose memory an output takes, or NULL. */
static buffer *reused_input(const tracker *t, const weft_node *node, const weft_value *output) {
    if (node->op->is_view)
        return t->buffers[node->inputs[0]->id];
    bool in_place = node->op->in_place || (t->on_gpu && node->op == &weft_op_cross_entropy_grad);
    for (int i = 0; in_place && output->kind == WEFT_DENSE && i < node->input_count; i++) {
        buffer *b = t->buffers[node->inputs[i]->id];
        if (b->pending_reads == 1 && !b->is_exempt && b->bytes == (double)weft_value_bytes(output))
            return b;
    }
    return NULL;
}

static bool is_read(const tracker *t, const weft_node *node, int input) {
    return node->section != WEFT_BACKWARD || !t->recomputed[node->inputs[input]->id];
}

static weft_status run_node(tracker *t, const weft_plan *plan, const weft_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        if (t->buffers[x->id])
            continue;
        WEFT_TRY(new_buffer(t, x, x->role != WEFT_COMPUTED));
        if (x->role == WEFT_INPUT)
            t->permanent += (double)weft_value_bytes(x) * (x->varies ? plan->micro_batches : 1);
    }
    for (int i = 0; i < node->output_count; i++) {
        const weft_value *y = node->outputs[i];
        t->buffers[y->id] = reused_input(t, node, y);
        if (t->buffers[y->id])
            t->buffers[y->id]->pending_reads += t->reads[y->id];
        else
            WEFT_TRY(new_buffer(t, y, node->op->accumulates_with != NULL));
        if (node->op->accumulates_with)
            t->permanent += (double)weft_value_bytes(y);
    }
    for (int i = 0; i < node->input_count + node->output_count; i++)
        release(t, t->buffers[weft_node_operand(node, i)->id],
                i < node->input_count && is_read(t, node, i));
    return NULL;
}

/* Before a reduce-scatter: its term stays until some later one starts. */
static void hold_term(tracker *t, const weft_node *scatter) {
    buffer **slot = &t->scattered[t->scatter_count++ % WEFT_EXCHANGES_IN_FLIGHT];
    if (*slot)
        release(t, *slot, 1);
    *slot = t->buffers[scatter->inputs[0]->id];
    if (*slot)
        (*slot)->pending_reads++;
}

static int most_in_flight(const weft_plan *plan, int stage) {
    int now = 0, most = 0;
    for (const weft_task *task = plan->schedule; task < plan->schedule + plan->task_count; task++) {
        if (task->stage == stage)
            now += task->section == WEFT_FORWARD ? 1 : -1;
        most = now > most ? now : most;
    }
    return most;
}

/* Whether y is a batch norm's activation, which the backward pass needs only for the convolution
 * after it: see worker/passes/fusion/join_norms.c. */
static bool is_restored(const weft_edit *edit, const weft_value *y) {
    const weft_node *activation = weft_match(y, &weft_op_unary);
    int convolutions = 0;
    if (!activation || !weft_match(activation->inputs[0], &weft_op_batch_norm))
        return false;
    for (const weft_use *use = weft_edit_uses(edit, y); use; use = use->next) {
        const weft_node *reader = use->node;
        if (!reader)
            return false;
        if (reader->op == &weft_op_conv_grad_weights)
            convolutions++;
        else if (reader->op != &weft_op_conv &&
                 !(reader->op == &weft_op_unary_grad &&
                   weft_match(reader->inputs[0], &weft_op_conv_grad_input)))
            return false;
    }
    return convolutions == 1;
}

static weft_status find_recomputed(tracker *t, weft_graph *local) {
    weft_edit edit;
    if (!t->on_gpu) {
        WEFT_TRY_NEW(t->scratch, t->recomputed, local->value_count);
        return NULL;
    }
    WEFT_TRY(weft_edit_start(t->scratch, local, &edit));
    WEFT_TRY(weft_find_recomputed(&edit, &t->recomputed));
    for (int i = 0; i < local->value_count; i++)
        t->recomputed[i] = t->recomputed[i] || is_restored(&edit, local->values[i]);
    return NULL;
}

weft_status weft_estimate_activations(weft_arena *scratch, const weft_plan *plan,
                                      const weft_machine *machine, weft_graph *local,
                                      const bool *runs, int stage, double *bytes) {
    tracker t = {.scratch = scratch, .on_gpu = !machine->threads};
    WEFT_TRY(find_recomputed(&t, local));
    WEFT_TRY_NEW(scratch, t.buffers, local->value_count);
    WEFT_TRY_NEW(scratch, t.reads, local->value_count);
    for (int n = 0; n < local->node_count; n++)
        for (int i = 0; runs[n] && i < local->nodes[n]->input_count; i++)
            t.reads[local->nodes[n]->inputs[i]->id] += is_read(&t, local->nodes[n], i);
    for (int i = 0; i < local->output_count; i++)
        t.reads[local->outputs[i].value->id]++;
    double saved = 0;
    for (int n = 0; n < local->node_count; n++) {
        if (runs[n] && machine->overlaps && local->nodes[n]->op == &weft_op_reduce_scatter)
            hold_term(&t, local->nodes[n]);
        if (runs[n])
            WEFT_TRY(run_node(&t, plan, local->nodes[n]));
        saved = local->nodes[n]->section == WEFT_FORWARD ? t.varying : saved;
    }
    *bytes = t.peak + t.permanent + (most_in_flight(plan, stage) - 1) * saved;
    return NULL;
}
