/* What micro-batches need beyond placement: totals in time for their readers, and a schedule. */
#include <inttypes.h>

#include "coordinator/partition/partition.h"
#include "graph/passes.h"
#include "graph/unroll.h"
#include "ops/exchange.h"
#include "ops/norm.h"
#include "ops/training/update.h"

static weft_status refuse_mixing(const weft_node *node) {
    return weft_refuse("%s: it combines the samples of a batch or indexes them, so micro-batches "
                       "could change the result; use --micro-batches 1",
                       node->origin);
}

static weft_status check_node(const weft_plan *plan, const weft_node *node) {
    if (node->op == &weft_op_all_gather && weft_conversion_axis(node) == WEFT_DATA_AXIS &&
        node->inputs[0]->placements[WEFT_DATA_AXIS].parts != plan->mesh.sizes[WEFT_DATA_AXIS])
        return refuse_mixing(node);
    /* BatchNorm's count is scaled to the micro-batch, which is right only if the moments sum
     * over the samples. */
    if (node->op == &weft_op_moments &&
        node->outputs[0]->placements[WEFT_DATA_AXIS].kind != WEFT_PARTIAL)
        return weft_refuse("%s: its statistics are not over the samples; use --micro-batches 1",
                           node->origin);
    if (node->op->updates &&
        (node->inputs[WEFT_UPDATE_GRADIENT]->varies || node->inputs[WEFT_UPDATE_STEP]->varies))
        return refuse_mixing(node);
    if (node->op == &weft_op_running_average && node->inputs[1]->varies &&
        ((const weft_running_average_attributes *)node->attributes)->once)
        return refuse_mixing(node);
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        if (!x->varies || !x->counts_samples)
            continue;
        const int64_t *first = plan->first_samples + plan->micro_batches;
        int64_t fewest = first[0] - first[-1];
        if (*(const double *)x->data * (double)fewest < 2 * (double)first[0])
            return weft_refuse(
                "%s: needs more than one value per channel to train, but a micro-batch has %" PRId64
                " sample; use fewer --micro-batches",
                node->origin, fewest);
    }
    return NULL;
}

static weft_status order(weft_arena *scratch, weft_plan *plan) {
    weft_graph *graph = &plan->graph;
    bool *total, *early, *weighted; /* by value. A total is there only after all micro-batches */
    WEFT_TRY_NEW(scratch, total, graph->value_count);
    WEFT_TRY_NEW(scratch, early, graph->value_count);
    WEFT_TRY(weft_graph_find_dependents(scratch, graph, WEFT_VARIABLE, &weighted));
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        bool late = node->op->accumulates_with;
        WEFT_TRY(check_node(plan, node));
        for (int i = 0; i < node->input_count; i++) {
            const weft_value *x = node->inputs[i];
            bool too_late =
                total[x->id] && node->section != WEFT_UPDATE && weft_has_varying_operand(node);
            early[x->id] |= too_late;
            late = late || (total[x->id] && !too_late);
        }
        for (int i = 0; i < node->output_count; i++)
            total[node->outputs[i]->id] = late;
    }
    for (int n = graph->node_count - 1; n >= 0; n--) {
        weft_node *node = graph->nodes[n];
        for (int i = 0; i < node->output_count; i++)
            node->section = early[node->outputs[i]->id] ? WEFT_PRELUDE : node->section;
        if (node->section == WEFT_PRELUDE && node->op->accumulates_with &&
            weighted[node->outputs[0]->id])
            return refuse_mixing(node);
        for (int i = 0; i < node->input_count && node->section == WEFT_PRELUDE; i++)
            early[node->inputs[i]->id] = true;
    }
    for (int i = 0; i < graph->output_count; i++)
        if (graph->outputs[i].value->varies)
            return weft_refuse("output \"%s\" differs between micro-batches; use --micro-batches 1",
                               graph->outputs[i].name);
    return weft_graph_prune(graph);
}

weft_status weft_order_micro_batches(weft_plan *plan) {
    weft_arena scratch = {0};
    weft_status status = order(&scratch, plan);
    weft_arena_release(&scratch);
    return status;
}

/* Micro-batch m goes up through the stages from tick 2m, and then straight down again. It takes one
 * tick from a stage to the next, or two in an eager schedule, where it travels during the second.
 * A stage's forward and backward tasks fall on ticks of different parity. */
weft_status weft_make_schedule(weft_plan *plan, bool eager) {
    int stages = plan->mesh.sizes[WEFT_PIPELINE_AXIS], count = plan->micro_batches;
    int hop = eager ? 2 : 1, round_trip = 2 * hop * (stages - 1) + 1;
    WEFT_TRY_NEW(plan->graph.arena, plan->schedule, 2 * (int64_t)stages * count);
    for (int tick = 0; tick <= 2 * (count - 1) + round_trip; tick++) {
        for (int stage = 0; stage < stages; stage++) {
            bool forward = (tick + hop * stage) % 2 == 0;
            int since = tick - (forward ? hop * stage : round_trip - hop * stage);
            if (since >= 0 && since / 2 < count)
                plan->schedule[plan->task_count++] =
                    (weft_task){tick, stage, forward ? WEFT_FORWARD : WEFT_BACKWARD, since / 2};
        }
    }
    return NULL;
}
