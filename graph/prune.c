/* Dead code removal, and sorting nodes into their sections. */
#include "graph/passes.h"

static void mark_live(const weft_graph *graph, bool *live_values, bool *live_nodes) {
    for (int i = 0; i < graph->output_count; i++)
        live_values[graph->outputs[i].value->id] = true;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        live_nodes[n] = node->op->mutates != 0 || node->op->sends;
        for (int i = 0; i < node->output_count; i++)
            live_nodes[n] = live_nodes[n] || live_values[node->outputs[i]->id];
        for (int i = 0; live_nodes[n] && i < node->input_count + node->output_count; i++)
            live_values[weft_node_operand(node, i)->id] = true;
    }
}

static weft_status sweep(weft_arena *scratch, weft_graph *graph, bool sort) {
    bool *live_values, *live_nodes;
    WEFT_TRY_NEW(scratch, live_values, graph->value_count);
    WEFT_TRY_NEW(scratch, live_nodes, graph->node_count);
    int node_count = graph->node_count, value_count = graph->value_count;
    weft_node **nodes = weft_arena_copy(scratch, graph->nodes, node_count, sizeof(weft_node *));
    WEFT_TRY_POINTER(nodes);
    mark_live(graph, live_values, live_nodes);

    for (int n = 0; n < node_count; n++)
        if (nodes[n]->forward && !live_nodes[nodes[n]->forward->id])
            nodes[n]->forward = NULL;
    graph->node_count = graph->value_count = 0;
    for (weft_section section = 0; section < (sort ? WEFT_SECTION_COUNT : 1); section++) {
        for (int n = 0; n < node_count; n++) {
            if (live_nodes[n] && (!sort || nodes[n]->section == section)) {
                nodes[n]->id = graph->node_count;
                graph->nodes[graph->node_count++] = nodes[n];
            }
        }
    }
    for (int i = 0; i < value_count; i++) {
        if (live_values[i]) {
            graph->values[i]->id = graph->value_count;
            graph->values[graph->value_count++] = graph->values[i];
        }
    }
    return NULL;
}

weft_status weft_graph_prune(weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = sweep(&scratch, graph, true);
    weft_arena_release(&scratch);
    return status;
}

weft_status weft_graph_sweep(weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = sweep(&scratch, graph, false);
    weft_arena_release(&scratch);
    return status;
}
