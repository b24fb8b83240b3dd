/* From an ONNX file to the importer's model. */
#include <string.h>

#include "ops/onnx/bags.h"
#include "proto/onnx_internal.h"

#define SIGNATURE_KEY "pkg.torch.export.ExportedProgram.graph_signature"
#define TRACED_CALL_KEY "pkg.torch.onnx.fx_node"
#define FOLDED_FROM_KEY "pkg.onnxscript.optimizer.folded_from"

/* What is often mistaken for a model, by its first bytes. */
static const struct {
    const char *magic, *explanation;
} lookalikes[] = {
    {"PK\x03\x04", "a zip archive, such as torch.save writes; export with torch.onnx.export"},
    {"\x80\x02", "a Python pickle, such as torch.save writes; export with torch.onnx.export"},
    {"\x89HDF", "an HDF5 file, such as Keras writes; export the model to ONNX"},
    {"\x1f\x8b", "compressed with gzip; unpack it first"},
    {"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"},
};

void weft_onnx_free_message(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}

static weft_status unpack(weft_onnx_file *file, weft_bytes bytes) {
    if (!bytes.size)
        return weft_refuse("is empty, not an ONNX model");
    for (int i = 0; i < WEFT_COUNT_OF(lookalikes); i++) {
        size_t length = strlen(lookalikes[i].magic);
        if (bytes.size >= length && !memcmp(bytes.data, lookalikes[i].magic, length))
            return weft_refuse("is not an ONNX model, but %s", lookalikes[i].explanation);
    }
    if (bytes.size > INT32_MAX)
        return weft_refuse("has %zu bytes, but an ONNX file ends at 2 GiB; save the model with "
                           "external data",
                           bytes.size);
    file->message = weft__onnxpb__model__unpack(NULL, bytes.size, bytes.data);
    if (file->message)
        WEFT_TRY(weft_arena_defer(file->arena, weft_onnx_free_message, file->message));
    if (!file->message || !file->message->graph || !file->message->n_opsets)
        return weft_refuse("is not an ONNX model, or is truncated or damaged");
    return NULL;
}

static bool is_default_domain(const char *domain) {
    return !*domain || !strcmp(domain, "ai.onnx");
}

static weft_status read_port_shape(const Weft__Onnxpb__Shape *message, weft_onnx_port *port) {
    if (message->n_dims > WEFT_MAX_RANK)
        return weft_refuse("has %zu axes, but the limit is %d", message->n_dims, WEFT_MAX_RANK);
    weft_shape least = {.rank = (int)message->n_dims};
    port->has_shape = true;
    port->shape.rank = least.rank;
    for (int axis = 0; axis < least.rank; axis++) {
        const Weft__Onnxpb__Dimension *dimension = message->dims[axis];
        bool fixed = dimension->has_size && dimension->size >= 0;
        least.dims[axis] = fixed ? dimension->size : 1;
        port->shape.dims[axis] = fixed ? dimension->size : -1;
        port->axis_names[axis] = fixed ? NULL : dimension->name;
    }
    return weft_shape_check(&least);
}

static weft_status read_port(const Weft__Onnxpb__ValueInfo *message, weft_onnx_port *port) {
    const Weft__Onnxpb__Type *type = message->type;
    port->name = message->name;
    if (type && type->tensor) {
        port->unsupported_type = weft_onnx_dtype(type->tensor->element_type, &port->dtype);
        if (type->tensor->shape)
            return weft_within(read_port_shape(type->tensor->shape, port), "\"%s\"", port->name);
    } else {
        port->unsupported_type = !type                ? "undefined"
                                 : type->has_sequence ? "sequence"
                                 : type->has_map      ? "map"
                                 : type->has_maybe    ? "optional"
                                                      : "unknown";
    }
    return NULL;
}

static void set_numbers(weft_onnx_attribute *attribute, weft_dtype dtype, weft_shape shape,
                        const void *data) {
    static const int64_t none;
    attribute->dtype = dtype;
    attribute->shape = shape;
    attribute->data = data ? data : &none;
}

static weft_status read_attribute(weft_onnx_file *file, Weft__Onnxpb__Attribute *message,
                                  const weft_onnx_subgraph *graph, weft_onnx_attribute *attribute) {
    weft_onnx_initializer tensor;
    attribute->name = message->name;
    switch (message->kind) {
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
    case WEFT_ONNX_TENSOR:
        if (!message->tensor)
            return weft_refuse("holds no tensor");
        WEFT_TRY(weft_onnx_read_tensor(file, message->tensor, &tensor));
        set_numbers(attribute, tensor.dtype, tensor.shape, tensor.data);
        break;
    default:
        return message->has_graph
                   ? weft_onnx_read_subgraph(file, &message->graph, graph, &attribute->graph)
                   : NULL;
    }
    attribute->kind = (weft_onnx_attribute_kind)message->kind;
    return NULL;
}

weft_status weft_onnx_read_node(weft_onnx_file *file, const Weft__Onnxpb__Node *message,
                                const weft_onnx_subgraph *graph, weft_onnx_node *node) {
    weft_onnx_attribute *attributes;
    WEFT_TRY_NEW(file->arena, attributes, (int64_t)message->n_attributes);
    *node = (weft_onnx_node){
        .type = is_default_domain(message->domain)
                    ? message->op_type
                    : weft_arena_printf(file->arena, "%s.%s", message->domain, message->op_type),
        .name = *message->name || !message->n_outputs ? message->name : message->outputs[0],
        .inputs = (const char *const *)message->inputs,
        .outputs = (const char *const *)message->outputs,
        .attributes = attributes,
        .input_count = (int)message->n_inputs,
        .output_count = (int)message->n_outputs,
        .attribute_count = (int)message->n_attributes,
        .traced_call = weft_onnx_entry(message->metadata, message->n_metadata, TRACED_CALL_KEY),
    };
    WEFT_TRY_POINTER(node->type);
    for (int i = 0; i < node->attribute_count; i++)
        WEFT_TRY(weft_within(read_attribute(file, message->attributes[i], graph, &attributes[i]),
                             "%s node %s: attribute \"%s\"", node->type, node->name,
                             message->attributes[i]->name));
    return NULL;
}

/* Enters each initializer in `by_name`. */
static weft_status read_initializers(weft_onnx_file *file, weft_table *by_name) {
    const Weft__Onnxpb__Graph *graph = file->message->graph;
    weft_onnx_model *model = &file->model;
    if (graph->n_sparse_initializers)
        return weft_refuse("has sparse initializers, which are not supported; store them dense");
    model->initializer_count = (int)graph->n_initializers;
    WEFT_TRY_NEW(file->arena, model->initializers, model->initializer_count);
    for (int i = 0; i < model->initializer_count; i++) {
        const Weft__Onnxpb__Tensor *message = graph->initializers[i];
        WEFT_TRY(weft_within(weft_onnx_read_tensor(file, message, &model->initializers[i]),
                             "initializer \"%s\"", message->name));
        WEFT_TRY(weft_table_name(file->arena, by_name, message->name, &model->initializers[i]));
    }
    for (size_t i = 0; i < graph->n_values; i++) {
        const Weft__Onnxpb__ValueInfo *value = graph->values[i];
        weft_onnx_initializer *initializer = weft_table_find(by_name, value->name);
        if (initializer)
            initializer->folded_from =
                weft_onnx_entry(value->metadata, value->n_metadata, FOLDED_FROM_KEY);
    }
    return NULL;
}

static weft_status read_graph(weft_onnx_file *file) {
    const Weft__Onnxpb__Graph *graph = file->message->graph;
    weft_onnx_model *model = &file->model;
    weft_table initializers = {0};
    WEFT_TRY(read_initializers(file, &initializers));
    WEFT_TRY_NEW(file->arena, model->inputs, (int64_t)graph->n_inputs);
    WEFT_TRY_NEW(file->arena, model->outputs, (int64_t)graph->n_outputs);
    WEFT_TRY_NEW(file->arena, model->nodes, (int64_t)graph->n_nodes);
    for (size_t i = 0; i < graph->n_inputs; i++)
        if (!weft_table_find(&initializers, graph->inputs[i]->name))
            WEFT_TRY(read_port(graph->inputs[i], &model->inputs[model->input_count++]));
    for (size_t i = 0; i < graph->n_outputs; i++)
        WEFT_TRY(read_port(graph->outputs[i], &model->outputs[model->output_count++]));
    for (size_t i = 0; i < graph->n_nodes; i++)
        WEFT_TRY(
            weft_onnx_read_node(file, graph->nodes[i], NULL, &model->nodes[model->node_count++]));
    model->signature = weft_onnx_entry(graph->metadata, graph->n_metadata, SIGNATURE_KEY);
    return NULL;
}

static weft_status read_model(weft_onnx_file *file, weft_bytes bytes) {
    WEFT_TRY(unpack(file, bytes));
    const Weft__Onnxpb__Model *message = file->message;
    weft_onnx_model *model = &file->model;
    model->producer =
        weft_arena_printf(file->arena, "%s%s%s", message->producer_name,
                          *message->producer_version ? " " : "", message->producer_version);
    WEFT_TRY_POINTER(model->producer);
    for (size_t i = 0; i < message->n_opsets; i++)
        if (is_default_domain(message->opsets[i]->domain))
            model->opset = message->opsets[i]->version;
    WEFT_TRY(read_graph(file));
    WEFT_TRY(weft_onnx_recognise_bags(file->arena, model));
    WEFT_TRY(weft_onnx_check_names(model));
    return weft_onnx_analyse(file->arena, model);
}

weft_status weft_onnx_read(weft_arena *arena, const char *path, weft_onnx_file **file) {
    weft_onnx_file *made;
    WEFT_TRY_NEW(arena, made, 1);
    made->arena = arena;
    WEFT_TRY_POINTER(made->model.path = weft_arena_string(arena, path));
    WEFT_TRY_APPEND(arena, made->paths, made->path_count, made->model.path);
    weft_arena mapping = {0}; /* unpacking copies all that it needs */
    weft_bytes bytes;
    weft_status status = weft_file_map(&mapping, path, &bytes);
    if (!status)
        status = weft_within(read_model(made, bytes), "%s", path);
    weft_arena_release(&mapping);
    *file = made;
    return status;
}

weft_onnx_model *weft_onnx_file_model(weft_onnx_file *file) {
    return &file->model;
}
