/* Moving updates into the backward pass, to where their gradients are made.
 *
 * A node's place is the number of nodes, in the original order, that must have run before it. */
#include "coordinator/partition/partition.h"
#include "graph/edit.h"

static int later(int a, int b) {
    return a > b ? a : b;
}

/* Errs towards yes: a worker may keep the result of a cast or of a sum in a variable's memory. */
static bool may_alias_input(const weft_node *node) {
    return node->op->is_view || (node->op->elementwise && node->input_count == 1);
}

/* For each value, the place after the last node that reads its memory as it was before the step. */
static void find_last_reads(const weft_graph *graph, int *ends) {
    for (int i = 0; i < graph->output_count; i++)
        ends[graph->outputs[i].value->id] = graph->node_count;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        int end = may_alias_input(node) ? later(n + 1, ends[node->outputs[0]->id]) : n + 1;
        for (int i = 0; i < node->input_count; i++)
            if (!weft_op_mutates(node->op, i) && !weft_op_reads_updated(node->op, i))
                ends[node->inputs[i]->id] = later(ends[node->inputs[i]->id], end);
    }
}

/* An update moves, and with it the node that makes its gradient's flat shard, and the arithmetic on
 * scalars that decides whether it is skipped. */
static bool moves(const weft_node *node) {
    if (node->op->mutates)
        return node->op->updates;
    if (node->outputs[0]->placements[WEFT_DATA_AXIS].kind == WEFT_FLAT)
        return true;
    bool is_scalar = !node->op->exchanges;
    for (int i = 0; is_scalar && i < node->input_count + node->output_count; i++)
        is_scalar =
            weft_node_operand(node, i)->shape.rank == 0 && !weft_node_operand(node, i)->varies;
    return is_scalar;
}

static weft_status hoist(weft_arena *scratch, weft_graph *graph) {
    int *ends, *ready; /* by value: the place after its last read, and after its producer */
    int earliest = 0, first_update = 0;
    weft_edit edit;
    WEFT_TRY(weft_edit_start_at(scratch, graph, 0, &edit));
    WEFT_TRY_NEW(scratch, ends, graph->value_count);
    WEFT_TRY_NEW(scratch, ready, graph->value_count);
    find_last_reads(graph, ends);
    for (int n = 0; n < graph->node_count; n++) {
        weft_node *node = graph->nodes[n];
        /* A user's kernel may fail, and a step that fails must change nothing. */
        if (node->section < WEFT_BACKWARD || node->op->opaque)
            earliest = n + 1;
        if (node->section < WEFT_UPDATE)
            first_update = n + 1;
        int place = earliest;
        for (int i = 0; i < node->input_count; i++) {
            int id = node->inputs[i]->id;
            place = later(place, weft_op_mutates(node->op, i) ? ends[id] : ready[id]);
        }
        if (node->section == WEFT_UPDATE && place < first_update && moves(node)) {
            weft_edit_move_before(&edit, node, graph->nodes[place]);
            node->section = WEFT_BACKWARD;
        } else {
            place = n + 1;
        }
        for (int i = 0; i < node->output_count; i++)
            ready[node->outputs[i]->id] = place;
    }
    return weft_edit_finish(&edit);
}

weft_status weft_hoist_updates(weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = hoist(&scratch, graph);
    weft_arena_release(&scratch);
    return status;
}
