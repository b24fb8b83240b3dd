/* Reading a model's initializers, and walking over its nodes. */
#include "onnx/model/model.h"

#include <string.h>

#include "core/file.h"
#include "core/table.h"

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

static weft_status note_reads(weft_arena *scratch, weft_table *read, const char *const *names,
                              int count) {
    for (int i = 0; i < count; i++)
        if (*names[i])
            WEFT_TRY(weft_table_name(scratch, read, names[i], read));
    return NULL;
}

/* Goes backwards from the names that are read. */
static weft_status mark_unused(weft_arena *scratch, weft_table *read, weft_onnx_node *nodes,
                               int count) {
    for (int n = count - 1; n >= 0; n--) {
        weft_onnx_node *node = &nodes[n];
        node->unused = true;
        for (int i = 0; i < node->output_count; i++)
            node->unused &= !weft_table_find(read, node->outputs[i]);
        if (node->unused)
            continue;
        WEFT_TRY(note_reads(scratch, read, node->inputs, node->input_count));
        for (int i = 0; i < node->attribute_count; i++) {
            const weft_onnx_subgraph *graph = node->attributes[i].graph;
            if (!graph)
                continue;
            WEFT_TRY(note_reads(scratch, read, graph->outputs, graph->output_count));
            WEFT_TRY(mark_unused(scratch, read, graph->nodes, graph->node_count));
        }
    }
    return NULL;
}

/* In PyTorch its statistics change even if the loss is on another output. */
static bool is_training_norm(const weft_onnx_node *node) {
    return node->graph == WEFT_ONNX_TRAINING_GRAPH && node->output_count > 1 &&
           !strcmp(node->type, "BatchNormalization");
}

/* Notes what one graph must compute: the outputs in use, and what a record adds to them. */
static weft_status note_results(weft_arena *scratch, weft_table *read, const weft_onnx_model *model,
                                weft_onnx_graph graph) {
    bool trains = graph == WEFT_ONNX_TRAINING_GRAPH;
    for (int i = 0; i < model->output_count; i++) {
        const weft_onnx_port *port = &model->outputs[i];
        const char *name = trains ? port->training_value : port->name;
        WEFT_TRY(note_reads(scratch, read, &name, name && !port->unused));
    }
    for (const weft_onnx_node *node = model->nodes; node < model->nodes + model->node_count; node++)
        if (node->graph == graph && (node->requirement || is_training_norm(node)))
            WEFT_TRY(note_reads(scratch, read, node->outputs, 1));
    for (int i = 0; trains && i < model->record->update_count; i++)
        WEFT_TRY(note_reads(scratch, read, &model->record->updates[i].value, 1));
    return NULL;
}

static weft_status ask_for(weft_onnx_model *model, int output, bool evaluation, bool training) {
    weft_arena scratch = {0};
    weft_table read = {0};
    weft_status status = NULL;
    model->in_training_graph = !evaluation;
    for (int i = 0; i < model->output_count; i++)
        model->outputs[i].unused = output != WEFT_ONNX_ALL_OUTPUTS && i != output;
    if (evaluation)
        status = note_results(&scratch, &read, model, WEFT_ONNX_EVALUATION_GRAPH);
    if (training && !status)
        status = note_results(&scratch, &read, model, WEFT_ONNX_TRAINING_GRAPH);
    if (!status)
        status = mark_unused(&scratch, &read, model->nodes, model->node_count);
    weft_arena_release(&scratch);
    return status;
}

weft_status weft_onnx_ask_for(weft_onnx_model *model, int output) {
    return ask_for(model, output, true, false);
}

weft_status weft_onnx_ask_for_training(weft_onnx_model *model, int output) {
    if (model->void_record)
        return weft_refuse("%s: %s", model->path, model->void_record);
    if (!model->record)
        return weft_onnx_ask_for(model, output);
    if (!model->outputs[output].training_value)
        return weft_refuse(
            "%s: the output \"%s\" exists only in evaluation, so it cannot carry a "
            "training loss; choose another with --output (`weft inspect` lists them)",
            model->path, model->outputs[output].name);
    return ask_for(model, output, false, true);
}

weft_status weft_onnx_ask_for_everything(weft_onnx_model *model) {
    return ask_for(model, WEFT_ONNX_ALL_OUTPUTS, true, model->record != NULL);
}

const weft_onnx_attribute *weft_onnx_find_attribute(const weft_onnx_node *node, const char *name) {
    for (int i = 0; node && i < node->attribute_count; i++)
        if (!strcmp(node->attributes[i].name, name))
            return &node->attributes[i];
    return NULL;
}
