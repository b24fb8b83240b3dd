/* The form that nodes have in a saved model, which is for evaluation, and the way back.
 *
 * BatchNormalization and Dropout leave training mode, and a node whose result onnx/intent/ changes
 * is followed or replaced by nodes that compute that result. The node's metadata keeps its training
 * form, so that a saved model trains on as the original did:
 *
 *     weft.training_node.v1   the checksum of the graph, a colon, and the NodeProto in hexadecimal.
 *                             An added node has only the checksum.
 *
 * The checksum covers the operators and names of all nodes of that graph or function, and the
 * scalar attributes of the marked nodes. If another tool has changed those, the training forms may
 * no longer fit, and are dropped. */
#include "onnx/file/evaluation_form.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/fingerprint.h"
#include "onnx/file/unpack.h"
#include "proto/wire.h"

#define MARK_KEY "weft.training_node.v1"

enum {
    CHECKSUM_DIGITS = 16,
    OPSET_OF_CAST_LIKE = 15
};

typedef Weft__Onnxpb__Node node_message;
typedef Weft__Onnxpb__Attribute attribute_message;

static uint64_t add_names(uint64_t checksum, char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        checksum = weft_checksum(names[i], strlen(names[i]) + 1, checksum);
    return checksum;
}

static uint64_t add_scalars(uint64_t checksum, const node_message *node) {
    for (size_t i = 0; i < node->n_attributes; i++) {
        const attribute_message *one = node->attributes[i];
        checksum = weft_checksum(&one->integer, sizeof one->integer, checksum);
        checksum = weft_checksum(&one->real, sizeof one->real, checksum);
    }
    return checksum;
}

static void write_checksum(node_message *const *nodes, size_t count,
                           char text[CHECKSUM_DIGITS + 1]) {
    uint64_t checksum = 0;
    for (size_t i = 0; i < count; i++) {
        checksum = add_names(checksum, &nodes[i]->op_type, 1);
        checksum = add_names(checksum, nodes[i]->inputs, nodes[i]->n_inputs);
        checksum = add_names(checksum, nodes[i]->outputs, nodes[i]->n_outputs);
        if (weft_onnx_entry(nodes[i]->metadata, nodes[i]->n_metadata, MARK_KEY))
            checksum = add_scalars(checksum, nodes[i]);
    }
    (void)snprintf(text, CHECKSUM_DIGITS + 1, "%016" PRIx64, checksum);
}

/* ---- To evaluation ---- */

typedef struct writer {
    weft_arena *arena;
    int64_t opset;
    node_message **nodes;
    char **marks; /* the values under MARK_KEY, with room for the checksum */
    int count, mark_count;
} writer;

static weft_status pack_as_hex(writer *w, node_message original, char **text) {
    original.n_metadata = 0; /* which the marked node has too */
    size_t size = weft__onnxpb__node__get_packed_size(&original);
    uint8_t *bytes;
    WEFT_TRY_NEW(w->arena, bytes, (int64_t)size);
    WEFT_TRY_NEW(w->arena, *text, (int64_t)(CHECKSUM_DIGITS + 2 * size + 2));
    weft__onnxpb__node__pack(&original, bytes);
    (*text)[CHECKSUM_DIGITS] = ':';
    for (size_t i = 0; i < size; i++)
        (void)snprintf(*text + CHECKSUM_DIGITS + 1 + 2 * i, 3, "%02x", bytes[i]);
    return NULL;
}

/* Appends a copy of `node`, which stands for `original`, or is an added one if that is NULL. */
static weft_status emit(writer *w, node_message node, const node_message *original) {
    Weft__Onnxpb__Entry *mark;
    WEFT_TRY_NEW(w->arena, mark, 1);
    weft__onnxpb__entry__init(mark);
    mark->key = MARK_KEY;
    if (original)
        WEFT_TRY(pack_as_hex(w, *original, &mark->value));
    else
        WEFT_TRY_NEW(w->arena, mark->value, CHECKSUM_DIGITS + 1);
    WEFT_TRY_APPEND(w->arena, w->marks, w->mark_count, mark->value);
    node.n_metadata = original ? original->n_metadata : 0;
    WEFT_TRY_NEW(w->arena, node.metadata, (int64_t)node.n_metadata + 1);
    for (size_t i = 0; original && i < node.n_metadata; i++)
        node.metadata[i] = original->metadata[i];
    node.metadata[node.n_metadata++] = mark;
    node_message *copy = weft_arena_copy(w->arena, &node, 1, sizeof node);
    WEFT_TRY_POINTER(copy);
    WEFT_TRY_APPEND(w->arena, w->nodes, w->count, copy);
    return NULL;
}

/* output = type(first, second). The inputs may be NULL. */
static weft_status make_node(writer *w, const char *type, char *first, char *second, char *output,
                             node_message *node) {
    WEFT_TRY_POINTER(output);
    weft__onnxpb__node__init(node);
    node->op_type = (char *)type;
    node->name = output;
    node->n_inputs = (size_t)(first != NULL) + (second != NULL);
    node->n_outputs = 1;
    WEFT_TRY_POINTER(node->inputs = weft_arena_copy(w->arena, (char *[]){first, second, output}, 3,
                                                    sizeof(char *)));
    node->outputs = node->inputs + 2;
    return NULL;
}

static weft_status add_node(writer *w, const char *type, char *first, char *second, char *output) {
    node_message node;
    WEFT_TRY(make_node(w, type, first, second, output, &node));
    return emit(w, node, NULL);
}

static weft_status make_constant(writer *w, attribute_message value, char *output,
                                 node_message *node) {
    WEFT_TRY(make_node(w, "Constant", NULL, NULL, output, node));
    WEFT_TRY_NEW(w->arena, node->attributes, 1);
    WEFT_TRY_POINTER(*node->attributes = weft_arena_copy(w->arena, &value, 1, sizeof value));
    node->n_attributes = 1;
    return NULL;
}

/* A scalar if `length` is negative, and otherwise a vector. */
static weft_status make_tensor(writer *w, weft_dtype dtype, int64_t length, const void *elements,
                               attribute_message *value) {
    Weft__Onnxpb__Tensor *tensor;
    WEFT_TRY_NEW(w->arena, tensor, 1);
    weft__onnxpb__tensor__init(tensor);
    tensor->has_data_type = tensor->has_raw_data = true;
    tensor->data_type = weft_onnx_element_type(dtype);
    tensor->n_dims = length >= 0;
    tensor->raw_data.len = (size_t)(length >= 0 ? length : 1) * weft_dtype_size(dtype);
    WEFT_TRY_POINTER(tensor->dims = weft_arena_copy(w->arena, &length, 1, sizeof length));
    WEFT_TRY_POINTER(tensor->raw_data.data =
                         weft_arena_copy(w->arena, elements, 1, tensor->raw_data.len));
    weft__onnxpb__attribute__init(value);
    value->name = "value";
    value->has_kind = true;
    value->kind = WEFT_ONNX_TENSOR;
    value->tensor = tensor;
    return NULL;
}

static attribute_message *attribute_of(const node_message *node, const char *name) {
    for (size_t i = 0; i < node->n_attributes; i++)
        if (!strcmp(node->attributes[i]->name, name))
            return node->attributes[i];
    return NULL;
}

static char *name_after(writer *w, const node_message *node, const char *suffix) {
    return weft_arena_printf(w->arena, "%s/weft.%s", node->outputs[0], suffix);
}

/* Adds the evaluation's number, in the type of `like` unless that is NULL. */
static weft_status add_number(writer *w, const node_message *original,
                              const weft_onnx_evaluation *evaluation, char *like, char **name) {
    bool casts = like && w->opset >= OPSET_OF_CAST_LIKE;
    weft_dtype dtype = casts && evaluation->dtype != WEFT_F64 ? WEFT_F32 : evaluation->dtype;
    uint64_t element;
    attribute_message value;
    node_message constant;
    weft_convert(&element, dtype, &evaluation->number, WEFT_F64, 1);
    WEFT_TRY(make_tensor(w, dtype, -1, &element, &value));
    WEFT_TRY(make_constant(w, value, *name = name_after(w, original, "number"), &constant));
    WEFT_TRY(emit(w, constant, NULL));
    if (!casts)
        return NULL;
    *name = name_after(w, original, "cast");
    return add_node(w, "CastLike", constant.outputs[0], like, *name);
}

/* A random node becomes one that gives its shape. */
static weft_status replace_draw(writer *w, const node_message *original, char *shape) {
    const attribute_message *sizes = attribute_of(original, "shape");
    node_message node;
    attribute_message value;
    if (original->n_inputs) {
        WEFT_TRY(make_node(w, "Shape", original->inputs[0], NULL, shape, &node));
        return emit(w, node, original);
    }
    if (!sizes)
        return weft_refuse("%s node %s has no shape", original->op_type, original->name);
    if (sizes->reference && *sizes->reference) {
        value = *sizes;
        value.name = "value_ints";
    } else {
        WEFT_TRY(make_tensor(w, WEFT_I64, (int64_t)sizes->n_integers, sizes->integers, &value));
    }
    WEFT_TRY(make_constant(w, value, shape, &node));
    return emit(w, node, original);
}

static weft_status write_changed(writer *w, const node_message *original,
                                 const weft_onnx_evaluation *evaluation) {
    char *shape = name_after(w, original, "shape"), *like, *number;
    if (!strncmp(original->op_type, "Random", strlen("Random")) ||
        !strcmp(original->op_type, "Bernoulli")) {
        like = original->n_inputs && !attribute_of(original, "dtype") ? original->inputs[0] : NULL;
        WEFT_TRY(replace_draw(w, original, shape));
    } else {
        node_message renamed = *original;
        WEFT_TRY_POINTER(like = name_after(w, original, "unchanged"));
        WEFT_TRY_POINTER(renamed.outputs = weft_arena_copy(w->arena, &like, 1, sizeof like));
        renamed.n_outputs = 1;
        WEFT_TRY(emit(w, renamed, original));
        if (evaluation->change == WEFT_ONNX_FILLED)
            WEFT_TRY(add_node(w, "Shape", like, NULL, shape));
    }
    WEFT_TRY(add_number(w, original, evaluation, like, &number));
    return evaluation->change == WEFT_ONNX_FILLED
               ? add_node(w, "Expand", number, shape, original->outputs[0])
               : add_node(w, "Mul", like, number, original->outputs[0]);
}

static weft_status write_batch_norm(writer *w, const node_message *original) {
    node_message node = *original;
    node.n_outputs = node.n_outputs > 0;
    WEFT_TRY_NEW(w->arena, node.attributes, (int64_t)node.n_attributes);
    for (size_t i = 0; i < node.n_attributes; i++) {
        attribute_message copy = *original->attributes[i];
        if (!strcmp(copy.name, "training_mode")) {
            copy.reference = NULL;
            copy.has_integer = true;
            copy.integer = 0;
        }
        WEFT_TRY_POINTER(node.attributes[i] = weft_arena_copy(w->arena, &copy, 1, sizeof copy));
    }
    return emit(w, node, original);
}

static weft_status write_node(writer *w, node_message *original, const weft_onnx_node *node) {
    const attribute_message *mode = attribute_of(original, "training_mode");
    if (node->evaluation.change && original->n_outputs)
        return write_changed(w, original, &node->evaluation);
    if (!strcmp(node->type, "BatchNormalization") &&
        (original->n_outputs > 1 || (mode && (mode->integer || mode->reference))))
        return write_batch_norm(w, original);
    if (!strcmp(node->type, "Dropout") && original->n_inputs > 2) {
        node_message without_mode = *original;
        without_mode.n_inputs = 2;
        return emit(w, without_mode, original);
    }
    WEFT_TRY_APPEND(w->arena, w->nodes, w->count, original);
    return NULL;
}

weft_status weft_onnx_to_evaluation(weft_arena *arena, const weft_onnx_subgraph *graph,
                                    int64_t opset, Weft__Onnxpb__Node ***nodes, size_t *count) {
    writer w = {.arena = arena, .opset = opset};
    char checksum[CHECKSUM_DIGITS + 1];
    for (int i = 0; i < graph->node_count; i++)
        WEFT_TRY(write_node(&w, (*nodes)[i], &graph->nodes[i]));
    *nodes = w.nodes;
    *count = (size_t)w.count;
    write_checksum(*nodes, *count, checksum);
    for (int i = 0; i < w.mark_count; i++)
        memcpy(w.marks[i], checksum, CHECKSUM_DIGITS);
    return NULL;
}

/* ---- Back to training ---- */

/* Takes the mark out of the node's metadata, and returns it or NULL. */
static Weft__Onnxpb__Entry *take_mark(node_message *node) {
    for (size_t i = 0; i < node->n_metadata; i++) {
        Weft__Onnxpb__Entry *entry = node->metadata[i];
        if (!strcmp(entry->key, MARK_KEY)) {
            node->metadata[i] = node->metadata[--node->n_metadata];
            return entry;
        }
    }
    return NULL;
}

/* Decodes the digits where they lie. */
static weft_status unpack_hex(weft_onnx_file *counted, char *digits, node_message **node) {
    size_t size = strspn(digits, "0123456789abcdef") / 2;
    bool whole = !digits[2 * size];
    for (size_t i = 0; i < size; i++)
        digits[i] = (char)strtol((char[]){digits[2 * i], digits[2 * i + 1], '\0'}, NULL, 16);
    weft_bytes bytes = {(const uint8_t *)digits, size};
    if (counted)
        WEFT_TRY(weft_onnx_count_entries(counted, &weft__onnxpb__node__descriptor, bytes));
    *node = whole ? weft__onnxpb__node__unpack(NULL, size, bytes.data) : NULL;
    return *node ? NULL : weft_refuse("a node's metadata \"" MARK_KEY "\" is damaged");
}

/* Replaces a marked node by its training form, or by NULL if it was added. */
static weft_status restore(weft_onnx_file *counted, char *after_checksum, node_message **node) {
    node_message *original = NULL, *marked = *node;
    if (*after_checksum) {
        WEFT_TRY(unpack_hex(counted, after_checksum + 1, &original));
        node_message before = *original;
        original->metadata = marked->metadata;
        original->n_metadata = marked->n_metadata;
        marked->metadata = before.metadata;
        marked->n_metadata = before.n_metadata;
    }
    weft_free_message(marked);
    *node = original;
    return NULL;
}

weft_status weft_onnx_to_training(weft_onnx_file *counted, Weft__Onnxpb__Node **nodes,
                                  size_t *count) {
    char checksum[CHECKSUM_DIGITS + 1];
    weft_status status = NULL;
    size_t kept = 0;
    write_checksum(nodes, *count, checksum);
    for (size_t i = 0; i < *count; i++) {
        Weft__Onnxpb__Entry *mark = take_mark(nodes[i]);
        if (mark && !status && !strncmp(mark->value, checksum, CHECKSUM_DIGITS))
            status = restore(counted, mark->value + CHECKSUM_DIGITS, &nodes[i]);
        weft_free_message(mark);
        if (nodes[i])
            nodes[kept++] = nodes[i];
    }
    *count = kept;
    return status;
}
