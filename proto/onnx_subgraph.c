/* Reading the subgraphs of attributes, which the schema leaves as bytes, one level at a time. */
#include <stdlib.h>
#include <string.h>

#include "proto/onnx_internal.h"

enum {
    MAX_DEPTH = 8
};

static weft_status read_names(weft_arena *arena, Weft__Onnxpb__ValueInfo *const *values,
                              size_t count, const char ***names) {
    WEFT_TRY_NEW(arena, *names, (int64_t)count);
    for (size_t i = 0; i < count; i++)
        (*names)[i] = values[i]->name;
    return NULL;
}

/* Gives a field `size` bytes that its message will free. */
static weft_status reallocate(ProtobufCBinaryData *field, size_t size) {
    uint8_t *data = malloc(size + 1);
    WEFT_TRY_POINTER(data);
    free(field->data);
    field->data = data;
    field->len = size;
    return NULL;
}

/* A subgraph is saved as the bytes that it is, so it must not point into the old data file. */
static weft_status take_inside(Weft__Onnxpb__Tensor *message, weft_onnx_initializer *tensor) {
    if (message->data_location != WEFT_ONNX_EXTERNAL)
        return NULL;
    WEFT_TRY(reallocate(&message->raw_data, weft_bytes_of(tensor->dtype, &tensor->shape)));
    tensor->data = memcpy(message->raw_data.data, tensor->data, message->raw_data.len);
    message->has_raw_data = true;
    message->has_data_location = false;
    while (message->n_external_data)
        weft_onnx_free_message(message->external_data[--message->n_external_data]);
    return NULL;
}

static weft_status read_contents(weft_onnx_file *file, Weft__Onnxpb__Graph *message,
                                 weft_onnx_subgraph *graph) {
    graph->input_count = (int)message->n_inputs;
    graph->output_count = (int)message->n_outputs;
    graph->initializer_count = (int)message->n_initializers;
    graph->node_count = (int)message->n_nodes;
    WEFT_TRY(read_names(file->arena, message->inputs, message->n_inputs, &graph->inputs));
    WEFT_TRY(read_names(file->arena, message->outputs, message->n_outputs, &graph->outputs));
    WEFT_TRY_NEW(file->arena, graph->initializers, graph->initializer_count);
    WEFT_TRY_NEW(file->arena, graph->nodes, graph->node_count);
    for (int i = 0; i < graph->initializer_count; i++) {
        WEFT_TRY(weft_onnx_read_tensor(file, message->initializers[i], &graph->initializers[i]));
        WEFT_TRY(take_inside(message->initializers[i], &graph->initializers[i]));
    }
    for (int i = 0; i < graph->node_count; i++)
        WEFT_TRY(weft_onnx_read_node(file, message->nodes[i], graph, &graph->nodes[i]));
    return NULL;
}

weft_status weft_onnx_read_subgraph(weft_onnx_file *file, ProtobufCBinaryData *bytes,
                                    const weft_onnx_subgraph *parent,
                                    const weft_onnx_subgraph **graph) {
    int depth = 0;
    for (const weft_onnx_subgraph *outer = parent; outer; outer = outer->parent)
        depth++;
    if (depth == MAX_DEPTH)
        return NULL;
    Weft__Onnxpb__Graph *message = weft__onnxpb__graph__unpack(NULL, bytes->len, bytes->data);
    if (!message)
        return weft_refuse("holds a damaged graph");
    WEFT_TRY(weft_arena_defer(file->arena, weft_onnx_free_message, message));
    weft_onnx_subgraph *made;
    WEFT_TRY_NEW(file->arena, made, 1);
    made->parent = parent;
    WEFT_TRY(read_contents(file, message, made));
    WEFT_TRY(reallocate(bytes, weft__onnxpb__graph__get_packed_size(message)));
    weft__onnxpb__graph__pack(message, bytes->data);
    *graph = made;
    return NULL;
}
