/* Taking gradients out of their buckets, for the updates of worker/bind/divided.c to sum. */
#include "ops/fused/divided.h"
#include "worker/passes/passes.h"

static weft_status take_term(weft_arena *arena, weft_node *update, weft_value *term) {
    weft_divided_update_attributes *attributes;
    WEFT_TRY_NEW(arena, attributes, 1);
    attributes->exchange.mesh_axis = WEFT_DATA_AXIS;
    attributes->update = *(const weft_update_attributes *)update->attributes;
    update->op = &weft_op_divided_update;
    update->attributes = attributes;
    update->inputs[WEFT_UPDATE_GRADIENT] = term;
    return NULL;
}

/* `updates` has, for each value, the update that alone reads it. */
static weft_status empty_bucket(weft_arena *arena, weft_node *sum, weft_node *const *updates) {
    int kept = 0;
    for (int i = 0; i < sum->input_count; i++) {
        if (updates[sum->outputs[i]->id]) {
            WEFT_TRY(take_term(arena, updates[sum->outputs[i]->id], sum->inputs[i]));
            continue;
        }
        sum->inputs[kept] = sum->inputs[i];
        sum->outputs[kept++] = sum->outputs[i];
    }
    sum->input_count = sum->output_count = kept;
    return NULL;
}

static weft_status divide(weft_arena *scratch, weft_graph *graph) {
    int count = graph->node_count, *reads;
    weft_node **updates;
    WEFT_TRY(weft_graph_count_reads(scratch, graph, &reads));
    WEFT_TRY_NEW(scratch, updates, graph->value_count);
    for (int n = 0; n < count; n++)
        if (weft_update_is_divisible(graph->nodes[n], reads))
            updates[graph->nodes[n]->inputs[WEFT_UPDATE_GRADIENT]->id] = graph->nodes[n];
    graph->node_count = 0;
    for (int n = 0; n < count; n++) {
        weft_node *node = graph->nodes[n];
        if (node->op == &weft_op_all_reduce)
            WEFT_TRY(empty_bucket(graph->arena, node, updates));
        if (node->op == &weft_op_all_reduce && node->input_count == 0)
            continue;
        node->id = graph->node_count;
        graph->nodes[graph->node_count++] = node;
    }
    return NULL;
}

weft_status weft_divide_updates(weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = divide(&scratch, graph);
    weft_arena_release(&scratch);
    return status;
}
