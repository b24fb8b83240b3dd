/* From the placed, global graph to what one rank computes. */
#include "graph/passes.h"

weft_position weft_position_for(const weft_value *value, const weft_position *position,
                                int data_ranks) {
    weft_position moved = *position;
    moved.on[WEFT_DATA_AXIS] += value->micro_batch * data_ranks;
    return moved;
}

weft_value weft_local_value(const weft_value *value, const weft_position *position,
                            int data_ranks) {
    weft_position at = weft_position_for(value, position, data_ranks);
    weft_value local = *value;
    local.shape = weft_local_shape(&value->shape, value->placements, &at);
    if (local.kind == WEFT_ROWS && local.capacity > local.shape.dims[0])
        local.capacity = local.shape.dims[0];
    return local;
}

/* A rank's term of selected rows needs room for its own ids only. */
static weft_status fit_own_rows(weft_node *node) {
    weft_value *rows = node->outputs[0];
    int64_t planned = rows->capacity;
    if (rows->kind != WEFT_ROWS || rows->placements[WEFT_DATA_AXIS].kind != WEFT_PARTIAL ||
        node->op->exchanges)
        return NULL;
    WEFT_TRY(weft_node_infer(node));
    rows->capacity = rows->capacity < planned ? rows->capacity : planned;
    return NULL;
}

weft_status weft_graph_localize(const weft_graph *placed, const weft_position *position,
                                int data_ranks, weft_graph *local) {
    WEFT_TRY(weft_graph_copy(placed, local));
    for (int i = 0; i < local->value_count; i++)
        *local->values[i] = weft_local_value(local->values[i], position, data_ranks);
    for (int n = 0; n < local->node_count; n++) {
        weft_node *node = local->nodes[n];
        if (node->output_count == 0)
            continue;
        weft_position at = weft_position_for(node->outputs[0], position, data_ranks);
        if (node->op->localize)
            node->op->localize(placed->nodes[n], &at, (void *)node->attributes);
        WEFT_TRY(fit_own_rows(node));
    }
    return NULL;
}
