/* Read counts of values and buffers. A buffer's is the sum of those of the values that it holds. */
#include "worker/bind/value_buffers.h"

weft_status weft_holdings_start(weft_arena *arena, const weft_graph *graph,
                                weft_holdings *holdings) {
    *holdings = (weft_holdings){.arena = arena};
    WEFT_TRY_NEW(arena, holdings->of, graph->value_count);
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++) {
            weft_holding *holding = &holdings->of[node->inputs[i]->id];
            holding->pending_reads++;
            holding->last_reader = node;
            holding->last_operand = i;
            holding->backward_reads += node->forward && node->forward == node->inputs[i]->producer;
        }
    }
    for (int i = 0; i < graph->output_count; i++)
        holdings->of[graph->outputs[i].value->id].pending_reads++;
    return NULL;
}

weft_status weft_holdings_new_buffer(weft_holdings *holdings, size_t bytes,
                                     const weft_layout *layout, int first, weft_buffer **buffer) {
    weft_buffer *made;
    WEFT_TRY_NEW(holdings->arena, made, 1);
    made->lifetime = (weft_lifetime){.bytes = bytes, .first = first, .last = first};
    made->layout = layout;
    WEFT_TRY_APPEND(holdings->arena, holdings->lifetimes, holdings->lifetime_count,
                    &made->lifetime);
    *buffer = made;
    return NULL;
}

weft_status weft_hold(weft_holdings *holdings, const weft_value *value, weft_buffer *buffer) {
    weft_holding *holding = &holdings->of[value->id];
    WEFT_TRY_APPEND(holdings->arena, holding->buffers, holding->buffer_count, buffer);
    buffer->pending_reads += holding->pending_reads;
    return NULL;
}

weft_buffer *weft_held_as(const weft_holdings *holdings, const weft_value *value,
                          const weft_layout *layout) {
    const weft_holding *holding = &holdings->of[value->id];
    for (int i = 0; i < holding->buffer_count; i++)
        if (holding->buffers[i]->layout == layout)
            return holding->buffers[i];
    return NULL;
}

void weft_release_read(weft_holdings *holdings, const weft_value *value) {
    weft_holding *holding = &holdings->of[value->id];
    holding->pending_reads--;
    for (int i = 0; i < holding->buffer_count; i++)
        holding->buffers[i]->pending_reads--;
}

bool weft_buffer_is_spent(const weft_buffer *buffer) {
    return !buffer->variable && !buffer->constant && buffer->pending_reads == 1;
}
