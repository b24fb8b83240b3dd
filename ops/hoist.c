/* Moving updates to where their gradients are made. */
#include "ops/hoist.h"

#include "ops/custom.h"
#include "ops/elementwise.h"
#include "ops/fused/divided.h"

static bool is_update(const weft_node *node) {
    return node->op == &weft_op_update || node->op == &weft_op_divided_update;
}

/* Errs towards yes: a worker may give such a node's result the memory of its input. */
static bool may_be_view(const weft_node *node) {
    return node->output_count == 1 && (node->input_count == 1 || node->op == &weft_op_sum);
}

static int later(int a, int b) {
    return a > b ? a : b;
}

/* For each value, how many nodes have run when its memory has been read for the last time, by
 * anything but its own update. */
static void find_ends(const weft_graph *graph, int *ends) {
    for (int i = 0; i < graph->output_count; i++)
        ends[graph->outputs[i].value->id] = graph->node_count;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        int end = may_be_view(node) ? later(n + 1, ends[node->outputs[0]->id]) : n + 1;
        for (int i = 0; i < node->input_count; i++)
            if (!is_update(node) || !weft_op_mutates(node->op, i))
                ends[node->inputs[i]->id] = later(ends[node->inputs[i]->id], end);
    }
}

/* An update moves, and so does the arithmetic on scalars that decides whether it is skipped. */
static bool moves(const weft_node *node) {
    bool scalar = node->section == WEFT_UPDATE && !node->op->mutates && !node->op->exchanges;
    for (int i = 0; scalar && i < node->input_count + node->output_count; i++)
        scalar = weft_node_operand(node, i)->shape.rank == 0;
    return scalar || is_update(node);
}

/* How many nodes must have run before this one, given the sort keys of the earlier ones. */
static int earliest(const weft_node *node, const int *ends, const int *keys) {
    if (!moves(node))
        return node->id;
    int count = 0;
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        count = later(count, x->producer ? (keys[x->producer->id] + 1) / 2 : 0);
        count = later(count, weft_op_mutates(node->op, i) ? ends[x->id] : 0);
    }
    return count < node->id ? count : node->id;
}

/* A counting sort, in which an update goes before the node whose place it has been given. */
static weft_status hoist(weft_arena *scratch, weft_graph *graph) {
    int count = graph->node_count, *ends, *keys, *starts;
    weft_node **nodes = weft_arena_copy(scratch, graph->nodes, count, sizeof(weft_node *));
    WEFT_TRY_POINTER(nodes);
    WEFT_TRY_NEW(scratch, ends, graph->value_count);
    WEFT_TRY_NEW(scratch, keys, count);
    WEFT_TRY_NEW(scratch, starts, 2 * (int64_t)count + 1);
    find_ends(graph, ends);
    /* A user's kernel may fail, and a step that fails must change nothing. */
    for (int n = 0, safe = 0; n < count; n++) {
        int place = later(earliest(nodes[n], ends, keys), safe);
        safe = weft_as_custom(nodes[n]->op) ? n + 1 : safe;
        keys[n] = 2 * place + (place == n);
        starts[keys[n] + 1]++;
    }
    for (int key = 1; key < 2 * count; key++)
        starts[key] += starts[key - 1];
    for (int n = 0; n < count; n++) {
        nodes[n]->id = starts[keys[n]]++;
        graph->nodes[nodes[n]->id] = nodes[n];
    }
    return NULL;
}

weft_status weft_hoist_updates(weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = hoist(&scratch, graph);
    weft_arena_release(&scratch);
    return status;
}
