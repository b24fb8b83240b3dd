/* From the placed, global graph to what one rank computes. */
#include "graph/passes.h"

static weft_status localize_node(const weft_node *global, const weft_position *position,
                                 weft_graph *local) {
    weft_node *node;
    weft_node like = *global;
    WEFT_TRY_NEW(local->arena, like.inputs, like.input_count + like.output_count);
    like.outputs = like.inputs + like.input_count;
    for (int i = 0; i < like.input_count + like.output_count; i++)
        like.inputs[i] = local->values[weft_node_operand(global, i)->id];
    like.forward = global->forward ? local->nodes[global->forward->id] : NULL;
    WEFT_TRY(weft_graph_add_node(local, &like, &node));
    if (node->op->localize)
        node->op->localize(global, position, (void *)node->attributes);
    /* A rank's own selected rows need room for its own ids only; their sum keeps the batch's. */
    bool own_rows =
        node->output_count && node->outputs[0]->kind == WEFT_ROWS && !node->op->exchanges;
    return own_rows ? weft_node_infer(node) : NULL;
}

weft_status weft_graph_localize(const weft_graph *placed, const weft_position *position,
                                weft_graph *local) {
    for (int i = 0; i < placed->value_count; i++) {
        weft_value *value;
        WEFT_TRY(weft_graph_add_value(local, placed->values[i], &value));
        value->shape = weft_local_shape(&value->shape, value->placements, position);
    }
    for (int i = 0; i < placed->node_count; i++)
        WEFT_TRY(localize_node(placed->nodes[i], position, local));
    for (int i = 0; i < placed->output_count; i++)
        WEFT_TRY(weft_graph_add_output(local, placed->outputs[i].name,
                                       local->values[placed->outputs[i].value->id]));
    return NULL;
}
