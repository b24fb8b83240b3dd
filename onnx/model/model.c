/* Reading a model's initializers, and walking over its nodes. */
#include "onnx/model/model.h"

#include <string.h>

#include "core/file.h"

weft_chunk weft_onnx_chunk(const weft_onnx_initializer *initializer, int64_t first) {
    size_t offset = (size_t)first * weft_dtype_size(initializer->dtype);
    return weft_chunk_at(first, weft_shape_count(&initializer->shape), initializer->dtype,
                         (char *)initializer->data + offset);
}

void weft_onnx_forget(const weft_onnx_initializer *initializer, const weft_chunk *chunk) {
    /* Touching a page brings in its neighbours, so the chunk before has partly come back. */
    size_t offset = (size_t)chunk->first * chunk->element_size;
    size_t before = offset < WEFT_CHUNK_BYTES ? offset : WEFT_CHUNK_BYTES;
    if (initializer->mapped)
        weft_file_forget((const char *)initializer->data + offset - before,
                         before + weft_chunk_bytes(chunk));
}

bool weft_onnx_equal(const weft_onnx_initializer *a, const weft_onnx_initializer *b) {
    return a->dtype == b->dtype && weft_shape_equal(&a->shape, &b->shape) &&
           !memcmp(a->data, b->data, weft_bytes_of(a->dtype, &a->shape));
}

enum {
    NAME_BYTES = 128, /* that count as one more name */
    NODE_NAMES = 16   /* that count as one more node */
};

static int64_t count_names(const char *const *names, int count) {
    int64_t total = count;
    for (int i = 0; i < count; i++)
        total += (int64_t)strlen(names[i]) / NAME_BYTES;
    return total;
}

int64_t weft_onnx_node_bulk(const weft_onnx_node *node) {
    int64_t names = count_names((const char *[]){node->type, node->name}, 2) +
                    count_names(node->inputs, node->input_count) +
                    count_names(node->outputs, node->output_count);
    return 1 + (names + node->attribute_count) / NODE_NAMES;
}

int64_t weft_onnx_ports_bulk(const weft_onnx_subgraph *graph) {
    int64_t names = count_names(graph->inputs, graph->input_count) +
                    count_names(graph->outputs, graph->output_count) +
                    count_names(graph->initializers, graph->initializer_count);
    return 1 + names / NODE_NAMES;
}

weft_status weft_onnx_visit(const weft_onnx_node *nodes, int count, weft_onnx_visitor *visit,
                            void *context) {
    for (int n = 0; n < count; n++) {
        WEFT_TRY(visit(context, &nodes[n]));
        for (int i = 0; i < nodes[n].attribute_count && !nodes[n].unused; i++) {
            const weft_onnx_subgraph *graph = nodes[n].attributes[i].graph;
            if (graph)
                WEFT_TRY(weft_onnx_visit(graph->nodes, graph->node_count, visit, context));
        }
    }
    return NULL;
}

const weft_onnx_attribute *weft_onnx_find_attribute(const weft_onnx_node *node, const char *name) {
    for (int i = 0; node && i < node->attribute_count; i++)
        if (!strcmp(node->attributes[i].name, name))
            return &node->attributes[i];
    return NULL;
}
