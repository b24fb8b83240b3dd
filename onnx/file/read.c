/* From an ONNX file to the importer's model. */
#include <string.h>

#include "onnx/file/evaluation_form.h"
#include "onnx/file/internal.h"
#include "onnx/file/nodes.h"
#include "onnx/file/record.h"
#include "onnx/file/unpack.h"
#include "onnx/model/bags.h"
#include "onnx/model/flatten.h"

#define FOLDED_FROM_KEY "pkg.onnxscript.optimizer.folded_from"

/* What is often mistaken for a model, by its first bytes. */
static const struct {
    const char *magic, *explanation;
} lookalikes[] = {
    {"PK\x03\x04", "a zip archive, such as torch.save writes; export with weft.export"},
    {"\x80\x02", "a Python pickle, such as torch.save writes; export with weft.export"},
    {"\x89HDF", "an HDF5 file, such as Keras writes; export the model to ONNX"},
    {"\x1f\x8b", "compressed with gzip; unpack it first"},
    {WEFT_LFS_POINTER, "a Git LFS pointer; fetch the file with `git lfs pull`"},
};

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
    return weft_onnx_unpack_model(file, bytes);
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

/* Enters each of the graph's own initializers in `by_name`. */
static weft_status index_initializers(weft_onnx_file *file, weft_table *by_name) {
    const Weft__Onnxpb__Graph *graph = file->message->graph;
    weft_onnx_initializer *initializers = file->model.initializers;
    for (int i = 0; i < file->written.initializer_count; i++)
        WEFT_TRY(weft_table_name(file->arena, by_name, initializers[i].name, &initializers[i]));
    for (size_t i = 0; i < graph->n_values; i++) {
        const Weft__Onnxpb__ValueInfo *value = graph->values[i];
        weft_onnx_initializer *initializer = weft_table_find(by_name, value->name);
        if (initializer)
            initializer->folded_from =
                weft_onnx_entry(value->metadata, value->n_metadata, FOLDED_FROM_KEY);
    }
    return NULL;
}

static weft_status read_ports(weft_onnx_file *file) {
    const Weft__Onnxpb__Graph *graph = file->message->graph;
    weft_onnx_model *model = &file->model;
    weft_table initializers = {0};
    WEFT_TRY(index_initializers(file, &initializers));
    WEFT_TRY_NEW(file->arena, model->inputs, (int64_t)graph->n_inputs);
    WEFT_TRY_NEW(file->arena, model->outputs, (int64_t)graph->n_outputs);
    for (size_t i = 0; i < graph->n_inputs; i++)
        if (!weft_table_find(&initializers, graph->inputs[i]->name))
            WEFT_TRY(read_port(graph->inputs[i], &model->inputs[model->input_count++]));
    for (size_t i = 0; i < graph->n_outputs; i++)
        WEFT_TRY(read_port(graph->outputs[i], &model->outputs[model->output_count++]));
    return NULL;
}

static weft_status read_nodes(weft_onnx_file *file) {
    const Weft__Onnxpb__Model *message = file->message;
    weft_onnx_model *model = &file->model;
    WEFT_TRY(weft_onnx_to_training(file, message->graph->nodes, &message->graph->n_nodes));
    for (size_t i = 0; i < message->n_functions; i++)
        WEFT_TRY(weft_onnx_to_training(file, message->functions[i]->nodes,
                                       &message->functions[i]->n_nodes));
    WEFT_TRY(weft_onnx_read_graph(file, message->graph, &file->written));
    model->nodes = file->written.nodes;
    model->node_count = file->written.node_count;
    model->function_count = (int)message->n_functions;
    WEFT_TRY_NEW(file->arena, model->functions, model->function_count);
    for (int i = 0; i < model->function_count; i++)
        WEFT_TRY(
            weft_within(weft_onnx_read_function(file, message->functions[i], &model->functions[i]),
                        "function %s", message->functions[i]->name));
    return NULL;
}

static weft_status read_model(weft_onnx_file *file, weft_bytes bytes) {
    WEFT_TRY(unpack(file, bytes));
    const Weft__Onnxpb__Model *message = file->message;
    const Weft__Onnxpb__Graph *graph = message->graph;
    weft_onnx_model *model = &file->model;
    model->producer =
        weft_arena_printf(file->arena, "%s%s%s", message->producer_name,
                          *message->producer_version ? " " : "", message->producer_version);
    WEFT_TRY_POINTER(model->producer);
    model->opset = weft_onnx_default_opset(message->opsets, message->n_opsets);
    model->signature = weft_onnx_entry(graph->metadata, graph->n_metadata, WEFT_ONNX_SIGNATURE_KEY);
    for (size_t i = 0; i < message->n_metadata; i++)
        WEFT_TRY_APPEND(
            file->arena, model->properties, model->property_count,
            (weft_onnx_property){message->metadata[i]->key, message->metadata[i]->value});
    WEFT_TRY(weft_onnx_find_record(file));
    WEFT_TRY(read_nodes(file));
    WEFT_TRY(read_ports(file));
    if (model->record)
        WEFT_TRY(weft_onnx_read_record(file));
    model->inner_initializer_count = model->initializer_count - file->written.initializer_count;
    WEFT_TRY(weft_onnx_flatten(file->arena, model));
    return weft_onnx_recognise_bags(file->arena, model);
}

static weft_status read_as(weft_arena *arena, const char *path, const char *name,
                           weft_onnx_file **file) {
    weft_bytes bytes;
    WEFT_TRY_POINTER(path);
    WEFT_TRY_NEW(arena, *file, 1);
    (*file)->arena = arena;
    (*file)->model.path = name ? name : path;
    (*file)->in_memory = name != NULL;
    WEFT_TRY(weft_onnx_map(*file, path, &bytes));
    weft_status status = weft_within(read_model(*file, bytes), "%s", (*file)->model.path);
    return weft_first_error(weft_onnx_check_files(*file), status);
}

weft_status weft_onnx_read(weft_arena *arena, const char *path, weft_onnx_file **file) {
    return read_as(arena, weft_arena_string(arena, path), NULL, file);
}

weft_status weft_onnx_read_bytes(weft_arena *arena, weft_bytes bytes, weft_onnx_file **file) {
    const char *path;
    WEFT_TRY(weft_file_in_memory(arena, bytes, &path));
    return read_as(arena, path, "the model in memory", file);
}

weft_onnx_model *weft_onnx_file_model(weft_onnx_file *file) {
    return &file->model;
}

weft_mappings weft_onnx_file_mappings(const weft_onnx_file *file) {
    return file->mappings;
}
