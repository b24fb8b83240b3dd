/* Read counts of values and buffers. A buffer's is the sum of those of the values that it holds. */
#include "worker/bind/value_buffers.h"

weft_status weft_buffer_table_start(weft_arena *arena, const weft_graph *graph,
                                    weft_buffer_table *table) {
    *table = (weft_buffer_table){.arena = arena};
    WEFT_TRY_NEW(arena, table->of, graph->value_count);
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++) {
            weft_value_buffers *entry = &table->of[node->inputs[i]->id];
            entry->pending_reads++;
            entry->last_reader = node;
            entry->last_operand = i;
            entry->backward_reads += node->forward && node->forward == node->inputs[i]->producer;
        }
    }
    for (int i = 0; i < graph->output_count; i++)
        table->of[graph->outputs[i].value->id].pending_reads++;
    return NULL;
}

weft_status weft_buffer_table_new_buffer(weft_buffer_table *table, size_t bytes,
                                         const weft_layout *layout, int first,
                                         weft_buffer **buffer) {
    weft_buffer *made;
    WEFT_TRY_NEW(table->arena, made, 1);
    made->lifetime = (weft_lifetime){.bytes = bytes, .first = first, .last = first};
    made->layout = layout;
    WEFT_TRY_APPEND(table->arena, table->lifetimes, table->lifetime_count, &made->lifetime);
    *buffer = made;
    return NULL;
}

weft_status weft_assign_buffer(weft_buffer_table *table, const weft_value *value,
                               weft_buffer *buffer) {
    weft_value_buffers *entry = &table->of[value->id];
    WEFT_TRY_APPEND(table->arena, entry->buffers, entry->buffer_count, buffer);
    buffer->pending_reads += entry->pending_reads;
    return NULL;
}

weft_buffer *weft_buffer_in_layout(const weft_buffer_table *table, const weft_value *value,
                                   const weft_layout *layout) {
    const weft_value_buffers *entry = &table->of[value->id];
    for (int i = 0; i < entry->buffer_count; i++)
        if (entry->buffers[i]->layout == layout)
            return entry->buffers[i];
    return NULL;
}

void weft_release_read(weft_buffer_table *table, const weft_value *value) {
    weft_value_buffers *entry = &table->of[value->id];
    entry->pending_reads--;
    for (int i = 0; i < entry->buffer_count; i++)
        entry->buffers[i]->pending_reads--;
}

bool weft_buffer_is_spent(const weft_buffer *buffer) {
    return !buffer->variable && !buffer->constant && buffer->pending_reads == 1;
}
