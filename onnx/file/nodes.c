/* Reading the nodes of graphs and functions. The schema leaves subgraphs as bytes, which are
 * unpacked here one level at a time. */
#include "onnx/file/nodes.h"

#include <string.h>

#include "onnx/file/evaluation_form.h"
#include "onnx/file/record_marks.h"
#include "onnx/file/unpack.h"
#include "proto/wire.h"

#define TRACED_STACK_KEY "pkg.torch.onnx.stack_trace"
#define TRACED_CALL_KEY "pkg.torch.onnx.fx_node"
#define MODULES_KEY "pkg.torch.onnx.class_hierarchy"

enum {
    MAX_DEPTH = 16
};

static bool is_default_domain(const char *domain) {
    return !*domain || !strcmp(domain, "ai.onnx");
}

int64_t weft_onnx_default_opset(Weft__Onnxpb__Opset *const *opsets, size_t count) {
    int64_t version = 0;
    for (size_t i = 0; i < count; i++)
        if (is_default_domain(opsets[i]->domain))
            version = opsets[i]->version;
    return version;
}

static const char *type_of(weft_arena *arena, const char *domain, const char *name) {
    return is_default_domain(domain) ? name : weft_arena_printf(arena, "%s.%s", domain, name);
}

weft_status weft_onnx_unpack_graph(weft_arena *arena, ProtobufCBinaryData bytes,
                                   Weft__Onnxpb__Graph **message) {
    *message = weft__onnxpb__graph__unpack(NULL, bytes.len, bytes.data);
    return *message ? weft_arena_defer(arena, weft_free_message, *message)
                    : weft_refuse("holds a damaged graph");
}

static weft_status read_subgraph(weft_onnx_file *file, ProtobufCBinaryData bytes,
                                 const weft_onnx_subgraph *parent, weft_onnx_attribute *attribute) {
    int depth = 0;
    for (const weft_onnx_subgraph *outer = parent; outer; outer = outer->parent)
        if (++depth > MAX_DEPTH)
            return weft_refuse("subgraphs are nested more than %d deep", MAX_DEPTH);
    Weft__Onnxpb__Graph *message;
    weft_onnx_subgraph *graph;
    WEFT_TRY(weft_onnx_count_entries(file, &weft__onnxpb__graph__descriptor,
                                     (weft_bytes){bytes.data, bytes.len}));
    WEFT_TRY(weft_onnx_unpack_graph(file->arena, bytes, &message));
    WEFT_TRY(weft_onnx_to_training(file, message->nodes, &message->n_nodes));
    WEFT_TRY_NEW(file->arena, graph, 1);
    graph->parent = parent;
    attribute->kind = WEFT_ONNX_GRAPH;
    attribute->graph = graph;
    return weft_onnx_read_graph(file, message, graph);
}

static void set_numbers(weft_onnx_attribute *attribute, weft_dtype dtype, weft_shape shape,
                        const void *data) {
    static const int64_t none;
    attribute->dtype = dtype;
    attribute->shape = shape;
    attribute->data = data ? data : &none;
}

static weft_status read_attribute(weft_onnx_file *file, const Weft__Onnxpb__Attribute *message,
                                  const weft_onnx_subgraph *graph, weft_onnx_attribute *attribute) {
    weft_onnx_initializer tensor;
    attribute->name = message->name;
    attribute->reference = message->reference && *message->reference ? message->reference : NULL;
    switch (attribute->reference ? WEFT_ONNX_OTHER : message->kind) {
    case WEFT_ONNX_FLOAT:
        set_numbers(attribute, WEFT_F32, (weft_shape){0}, &message->real);
        break;
    case WEFT_ONNX_INT:
        set_numbers(attribute, WEFT_I64, (weft_shape){0}, &message->integer);
        break;
    case WEFT_ONNX_FLOATS:
        set_numbers(attribute, WEFT_F32, WEFT_SHAPE((int64_t)message->n_reals), message->reals);
        break;
    case WEFT_ONNX_INTS:
        set_numbers(attribute, WEFT_I64, WEFT_SHAPE((int64_t)message->n_integers),
                    message->integers);
        break;
    case WEFT_ONNX_STRING:
        attribute->string =
            weft_arena_printf(file->arena, "%.*s", (int)message->text.len,
                              message->text.len ? (const char *)message->text.data : "");
        WEFT_TRY_POINTER(attribute->string);
        break;
    case WEFT_ONNX_STRINGS:
        attribute->strings = (const char **)message->texts;
        attribute->shape = WEFT_SHAPE((int64_t)message->n_texts);
        break;
    case WEFT_ONNX_TENSOR:
        if (!message->tensor)
            return weft_refuse("holds no tensor");
        WEFT_TRY(weft_onnx_read_tensor(file, message->tensor, &tensor));
        if (tensor.mapped) /* every plan and every save reads it, and its file may change */
            WEFT_TRY_POINTER(tensor.data =
                                 weft_arena_copy(file->arena, tensor.data, 1,
                                                 weft_bytes_of(tensor.dtype, &tensor.shape)));
        set_numbers(attribute, tensor.dtype, tensor.shape, tensor.data);
        break;
    default:
        return message->has_graph ? read_subgraph(file, message->graph, graph, attribute) : NULL;
    }
    attribute->kind = (weft_onnx_attribute_kind)message->kind;
    return NULL;
}

/* As many as the node's count says. */
static weft_status read_attributes(weft_onnx_file *file, Weft__Onnxpb__Attribute *const *messages,
                                   const weft_onnx_subgraph *graph, weft_onnx_node *node) {
    weft_onnx_attribute *attributes;
    WEFT_TRY_POINTER(node->type);
    WEFT_TRY_NEW(file->arena, attributes, node->attribute_count);
    node->attributes = attributes;
    for (int i = 0; i < node->attribute_count; i++)
        WEFT_TRY(weft_within(read_attribute(file, messages[i], graph, &attributes[i]),
                             "%s node %s: attribute \"%s\"", node->type, node->name,
                             messages[i]->name));
    return NULL;
}

static weft_status read_nodes(weft_onnx_file *file, Weft__Onnxpb__Node *const *messages,
                              size_t count, weft_onnx_subgraph *graph) {
    graph->node_count = (int)count;
    WEFT_TRY_NEW(file->arena, graph->nodes, graph->node_count);
    for (size_t i = 0; i < count; i++) {
        const Weft__Onnxpb__Node *message = messages[i];
        graph->nodes[i] = (weft_onnx_node){
            .type = type_of(file->arena, message->domain, message->op_type),
            .name = *message->name || !message->n_outputs ? message->name : message->outputs[0],
            .inputs = (const char *const *)message->inputs,
            .outputs = (const char *const *)message->outputs,
            .input_count = (int)message->n_inputs,
            .output_count = (int)message->n_outputs,
            .attribute_count = (int)message->n_attributes,
            .traced_call = weft_onnx_entry(message->metadata, message->n_metadata, TRACED_CALL_KEY),
            .traced_stack =
                weft_onnx_entry(message->metadata, message->n_metadata, TRACED_STACK_KEY),
            .overload = message->overload,
            .modules = weft_onnx_entry(message->metadata, message->n_metadata, MODULES_KEY),
            .written = &graph->nodes[i],
        };
        WEFT_TRY(read_attributes(file, message->attributes, graph, &graph->nodes[i]));
        if (file->model.record)
            WEFT_TRY(weft_onnx_read_marks(message, &graph->nodes[i]));
    }
    return NULL;
}

static weft_status read_names(weft_arena *arena, Weft__Onnxpb__ValueInfo *const *values, int count,
                              const char ***names) {
    WEFT_TRY_NEW(arena, *names, count);
    for (int i = 0; i < count; i++)
        (*names)[i] = values[i]->name;
    return NULL;
}

weft_status weft_onnx_read_graph(weft_onnx_file *file, const Weft__Onnxpb__Graph *message,
                                 weft_onnx_subgraph *graph) {
    weft_onnx_model *model = &file->model;
    if (message->n_sparse_initializers)
        return weft_refuse("has sparse initializers, which are not supported; store them dense");
    graph->input_count = (int)message->n_inputs;
    graph->output_count = (int)message->n_outputs;
    graph->initializer_count = (int)message->n_initializers;
    graph->first_initializer = model->initializer_count;
    WEFT_TRY(read_names(file->arena, message->inputs, graph->input_count, &graph->inputs));
    WEFT_TRY(read_names(file->arena, message->outputs, graph->output_count, &graph->outputs));
    WEFT_TRY_NEW(file->arena, graph->initializers, graph->initializer_count);
    for (int i = 0; i < graph->initializer_count; i++) {
        weft_onnx_initializer tensor;
        graph->initializers[i] = message->initializers[i]->name;
        WEFT_TRY(weft_within(weft_onnx_read_tensor(file, message->initializers[i], &tensor),
                             "initializer \"%s\"", graph->initializers[i]));
        WEFT_TRY_APPEND(file->arena, model->initializers, model->initializer_count, tensor);
    }
    return read_nodes(file, message->nodes, message->n_nodes, graph);
}

weft_status weft_onnx_read_function(weft_onnx_file *file, const Weft__Onnxpb__Function *message,
                                    weft_onnx_function *function) {
    function->declaration = (weft_onnx_node){
        .type = type_of(file->arena, message->domain, message->name),
        .name = message->name,
        .attribute_count = (int)message->n_defaults,
        .overload = message->overload,
        .opset = weft_onnx_default_opset(message->opsets, message->n_opsets),
    };
    function->body = (weft_onnx_subgraph){.inputs = (const char **)message->inputs,
                                          .outputs = (const char **)message->outputs,
                                          .input_count = (int)message->n_inputs,
                                          .output_count = (int)message->n_outputs};
    WEFT_TRY(read_attributes(file, message->defaults, &function->body, &function->declaration));
    return read_nodes(file, message->nodes, message->n_nodes, &function->body);
}
