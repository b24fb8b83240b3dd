/* Saving the user's model with new weights.
 *
 * protobuf-c packs only what is in memory, so the fields that lead to the weights (the model's
 * graph, its initializers, their raw data) are written here, each after the rest of its message. */
#include <string.h>

#include "onnx/file/data_files.h"
#include "onnx/file/evaluation_form.h"
#include "onnx/file/field_writer.h"
#include "onnx/file/internal.h"
#include "onnx/file/nodes.h"

/* Smaller tensors stay in the model, where ONNX's shape inference can read them. */
#define MIN_EXTERNAL_BYTES 1024
/* Leaves room for the graph under protobuf's limit of 2 GiB. */
#define MAX_INLINE_BYTES ((size_t)3 << 29)
#define DATA_ALIGNMENT 64

typedef struct saving {
    weft_arena arena;
    const weft_onnx_file *file;
    weft_onnx_fetch fetch;
    void *context;
    weft_data_files data_files;
    weft_new_file *data; /* NULL if all tensors stay in the model */
    size_t data_size;
    void *chunk;
    weft_table constant_weights; /* the initializers in Constant nodes, by their data's address */
    int64_t opset;               /* of the graph or function that is being stored */
} saving;

/* Points `pointer` at a copy of its `count` items, so that the message that was read stays. */
#define TRY_UNSHARE(s, pointer, count)                                                             \
    WEFT_TRY_POINTER((pointer) = weft_arena_copy(&(s)->arena, pointer, (int64_t)(count),           \
                                                 sizeof(__typeof__(*(pointer)))))

static bool is_external(const saving *s, size_t bytes) {
    return s->data && bytes >= MIN_EXTERNAL_BYTES;
}

static weft_status make_entry(saving *s, const char *key, const char *value,
                              Weft__Onnxpb__Entry **entry) {
    WEFT_TRY_POINTER(value);
    WEFT_TRY_NEW(&s->arena, *entry, 1);
    weft__onnxpb__entry__init(*entry);
    (*entry)->key = (char *)key;
    (*entry)->value = (char *)value;
    return NULL;
}

static weft_status add_entry(saving *s, Weft__Onnxpb__Tensor *tensor, char *key, char *value) {
    return make_entry(s, key, value, &tensor->external_data[tensor->n_external_data++]);
}

static size_t bytes_of(const weft_onnx_initializer *initializer) {
    return weft_bytes_of(initializer->dtype, &initializer->shape);
}

static weft_status write_contents(saving *s, const weft_onnx_initializer *initializer,
                                  weft_new_file *file) {
    for (int64_t first = 0; first < weft_shape_count(&initializer->shape);) {
        weft_chunk chunk = weft_onnx_chunk(initializer, first);
        bool fetched = weft_onnx_changes(initializer) ||
                       (initializer->mapped && bytes_of(initializer) >= WEFT_ONNX_MAPPED_BYTES);
        if (fetched) {
            chunk.data = s->chunk;
            WEFT_TRY(s->fetch(s->context, initializer, &chunk));
        }
        weft_status written = weft_file_write(file, chunk.data, weft_chunk_bytes(&chunk));
        WEFT_TRY(weft_first_error(fetched ? NULL : weft_onnx_check_intact(s->file, initializer),
                                  written));
        weft_onnx_forget(initializer, &chunk);
        first += chunk.count;
    }
    return NULL;
}

static weft_status store_external(saving *s, Weft__Onnxpb__Tensor *tensor,
                                  const weft_onnx_initializer *contents) {
    static const char zeros[DATA_ALIGNMENT];
    size_t gap = -s->data_size % DATA_ALIGNMENT, offset = s->data_size + gap;
    size_t bytes = bytes_of(contents);
    WEFT_TRY(weft_file_write(s->data, zeros, gap));
    WEFT_TRY(write_contents(s, contents, s->data));
    s->data_size = offset + bytes;
    tensor->data_location = WEFT_ONNX_EXTERNAL;
    WEFT_TRY_NEW(&s->arena, tensor->external_data, 3);
    WEFT_TRY(add_entry(s, tensor, "location", s->data_files.next_name));
    WEFT_TRY(add_entry(s, tensor, "offset", weft_arena_printf(&s->arena, "%zu", offset)));
    return add_entry(s, tensor, "length", weft_arena_printf(&s->arena, "%zu", bytes));
}

/* Replaces the message with one that has no elements, or names them in the data file. */
static weft_status store(saving *s, Weft__Onnxpb__Tensor **message,
                         const weft_onnx_initializer *contents) {
    TRY_UNSHARE(s, *message, 1);
    Weft__Onnxpb__Tensor *tensor = *message;
    tensor->n_float_data = tensor->n_double_data = tensor->n_external_data = 0;
    tensor->n_int32_data = tensor->n_int64_data = tensor->n_uint64_data = 0;
    tensor->has_raw_data = false;
    tensor->has_data_location = is_external(s, bytes_of(contents));
    return tensor->has_data_location ? store_external(s, tensor, contents) : NULL;
}

/* The tensor's present elements, whole and in memory. */
static weft_status copy_contents(saving *s, const weft_onnx_initializer *initializer, void **copy) {
    WEFT_TRY_POINTER(*copy =
                         weft_arena_copy(&s->arena, initializer->data, 1, bytes_of(initializer)));
    for (int64_t first = 0;
         weft_onnx_changes(initializer) && first < weft_shape_count(&initializer->shape);) {
        weft_chunk chunk = weft_onnx_chunk(initializer, first);
        chunk.data = (char *)*copy + (size_t)first * chunk.element_size;
        WEFT_TRY(s->fetch(s->context, initializer, &chunk));
        first += chunk.count;
    }
    return weft_onnx_changes(initializer) ? NULL : weft_onnx_check_intact(s->file, initializer);
}

/* Subgraphs and nodes are packed whole, so their tensors pass through memory unless external. */
static weft_status hold_contents(saving *s, Weft__Onnxpb__Tensor *message,
                                 const weft_onnx_initializer *initializer) {
    if (message->has_data_location)
        return NULL;
    void *data = (void *)initializer->data;
    if (weft_onnx_changes(initializer))
        WEFT_TRY(copy_contents(s, initializer, &data));
    message->has_raw_data = true;
    message->raw_data = (ProtobufCBinaryData){bytes_of(initializer), data};
    return NULL;
}

static weft_status index_constant_weights(saving *s) {
    const weft_onnx_model *model = &s->file->model;
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *one = &model->initializers[i];
        if (one->in_constant_node)
            WEFT_TRY(weft_table_put(&s->arena, &s->constant_weights, (const void *)&one->data,
                                    sizeof one->data, one));
    }
    return NULL;
}

/* Stores an attribute's numbers, which have trained if they are a layer's weights. */
static weft_status store_numbers(saving *s, Weft__Onnxpb__Attribute *message,
                                 const weft_onnx_attribute *attribute) {
    weft_onnx_initializer fixed = {
        .dtype = attribute->dtype, .shape = attribute->shape, .data = attribute->data};
    const weft_onnx_initializer *weights = weft_table_get(
        &s->constant_weights, (const void *)&attribute->data, sizeof attribute->data);
    if (attribute->kind == WEFT_ONNX_FLOATS && weights) {
        void *numbers;
        WEFT_TRY(copy_contents(s, weights, &numbers));
        message->reals = numbers;
    }
    if (attribute->kind != WEFT_ONNX_TENSOR)
        return NULL;
    WEFT_TRY(store(s, &message->tensor, weights ? weights : &fixed));
    return hold_contents(s, message->tensor, weights ? weights : &fixed);
}

static weft_status store_initializers(saving *s, Weft__Onnxpb__Graph *message,
                                      const weft_onnx_subgraph *graph) {
    TRY_UNSHARE(s, message->initializers, graph->initializer_count);
    for (int i = 0; i < graph->initializer_count; i++)
        WEFT_TRY(store(s, &message->initializers[i],
                       &s->file->model.initializers[graph->first_initializer + i]));
    return NULL;
}

static weft_status store_nodes(saving *s, Weft__Onnxpb__Node ***messages, size_t *count,
                               const weft_onnx_subgraph *graph);

static weft_status store_subgraph(saving *s, ProtobufCBinaryData *bytes,
                                  const weft_onnx_subgraph *graph) {
    Weft__Onnxpb__Graph *message;
    WEFT_TRY(weft_onnx_unpack_graph(&s->arena, *bytes, &message));
    WEFT_TRY(weft_onnx_to_training(NULL, message->nodes, &message->n_nodes));
    TRY_UNSHARE(s, message, 1);
    WEFT_TRY(store_initializers(s, message, graph));
    WEFT_TRY(store_nodes(s, &message->nodes, &message->n_nodes, graph));
    for (int i = 0; i < graph->initializer_count; i++)
        WEFT_TRY(hold_contents(s, message->initializers[i],
                               &s->file->model.initializers[graph->first_initializer + i]));
    bytes->len = weft__onnxpb__graph__get_packed_size(message);
    WEFT_TRY_POINTER(bytes->data = weft_arena_alloc(&s->arena, 1, bytes->len));
    weft__onnxpb__graph__pack(message, bytes->data);
    return NULL;
}

static weft_status store_attributes(saving *s, Weft__Onnxpb__Attribute ***messages,
                                    const weft_onnx_node *node) {
    TRY_UNSHARE(s, *messages, node->attribute_count);
    for (int i = 0; i < node->attribute_count; i++) {
        const weft_onnx_attribute *attribute = &node->attributes[i];
        TRY_UNSHARE(s, (*messages)[i], 1);
        Weft__Onnxpb__Attribute *message = (*messages)[i];
        if (attribute->graph)
            WEFT_TRY(store_subgraph(s, &message->graph, attribute->graph));
        WEFT_TRY(store_numbers(s, message, attribute));
    }
    return NULL;
}

/* Stores the nodes' tensors, and takes them out of training mode. Under weft's record they are the
 * evaluation graph already. */
static weft_status store_nodes(saving *s, Weft__Onnxpb__Node ***messages, size_t *count,
                               const weft_onnx_subgraph *graph) {
    TRY_UNSHARE(s, *messages, graph->node_count);
    for (int i = 0; i < graph->node_count; i++) {
        const weft_onnx_node *node = &graph->nodes[i];
        TRY_UNSHARE(s, (*messages)[i], 1);
        WEFT_TRY(store_attributes(s, &(*messages)[i]->attributes, node));
    }
    if (s->file->model.record)
        return NULL;
    return weft_onnx_to_evaluation(&s->arena, graph, s->opset, messages, count);
}

static weft_status store_properties(saving *s, Weft__Onnxpb__Model *message) {
    const weft_onnx_model *model = &s->file->model;
    message->n_metadata = (size_t)model->property_count;
    WEFT_TRY_NEW(&s->arena, message->metadata, model->property_count);
    for (int i = 0; i < model->property_count; i++)
        WEFT_TRY(make_entry(s, model->properties[i].key, model->properties[i].value,
                            &message->metadata[i]));
    return NULL;
}

static weft_status store_functions(saving *s, Weft__Onnxpb__Model *message) {
    const weft_onnx_model *model = &s->file->model;
    TRY_UNSHARE(s, message->functions, model->function_count);
    for (int i = 0; i < model->function_count; i++) {
        const weft_onnx_function *function = &model->functions[i];
        TRY_UNSHARE(s, message->functions[i], 1);
        WEFT_TRY(store_attributes(s, &message->functions[i]->defaults, &function->declaration));
        s->opset = weft_onnx_opset_of(model, &function->declaration);
        WEFT_TRY(store_nodes(s, &message->functions[i]->nodes, &message->functions[i]->n_nodes,
                             &function->body));
    }
    return NULL;
}

static bool needs_data_file(const weft_onnx_file *file, size_t inline_limit) {
    return file->tensor_bytes >
           (double)(inline_limit < MAX_INLINE_BYTES ? inline_limit : MAX_INLINE_BYTES);
}

static size_t initializer_size(const Weft__Onnxpb__Tensor *message,
                               const weft_onnx_initializer *contents) {
    return protobuf_c_message_get_packed_size(&message->base) +
           (message->has_data_location
                ? 0
                : weft_field_size(WEFT_ONNX_RAW_DATA_FIELD, bytes_of(contents)));
}

static weft_status write_initializer(saving *s, weft_new_file *file,
                                     const Weft__Onnxpb__Tensor *message,
                                     const weft_onnx_initializer *contents) {
    WEFT_TRY(
        weft_start_field(file, WEFT_ONNX_INITIALIZER_FIELD, initializer_size(message, contents)));
    WEFT_TRY(weft_write_message(file, &message->base));
    if (message->has_data_location)
        return NULL;
    WEFT_TRY(weft_start_field(file, WEFT_ONNX_RAW_DATA_FIELD, bytes_of(contents)));
    return write_contents(s, contents, file);
}

/* The graph's own initializers in the order of their messages. */
typedef struct listing {
    Weft__Onnxpb__Tensor **messages;
    const weft_onnx_initializer **contents;
    int count;
    weft_table by_name; /* of the contents */
} listing;

/* Those that the file had, and then those that were separated from them or restored. */
static weft_status list_initializers(saving *s, const Weft__Onnxpb__Graph *graph, listing *list) {
    const weft_onnx_model *model = &s->file->model;
    Weft__Onnxpb__Tensor **originals; /* for each: the file's message that it is a copy of */
    WEFT_TRY_NEW(&s->arena, originals, model->initializer_count);
    WEFT_TRY_NEW(&s->arena, list->messages, model->initializer_count);
    WEFT_TRY_NEW(&s->arena, list->contents, model->initializer_count);
    for (int i = 0; i < model->initializer_count; i++) {
        weft_onnx_initializer *one = &model->initializers[i];
        const char *source = one->merged_into ? one->merged_into : one->bias_of;
        const weft_onnx_initializer *kept = source ? weft_table_find(&list->by_name, source) : NULL;
        if (i >= s->file->written.initializer_count && !kept)
            continue;
        Weft__Onnxpb__Tensor **message = &list->messages[list->count];
        *message = originals[i] =
            kept ? originals[kept - model->initializers] : graph->initializers[i];
        if (kept) {
            TRY_UNSHARE(s, *message, 1);
            (*message)->name = (char *)one->name;
            (*message)->dims = one->shape.dims;
            (*message)->n_dims = (size_t)one->shape.rank;
            WEFT_TRY(store(s, message, one));
        }
        list->contents[list->count++] = one;
        WEFT_TRY(weft_table_name(&s->arena, &list->by_name, one->name, one));
    }
    return NULL;
}

static weft_status store_restored_bias(saving *s, Weft__Onnxpb__Node *message,
                                       const weft_onnx_node *node, const listing *list) {
    if (!node || node->input_count != 3 || message->n_inputs != 2)
        return NULL;
    const weft_onnx_initializer *bias = weft_table_find(&list->by_name, node->inputs[2]);
    if (!bias || !bias->bias_of)
        return NULL;
    char **inputs;
    WEFT_TRY_NEW(&s->arena, inputs, 3);
    inputs[0] = message->inputs[0];
    inputs[1] = message->inputs[1];
    inputs[2] = (char *)bias->name;
    message->inputs = inputs;
    message->n_inputs = 3;
    return NULL;
}

/* Points the nodes at the initializers that were separated or restored for them. */
static weft_status store_separated_reads(saving *s, Weft__Onnxpb__Graph *graph,
                                         const listing *list) {
    const weft_onnx_model *model = &s->file->model;
    weft_table nodes = {0}; /* by their first outputs */
    for (int n = 0; n < model->node_count; n++)
        if (model->nodes[n].output_count)
            WEFT_TRY(
                weft_table_name(&s->arena, &nodes, model->nodes[n].outputs[0], &model->nodes[n]));
    TRY_UNSHARE(s, graph->nodes, graph->n_nodes);
    for (size_t n = 0; n < graph->n_nodes; n++) {
        TRY_UNSHARE(s, graph->nodes[n], 1);
        Weft__Onnxpb__Node *message = graph->nodes[n];
        const weft_onnx_node *node =
            message->n_outputs ? weft_table_find(&nodes, message->outputs[0]) : NULL;
        WEFT_TRY(store_restored_bias(s, message, node, list));
        for (int i = 0; node && i < node->input_count && (size_t)i < message->n_inputs; i++) {
            const weft_onnx_initializer *read = weft_table_find(&list->by_name, node->inputs[i]);
            if (!read || !read->merged_into || strcmp(message->inputs[i], read->merged_into) != 0)
                continue;
            TRY_UNSHARE(s, message->inputs, message->n_inputs);
            message->inputs[i] = (char *)read->name;
        }
    }
    return NULL;
}

/* The nodes come last, since their evaluation form holds a checksum of their inputs' names. */
static weft_status store_main_graph(saving *s, Weft__Onnxpb__Graph *graph, listing *list) {
    const weft_onnx_subgraph *written = &s->file->written;
    s->opset = s->file->model.opset;
    WEFT_TRY(store_initializers(s, graph, written));
    WEFT_TRY(list_initializers(s, graph, list));
    if (list->count > written->initializer_count)
        WEFT_TRY(store_separated_reads(s, graph, list));
    return store_nodes(s, &graph->nodes, &graph->n_nodes, written);
}

static weft_status write_model(saving *s, weft_new_file *file, const char *path) {
    Weft__Onnxpb__Model outer = *s->file->message;
    Weft__Onnxpb__Graph graph = *outer.graph;
    listing list = {0};
    WEFT_TRY(store_properties(s, &outer));
    WEFT_TRY(store_functions(s, &outer));
    WEFT_TRY(store_main_graph(s, &graph, &list));
    outer.graph = NULL;
    graph.n_initializers = 0;
    size_t size = protobuf_c_message_get_packed_size(&graph.base);
    for (int i = 0; i < list.count; i++)
        size += weft_field_size(WEFT_ONNX_INITIALIZER_FIELD,
                                initializer_size(list.messages[i], list.contents[i]));
    if (protobuf_c_message_get_packed_size(&outer.base) +
            weft_field_size(WEFT_ONNX_GRAPH_FIELD, size) >
        INT32_MAX)
        return weft_fail("cannot write %s: the graph exceeds ONNX's limit of 2 GiB", path);
    WEFT_TRY(weft_write_message(file, &outer.base));
    WEFT_TRY(weft_start_field(file, WEFT_ONNX_GRAPH_FIELD, size));
    WEFT_TRY(weft_write_message(file, &graph.base));
    for (int i = 0; i < list.count; i++)
        WEFT_TRY(write_initializer(s, file, list.messages[i], list.contents[i]));
    return NULL;
}

static weft_status save(saving *s, const char *path, size_t inline_limit) {
    WEFT_TRY(weft_onnx_check_destination(s->file, path));
    WEFT_TRY(weft_find_data_files(&s->arena, s->file, path, &s->data_files));
    WEFT_TRY(index_constant_weights(s));
    if (needs_data_file(s->file, inline_limit))
        WEFT_TRY(weft_file_create(&s->arena, s->data_files.next_path, &s->data));
    weft_new_file *file;
    WEFT_TRY_POINTER(s->chunk = weft_arena_alloc(&s->arena, 1, WEFT_CHUNK_BYTES));
    WEFT_TRY(weft_file_create(&s->arena, path, &file));
    WEFT_TRY(write_model(s, file, path));
    if (s->data_size)
        WEFT_TRY(weft_file_commit(s->data));
    WEFT_TRY(weft_file_commit(file));
    return weft_remove_old_data_files(&s->data_files);
}

weft_status weft_onnx_save(weft_onnx_file *file, const char *path, size_t inline_limit,
                           weft_onnx_fetch fetch, void *context) {
    saving s = {.file = file, .fetch = fetch, .context = context};
    weft_status status = save(&s, path, inline_limit);
    weft_arena_release(&s.arena);
    return status;
}
