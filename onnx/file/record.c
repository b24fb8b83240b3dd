/* From the metadata and the TrainingInfoProto of weft's record to the model. */
#include "onnx/file/record.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "onnx/file/nodes.h"
#include "onnx/file/unpack.h"
#include "proto/wire.h"

#define VERSION_KEY "weft.record"
#define CHECKSUM_KEY "weft.record.checksum"
#define WAY_OUT                                                                                    \
    "export the model again, or delete its metadata \"" VERSION_KEY "\" to train its evaluation "  \
    "graph as a plain model"

enum {
    VERSION = 1,
    CHECKSUM_DIGITS = 8
};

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
    const char *checksum = WEFT_ONNX_METADATA(message, CHECKSUM_KEY);
    weft_onnx_model *model = &file->model;
    if (weft_onnx_natural_number(version) < VERSION)
        return weft_refuse("\"" VERSION_KEY "\" is \"%s\", which is not a version", version);
    if (weft_onnx_natural_number(version) > VERSION) {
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
    const char *version = WEFT_ONNX_METADATA(file->message, VERSION_KEY);
    return version ? weft_within(find_record(file, version), WEFT_ONNX_DAMAGED_RECORD) : NULL;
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
        const char *role = WEFT_ONNX_METADATA(message, "weft.role");
        const char *aliases = WEFT_ONNX_METADATA(message, "weft.aliases");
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
        const char *name = WEFT_ONNX_METADATA(graph->outputs[i], "weft.output");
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

/* Appends the outputs that only training has to the model's. */
static weft_status add_training_outputs(weft_onnx_file *file, const Weft__Onnxpb__Graph *graph) {
    weft_onnx_model *model = &file->model;
    weft_table taken = {0};
    weft_onnx_port *ports;
    WEFT_TRY_NEW(file->arena, ports, model->output_count + (int64_t)graph->n_outputs);
    for (int i = 0; i < model->output_count; i++) {
        ports[i] = model->outputs[i];
        WEFT_TRY(weft_table_name(file->arena, &taken, ports[i].name, ports));
    }
    model->outputs = ports;
    for (size_t i = 0; i < graph->n_outputs; i++) {
        const char *name = WEFT_ONNX_METADATA(graph->outputs[i], "weft.training_output");
        if (!name)
            continue;
        if (weft_table_find(&taken, name))
            return weft_refuse("training's own output \"%s\" has the name of another output", name);
        WEFT_TRY(weft_table_name(file->arena, &taken, name, ports));
        ports[model->output_count++] = (weft_onnx_port){
            .name = name, .training_value = graph->outputs[i]->name, .only_in_training = true};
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
    WEFT_TRY(add_training_outputs(file, info->algorithm));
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
