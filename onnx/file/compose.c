/* Filling in the messages of a new ONNX model. */
#include "onnx/file/compose.h"

#include <string.h>

#include "onnx/file/internal.h"

struct weft_onnx_composer {
    weft_arena *arena;
    Weft__Onnxpb__Model model;
    Weft__Onnxpb__Graph graph;
    Weft__Onnxpb__Entry *signature;
    const char **records; /* its lines */
    int record_count;
    weft_table domains;
};

/* Points `pointer` at a new message. */
#define TRY_MESSAGE(c, pointer, type)                                                              \
    do {                                                                                           \
        WEFT_TRY_NEW((c)->arena, pointer, 1);                                                      \
        weft__onnxpb__##type##__init(pointer);                                                     \
    } while (0)

/* Appends a new message to a repeated field, and points `pointer` at it. */
#define TRY_REPEAT(c, parent, field, pointer, type)                                                \
    do {                                                                                           \
        int64_t count_ = (int64_t)(parent)->n_##field;                                             \
        TRY_MESSAGE(c, pointer, type);                                                             \
        WEFT_TRY_APPEND((c)->arena, (parent)->field, count_, pointer);                             \
        (parent)->n_##field++;                                                                     \
    } while (0)

static weft_status import_domain(weft_onnx_composer *c, char *domain, int64_t version) {
    Weft__Onnxpb__Opset *opset;
    if (weft_table_find(&c->domains, domain))
        return NULL;
    TRY_REPEAT(c, &c->model, opsets, opset, opset);
    opset->domain = domain;
    opset->has_version = true;
    opset->version = version;
    return weft_table_name(c->arena, &c->domains, domain, opset);
}

/* Version 10 of the format brought a graph's metadata, and later ones came with later opsets. */
static int64_t format_version(int64_t opset) {
    return opset <= 22 ? 10 : opset <= 25 ? opset - 12 : opset <= 27 ? 13 : 14;
}

weft_status weft_onnx_compose(weft_arena *arena, int64_t opset, weft_onnx_composer **composer) {
    WEFT_TRY_NEW(arena, *composer, 1);
    weft_onnx_composer *c = *composer;
    *c = (weft_onnx_composer){arena, WEFT__ONNXPB__MODEL__INIT, .graph = WEFT__ONNXPB__GRAPH__INIT};
    c->model.has_ir_version = true;
    c->model.ir_version = format_version(opset);
    c->model.producer_name = WEFT_ONNX_DRAFTED;
    c->model.graph = &c->graph;
    c->graph.name = "main";
    TRY_REPEAT(c, &c->graph, metadata, c->signature, entry);
    c->signature->key = WEFT_ONNX_SIGNATURE_KEY;
    return import_domain(c, "", opset);
}

weft_status weft_onnx_compose_port(weft_onnx_composer *c, const weft_onnx_port *port,
                                   bool is_input) {
    Weft__Onnxpb__ValueInfo *value;
    if (is_input)
        TRY_REPEAT(c, &c->graph, inputs, value, value_info);
    else
        TRY_REPEAT(c, &c->graph, outputs, value, value_info);
    value->name = (char *)port->name;
    TRY_MESSAGE(c, value->type, type);
    TRY_MESSAGE(c, value->type->tensor, tensor_type);
    Weft__Onnxpb__TensorType *type = value->type->tensor;
    type->has_element_type = true;
    type->element_type = weft_onnx_element_type(port->dtype);
    TRY_MESSAGE(c, type->shape, shape);
    for (int axis = 0; axis < port->shape.rank; axis++) {
        Weft__Onnxpb__Dimension *dimension;
        TRY_REPEAT(c, type->shape, dims, dimension, dimension);
        dimension->size = port->shape.dims[axis];
        dimension->has_size = dimension->size >= 0;
    }
    return NULL;
}

static weft_status fill_tensor(weft_arena *arena, Weft__Onnxpb__Tensor *message, weft_dtype dtype,
                               const weft_shape *shape, const void *data) {
    WEFT_TRY_POINTER(message->dims =
                         weft_arena_copy(arena, shape->dims, shape->rank, sizeof(int64_t)));
    message->n_dims = (size_t)shape->rank;
    message->has_data_type = message->has_raw_data = true;
    message->data_type = weft_onnx_element_type(dtype);
    message->raw_data = (ProtobufCBinaryData){weft_bytes_of(dtype, shape), (uint8_t *)data};
    return NULL;
}

weft_status weft_onnx_compose_initializer(weft_onnx_composer *c, const char *name,
                                          const weft_tensor *value, bool trains) {
    Weft__Onnxpb__Tensor *message;
    TRY_REPEAT(c, &c->graph, initializers, message, tensor);
    message->name = (char *)name;
    if (trains) {
        char *line =
            weft_arena_printf(c->arena, "p_%d: PARAMETER target='%s'\n", c->record_count, name);
        WEFT_TRY_POINTER(line);
        WEFT_TRY_APPEND(c->arena, c->records, c->record_count, line);
    }
    return fill_tensor(c->arena, message, value->dtype, &value->shape, value->data);
}

weft_status weft_onnx_compose_node(weft_onnx_composer *c, const char *type, weft_strings inputs,
                                   weft_strings outputs) {
    Weft__Onnxpb__Node *node;
    const char *dot = strrchr(type, '.');
    TRY_REPEAT(c, &c->graph, nodes, node, node);
    node->op_type = (char *)(dot ? dot + 1 : type);
    node->inputs = (char **)inputs.items;
    node->n_inputs = (size_t)inputs.count;
    node->outputs = (char **)outputs.items;
    node->n_outputs = (size_t)outputs.count;
    if (!dot || (dot == type + strlen("ai.onnx") && !strncmp(type, "ai.onnx", strlen("ai.onnx"))))
        return NULL;
    WEFT_TRY_POINTER(node->domain = weft_arena_printf(c->arena, "%.*s", (int)(dot - type), type));
    return import_domain(c, node->domain, 1);
}

weft_status weft_onnx_compose_attribute(weft_onnx_composer *c,
                                        const weft_onnx_attribute *attribute) {
    if (!c->graph.n_nodes)
        return weft_refuse("there is no node yet");
    Weft__Onnxpb__Node *node = c->graph.nodes[c->graph.n_nodes - 1];
    Weft__Onnxpb__Attribute *message;
    size_t count = (size_t)weft_shape_count(&attribute->shape);
    TRY_REPEAT(c, node, attributes, message, attribute);
    message->name = (char *)attribute->name;
    message->has_kind = true;
    message->kind = (int32_t)attribute->kind;
    switch (attribute->kind) {
    case WEFT_ONNX_FLOAT:
        message->has_real = true;
        message->real = *(const float *)attribute->data;
        return NULL;
    case WEFT_ONNX_INT:
        message->has_integer = true;
        message->integer = *(const int64_t *)attribute->data;
        return NULL;
    case WEFT_ONNX_STRING:
        message->has_text = true;
        message->text =
            (ProtobufCBinaryData){strlen(attribute->string), (uint8_t *)attribute->string};
        return NULL;
    case WEFT_ONNX_FLOATS:
        message->reals = (float *)attribute->data;
        message->n_reals = count;
        return NULL;
    case WEFT_ONNX_INTS:
        message->integers = (int64_t *)attribute->data;
        message->n_integers = count;
        return NULL;
    case WEFT_ONNX_STRINGS:
        message->texts = (char **)attribute->strings;
        message->n_texts = count;
        return NULL;
    default:
        TRY_MESSAGE(c, message->tensor, tensor);
        return fill_tensor(c->arena, message->tensor, attribute->dtype, &attribute->shape,
                           attribute->data);
    }
}

weft_status weft_onnx_compose_bytes(weft_onnx_composer *c, weft_arena *arena, weft_bytes *bytes) {
    size_t length = 0;
    for (int i = 0; i < c->record_count; i++)
        length += strlen(c->records[i]);
    char *end = c->signature->value = weft_arena_alloc(arena, 1, length + 1);
    WEFT_TRY_POINTER(end);
    for (int i = 0; i < c->record_count; i++)
        end = stpcpy(end, c->records[i]);
    size_t size = weft__onnxpb__model__get_packed_size(&c->model);
    if (size > INT32_MAX)
        return weft_refuse("it has %zu bytes, but ends at 2 GiB; export a larger model with "
                           "external data",
                           size);
    uint8_t *data = weft_arena_alloc(arena, 1, size);
    WEFT_TRY_POINTER(data);
    *bytes = (weft_bytes){data, weft__onnxpb__model__pack(&c->model, data)};
    return NULL;
}
