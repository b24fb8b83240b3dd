/* The memory of a stage's activations: one micro-batch is followed as a worker would bind it, and
 * the others in flight add what the forward pass leaves for the backward. */
#include <math.h>

#include "coordinator/search/estimate.h"
#include "ops/ops.h"

typedef struct buffer {
    double bytes;
    int pending_reads;
    bool is_free; /* of charge: a variable, a constant, or counted for the whole step */
    bool varies;
} buffer;

typedef struct ledger {
    weft_arena *scratch;
    buffer **held; /* by value */
    int *reads;    /* by value, in this stage */
    double live, varying, peak, permanent;
} ledger;

static weft_status hold_new(ledger *l, const weft_value *value, bool is_free) {
    buffer *made;
    WEFT_TRY_NEW(l->scratch, made, 1);
    *made = (buffer){(double)weft_value_bytes(value), l->reads[value->id], is_free, value->varies};
    l->held[value->id] = made;
    l->live += is_free ? 0 : made->bytes;
    l->varying += is_free || !made->varies ? 0 : made->bytes;
    l->peak = fmax(l->peak, l->live);
    return NULL;
}

static void release(ledger *l, buffer *held, int reads) {
    held->pending_reads -= reads;
    if (held->pending_reads == 0 && !held->is_free) {
        held->is_free = true;
        l->live -= held->bytes;
        l->varying -= held->varies ? held->bytes : 0;
    }
}

/* The input whose memory an output takes, or NULL. */
static buffer *overwritten(const ledger *l, const weft_node *node, int output) {
    const weft_op_def *op = node->op;
    if (op == &weft_op_reshape ||
        (op == &weft_op_all_reduce && node->outputs[0]->kind == WEFT_DENSE))
        return l->held[node->inputs[output]->id];
    bool pointwise = op == &weft_op_unary || op == &weft_op_unary_grad || op == &weft_op_binary ||
                     op == &weft_op_sum;
    for (int i = 0; pointwise && i < node->input_count; i++) {
        buffer *held = l->held[node->inputs[i]->id];
        if (held->pending_reads == 1 && !held->is_free &&
            held->bytes == (double)weft_value_bytes(node->outputs[0]))
            return held;
    }
    return NULL;
}

static weft_status run_node(ledger *l, const weft_plan *plan, const weft_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        if (l->held[x->id])
            continue;
        WEFT_TRY(hold_new(l, x, x->role != WEFT_COMPUTED));
        if (x->role == WEFT_INPUT)
            l->permanent += (double)weft_value_bytes(x) * (x->varies ? plan->micro_batches : 1);
    }
    for (int i = 0; i < node->output_count; i++) {
        const weft_value *y = node->outputs[i];
        l->held[y->id] = overwritten(l, node, i);
        if (l->held[y->id])
            l->held[y->id]->pending_reads += l->reads[y->id];
        else
            WEFT_TRY(hold_new(l, y, node->op == &weft_op_accumulate));
        if (node->op == &weft_op_accumulate)
            l->permanent += (double)weft_value_bytes(y);
    }
    for (int i = 0; i < node->input_count + node->output_count; i++)
        release(l, l->held[weft_node_operand(node, i)->id], i < node->input_count);
    return NULL;
}

weft_status weft_estimate_activations(weft_arena *scratch, const weft_plan *plan,
                                      const weft_graph *local, const bool *runs, int stage,
                                      double *bytes) {
    ledger l = {.scratch = scratch};
    WEFT_TRY_NEW(scratch, l.held, local->value_count);
    WEFT_TRY_NEW(scratch, l.reads, local->value_count);
    for (int n = 0; n < local->node_count; n++)
        for (int i = 0; runs[n] && i < local->nodes[n]->input_count; i++)
            l.reads[local->nodes[n]->inputs[i]->id]++;
    for (int i = 0; i < local->output_count; i++)
        l.reads[local->outputs[i].value->id]++;
    double saved = 0;
    for (int n = 0; n < local->node_count; n++) {
        if (runs[n])
            WEFT_TRY(run_node(&l, plan, local->nodes[n]));
        saved = local->nodes[n]->section == WEFT_FORWARD ? l.varying : saved;
    }
    double in_flight = fmin(plan->mesh.sizes[WEFT_PIPELINE_AXIS] - stage, plan->micro_batches);
    *bytes = l.peak + l.permanent + (in_flight - 1) * saved;
    return NULL;
}
