/* Dropping nodes from a graph. */
#include "graph/edit.h"

weft_status weft_edit_start(weft_arena *scratch, weft_graph *graph, weft_edit *edit) {
    edit->graph = graph;
    WEFT_TRY(weft_graph_count_reads(scratch, graph, &edit->reads));
    WEFT_TRY_NEW(scratch, edit->readers, graph->value_count);
    WEFT_TRY_NEW(scratch, edit->dropped, graph->node_count);
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->nodes[n]->input_count; i++)
            edit->readers[graph->nodes[n]->inputs[i]->id] = graph->nodes[n];
    return NULL;
}

weft_node *weft_only_reader(const weft_edit *edit, const weft_value *x) {
    return edit->reads[x->id] == 1 ? edit->readers[x->id] : NULL;
}

void weft_edit_finish(const weft_edit *edit) {
    weft_graph *graph = edit->graph;
    int count = graph->node_count;
    for (int n = 0; n < count; n++)
        if (graph->nodes[n]->forward && edit->dropped[graph->nodes[n]->forward->id])
            graph->nodes[n]->forward = NULL;
    graph->node_count = 0;
    for (int n = 0; n < count; n++) {
        if (edit->dropped[n])
            continue;
        graph->nodes[n]->id = graph->node_count;
        graph->nodes[graph->node_count++] = graph->nodes[n];
    }
}

weft_node **weft_take_nodes(weft_builder *b, int first, int *count) {
    weft_graph *graph = b->graph;
    weft_node **nodes = weft_builder_alloc(b, graph->node_count - first, sizeof(weft_node *));
    *count = nodes ? graph->node_count - first : 0;
    for (int n = 0; n < *count; n++)
        nodes[n] = graph->nodes[first + n];
    graph->node_count -= *count;
    return nodes;
}

weft_status weft_put_back(weft_graph *graph, weft_node *node) {
    node->id = graph->node_count;
    WEFT_TRY_APPEND(graph->arena, graph->nodes, graph->node_count, node);
    return NULL;
}
