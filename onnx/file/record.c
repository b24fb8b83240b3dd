/* From the metadata and the TrainingInfoProto of weft's record to the model. */
#include "onnx/file/record.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "onnx/file/nodes.h"
#include "onnx/file/unpack.h"
#include "onnx/model/node.h"
#include "onnx/model/record.h"
#include "proto/wire.h"

#define VERSION_KEY "weft.record"
#define CHECKSUM_KEY "weft.record.checksum"
#define WAY_OUT                                                                                    \
    "export the model again, or delete its metadata \"" VERSION_KEY "\" to train its evaluation "  \
    "graph as a plain model"

#define METADATA(message, key) weft_onnx_entry((message)->metadata, (message)->n_metadata, key)

enum {
    VERSION = 1,
    CHECKSUM_DIGITS = 8,
    MOST_DIGITS = 18 /* that surely fit an int64_t */
};

/* The number that `text` is, in decimal digits alone; otherwise -1. */
static int64_t natural_number(const char *text) {
    size_t digits = strspn(text, "0123456789");
    return digits && digits <= MOST_DIGITS && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

/* ---- Whether the record holds ---- */

static uLong add_names(uLong crc, char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        crc = crc32_z(crc, (const Bytef *)names[i], strlen(names[i]) + 1);
    return crc;
}

static uLong checksum_of(const Weft__Onnxpb__Graph *graph) {
    uLong crc = 0;
    for (size_t i = 0; i < graph->n_nodes; i++) {
        const Weft__Onnxpb__Node *node = graph->nodes[i];
        crc = add_names(crc, &node->op_type, 1);
        crc = add_names(crc, node->inputs, node->n_inputs);
        crc = add_names(crc, node->outputs, node->n_outputs);
    }
    return crc;
}

static weft_status find_record(weft_onnx_file *file, const char *version) {
    const Weft__Onnxpb__Model *message = file->message;
    const char *checksum = METADATA(message, CHECKSUM_KEY);
    weft_onnx_model *model = &file->model;
    if (natural_number(version) < VERSION)
        return weft_refuse("\"" VERSION_KEY "\" is \"%s\", which is not a version", version);
    if (natural_number(version) > VERSION) {
        WEFT_TRY_POINTER(
            model->void_record = weft_arena_printf(
                file->arena,
                "weft's record in this file has version %s, but this weft reads version %d, so it "
                "can only run the model; upgrade weft, or export the model with this one",
                version, VERSION));
        return NULL;
    }
    if (!checksum || strlen(checksum) != CHECKSUM_DIGITS ||
        strspn(checksum, "0123456789abcdef") != CHECKSUM_DIGITS)
        return weft_refuse("\"" CHECKSUM_KEY "\" is \"%s\", but must be %d lower-case hex digits",
                           checksum ? checksum : "", CHECKSUM_DIGITS);
    if (strtoul(checksum, NULL, 16) != checksum_of(message->graph))
        model->void_record = "the graph was edited after weft's record was written, so the "
                             "record's training graph may no longer match it; " WAY_OUT;
    else if (!message->n_training_info)
        model->void_record = "the training graph of weft's record has been removed; " WAY_OUT;
    else
        WEFT_TRY_NEW(file->arena, model->record, 1);
    return NULL;
}

weft_status weft_onnx_find_record(weft_onnx_file *file) {
    const char *version = METADATA(file->message, VERSION_KEY);
    return version ? weft_within(find_record(file, version), WEFT_ONNX_DAMAGED_RECORD) : NULL;
}

/* ---- Nodes ---- */

/* *value is NULL if the node lacks this mark, which only a node of `type` may have. */
static weft_status read_mark(const Weft__Onnxpb__Node *message, const weft_onnx_node *node,
                             const char *key, const char *type, const char **value) {
    *value = METADATA(message, key);
    if (*value && !weft_node_is(node, type))
        return weft_refuse("\"%s\" belongs on a node of type %s", key, type);
    return NULL;
}

static weft_status read_flag(const Weft__Onnxpb__Node *message, const weft_onnx_node *node,
                             const char *key, const char *type, bool *flag) {
    const char *value;
    WEFT_TRY(read_mark(message, node, key, type, &value));
    if (value && strcmp(value, "1") != 0)
        return weft_refuse("\"%s\" is \"%s\", but must be \"1\" or absent", key, value);
    *flag = value != NULL;
    return NULL;
}

static weft_status read_marks(const Weft__Onnxpb__Node *message, weft_onnx_node *node) {
    weft_onnx_traced_options *options = &node->traced;
    const char *padding;
    WEFT_TRY(read_flag(message, node, "weft.stops_gradient", "Identity", &options->stops_gradient));
    WEFT_TRY(read_mark(message, node, "weft.padding_id", "Gather", &padding));
    WEFT_TRY(
        read_mark(message, node, "weft.batch_count", "BatchNormalization", &options->batch_count));
    WEFT_TRY(
        read_flag(message, node, "weft.cumulative", "BatchNormalization", &options->cumulative));
    options->has_padding_id = padding != NULL;
    if (padding && (options->padding_id = natural_number(padding)) < 0)
        return weft_refuse("\"weft.padding_id\" is \"%s\", but must be a row, from 0", padding);
    if (options->cumulative && !options->batch_count)
        return weft_refuse("\"weft.cumulative\" needs \"weft.batch_count\"");
    node->requirement = METADATA(message, "weft.requires");
    if (node->requirement && (node->output_count != 1 || !*node->outputs[0]))
        return weft_refuse("\"weft.requires\" belongs on a node with one output");
    return NULL;
}

weft_status weft_onnx_read_marks(const Weft__Onnxpb__Node *message, weft_onnx_node *node) {
    return weft_within(read_marks(message, node), "%s node %s: in weft's record", node->type,
                       node->name);
}

/* ---- Initializers ---- */

static weft_status read_role(const char *word, weft_onnx_initializer *tensor) {
    static const char *const words[] = {[WEFT_ONNX_ROLE_PARAMETER] = "parameter",
                                        [WEFT_ONNX_ROLE_FROZEN] = "frozen",
                                        [WEFT_ONNX_ROLE_BUFFER] = "buffer"};
    for (int role = WEFT_ONNX_ROLE_PARAMETER; role < WEFT_COUNT_OF(words); role++)
        if (!strcmp(word, words[role]))
            tensor->role = (weft_onnx_role)role;
    if (!tensor->role)
        return weft_refuse("its role is \"%s\", but must be parameter, frozen or buffer", word);
    if (tensor->role == WEFT_ONNX_ROLE_PARAMETER && !weft_dtype_is_float(tensor->dtype))
        return weft_refuse("it is a parameter, but has type %s", weft_dtype_name(tensor->dtype));
    return NULL;
}

/* `taken` has the names of all initializers, and the aliases so far. */
static weft_status read_aliases(weft_onnx_file *file, const char *lines, weft_table *taken,
                                weft_onnx_initializer *tensor) {
    char *text = weft_arena_string(file->arena, lines), *rest = NULL;
    const char **names = NULL;
    WEFT_TRY_POINTER(text);
    for (char *name = strtok_r(text, "\n", &rest); name; name = strtok_r(NULL, "\n", &rest)) {
        if (weft_table_find(taken, name))
            return weft_refuse("its alias \"%s\" already names a tensor", name);
        WEFT_TRY(weft_onnx_count_entry(file));
        WEFT_TRY(weft_table_name(file->arena, taken, name, tensor));
        WEFT_TRY_APPEND(file->arena, names, tensor->aliases.count, name);
    }
    tensor->aliases.items = names;
    return NULL;
}

/* Fills `named` with the main graph's initializers, by their names and aliases. */
static weft_status read_roles(weft_onnx_file *file, weft_table *named) {
    weft_onnx_initializer *tensors = file->model.initializers;
    for (int i = 0; i < file->written.initializer_count; i++)
        WEFT_TRY(weft_table_name(file->arena, named, tensors[i].name, &tensors[i]));
    for (int i = 0; i < file->written.initializer_count; i++) {
        const Weft__Onnxpb__Tensor *message = file->message->graph->initializers[i];
        const char *role = METADATA(message, "weft.role");
        const char *aliases = METADATA(message, "weft.aliases");
        weft_status status = role ? read_role(role, &tensors[i]) : NULL;
        if (aliases && !status)
            status = read_aliases(file, aliases, named, &tensors[i]);
        WEFT_TRY(weft_within(status, "initializer \"%s\"", tensors[i].name));
    }
    return NULL;
}

/* ---- The training graph ---- */

/* Gives each of the model's outputs its counterpart, and enters all the graph's in `outputs`. */
static weft_status match_outputs(weft_onnx_file *file, const Weft__Onnxpb__Graph *graph,
                                 weft_table *outputs) {
    weft_onnx_model *model = &file->model;
    weft_table ports = {0};
    for (int i = model->output_count - 1; i >= 0; i--)
        WEFT_TRY(weft_table_name(file->arena, &ports, model->outputs[i].name, &model->outputs[i]));
    for (size_t i = 0; i < graph->n_outputs; i++) {
        const char *value = graph->outputs[i]->name;
        const char *name = METADATA(graph->outputs[i], "weft.output");
        weft_onnx_port *port = name ? weft_table_find(&ports, name) : NULL;
        if (name && !port)
            return weft_refuse("\"%s\" stands for the output \"%s\", which the model lacks", value,
                               name);
        if (port && port->training_value)
            return weft_refuse("both \"%s\" and \"%s\" stand for the output \"%s\"",
                               port->training_value, value, name);
        if (port)
            port->training_value = value;
        WEFT_TRY(weft_table_name(file->arena, outputs, value, outputs));
    }
    return NULL;
}

static weft_status read_updates(weft_onnx_file *file, const Weft__Onnxpb__TrainingInfo *info,
                                const weft_table *named, const weft_table *outputs) {
    weft_onnx_record *record = file->model.record;
    for (size_t i = 0; i < info->n_update_binding; i++) {
        const Weft__Onnxpb__Entry *binding = info->update_binding[i];
        const weft_onnx_initializer *buffer = weft_table_find(named, binding->key);
        if (!buffer)
            return weft_refuse("it updates \"%s\", which is no initializer", binding->key);
        if (!weft_table_find(outputs, binding->value))
            return weft_refuse("it updates \"%s\" to \"%s\", which is no output of the training "
                               "graph",
                               binding->key, binding->value);
        WEFT_TRY_APPEND(
            file->arena, record->updates, record->update_count,
            (weft_onnx_update){(int)(buffer - file->model.initializers), binding->value});
    }
    return NULL;
}

static weft_status unpack_info(weft_onnx_file *file, Weft__Onnxpb__TrainingInfo **info) {
    const ProtobufCBinaryData *stored = file->message->training_info;
    weft_bytes bytes = file->model.record->packed = (weft_bytes){stored->data, stored->len};
    WEFT_TRY(weft_onnx_count_entries(file, &weft__onnxpb__training_info__descriptor, bytes));
    *info = weft__onnxpb__training_info__unpack(NULL, bytes.size, bytes.data);
    if (*info)
        WEFT_TRY(weft_arena_defer(file->arena, weft_free_message, *info));
    if (!*info || !(*info)->algorithm)
        return weft_refuse("its training_info holds no graph");
    if ((*info)->algorithm->n_inputs || (*info)->algorithm->n_initializers)
        return weft_refuse("the training graph has inputs or initializers of its own");
    return NULL;
}

static weft_status read_record(weft_onnx_file *file) {
    Weft__Onnxpb__TrainingInfo *info;
    weft_table named = {0}, outputs = {0};
    WEFT_TRY(read_roles(file, &named));
    WEFT_TRY(unpack_info(file, &info));
    WEFT_TRY(match_outputs(file, info->algorithm, &outputs));
    WEFT_TRY(read_updates(file, info, &named, &outputs));
    /* This comes last, since the initializers of subgraphs move those that `named` points at. */
    int external = file->external_count;
    WEFT_TRY(weft_onnx_read_graph(file, info->algorithm, &file->model.record->training));
    /* A saved model has the training graph's bytes as they came, but other data files. */
    return file->external_count > external
               ? weft_refuse("the training graph has a tensor with external data")
               : NULL;
}

weft_status weft_onnx_read_record(weft_onnx_file *file) {
    return weft_within(read_record(file), WEFT_ONNX_DAMAGED_RECORD);
}
