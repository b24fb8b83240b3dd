/* Asking for some of a model's outputs, and finding the nodes and the inputs that they need. */
#include <stdio.h>
#include <string.h>

#include "core/spelling.h"
#include "core/table.h"
#include "onnx/model/model.h"

enum {
    MOST_NAMES_LISTED = 16
};

weft_status weft_onnx_find_output(const weft_onnx_model *model, const char *name, int *index) {
    weft_guess guess = {.typed = name};
    char names[512] = "";
    for (*index = 0; *index < model->output_count; ++*index) {
        const char *own = model->outputs[*index].name;
        size_t used = strlen(names);
        if (!strcmp(name, own))
            return NULL;
        weft_guess_consider(&guess, own);
        if (*index < MOST_NAMES_LISTED)
            (void)snprintf(names + used, sizeof names - used, "%s\"%s\"", used ? ", " : "", own);
    }
    return weft_refuse("%s has no output \"%s\"%s; it has %s%s", model->path, name,
                       WEFT_GUESS_TEXT(&guess), names,
                       *index > MOST_NAMES_LISTED ? " and more, which `weft inspect` lists" : "");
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

static bool has_any(const weft_table *names, const char *const *list, int count) {
    for (int i = 0; i < count; i++)
        if (weft_table_find(names, list[i]))
            return true;
    return false;
}

/* Goes forwards: adds to `names` all that is computed from them. *reads is set if any node does. */
static weft_status follow(weft_arena *scratch, weft_table *names, const weft_onnx_node *nodes,
                          int count, bool *reads) {
    for (const weft_onnx_node *node = nodes; count--; node++) {
        bool depends = has_any(names, node->inputs, node->input_count);
        for (int i = 0; i < node->attribute_count; i++) {
            const weft_onnx_subgraph *graph = node->attributes[i].graph;
            if (!graph)
                continue;
            WEFT_TRY(follow(scratch, names, graph->nodes, graph->node_count, &depends));
            depends |= has_any(names, graph->outputs, graph->output_count);
        }
        if (depends)
            WEFT_TRY(note_reads(scratch, names, node->outputs, node->output_count));
        *reads |= depends;
    }
    return NULL;
}

/* In PyTorch its statistics change even if the loss is on another output. */
static bool is_training_norm(const weft_onnx_node *node) {
    return node->graph == WEFT_ONNX_TRAINING_GRAPH && node->output_count > 1 &&
           !strcmp(node->type, "BatchNormalization");
}

/* Notes the outputs in use, as one graph names them. */
static weft_status note_outputs(weft_arena *scratch, weft_table *read, const weft_onnx_model *model,
                                bool trains) {
    for (int i = 0; i < model->output_count; i++) {
        const weft_onnx_port *port = &model->outputs[i];
        const char *name = trains                   ? port->training_value
                           : port->only_in_training ? NULL
                                                    : port->name;
        WEFT_TRY(note_reads(scratch, read, &name, name && !port->unused));
    }
    return NULL;
}

/* Notes what one graph must compute: the outputs in use, and what a record adds to them. */
static weft_status note_results(weft_arena *scratch, weft_table *read, const weft_onnx_model *model,
                                weft_onnx_graph graph) {
    bool trains = graph == WEFT_ONNX_TRAINING_GRAPH;
    WEFT_TRY(note_outputs(scratch, read, model, trains));
    for (const weft_onnx_node *node = model->nodes; node < model->nodes + model->node_count; node++)
        if (node->graph == graph && (node->requirement || is_training_norm(node)))
            WEFT_TRY(note_reads(scratch, read, node->outputs, 1));
    for (int i = 0; trains && i < model->record->update_count; i++)
        WEFT_TRY(note_reads(scratch, read, &model->record->updates[i].value, 1));
    return NULL;
}

/* Without a list, all outputs are in use that the graphs have. */
static void choose(weft_onnx_model *model, weft_onnx_outputs outputs, bool training) {
    for (int i = 0; i < model->input_count; i++)
        model->inputs[i].unused = false;
    for (int i = 0; i < model->output_count; i++)
        model->outputs[i].unused =
            outputs.count || (model->outputs[i].only_in_training && !training);
    for (int i = 0; i < outputs.count; i++)
        model->outputs[outputs.items[i]].unused = false;
}

static weft_status ask_for(weft_onnx_model *model, weft_onnx_outputs outputs, bool evaluation,
                           bool training) {
    weft_arena scratch = {0};
    weft_table read = {0};
    weft_status status = NULL;
    model->in_training_graph = !evaluation;
    choose(model, outputs, training);
    if (evaluation)
        status = note_results(&scratch, &read, model, WEFT_ONNX_EVALUATION_GRAPH);
    if (training && !status)
        status = note_results(&scratch, &read, model, WEFT_ONNX_TRAINING_GRAPH);
    if (!status)
        status = mark_unused(&scratch, &read, model->nodes, model->node_count);
    weft_arena_release(&scratch);
    return status;
}

/* Refuses an output that the graph in question lacks. */
static weft_status check_graph_has(const weft_onnx_model *model, weft_onnx_outputs outputs,
                                   bool training) {
    for (int i = 0; i < outputs.count; i++) {
        const weft_onnx_port *port = &model->outputs[outputs.items[i]];
        if (training && !port->training_value)
            return weft_refuse(
                "%s: the output \"%s\" exists only in evaluation, so it cannot carry a "
                "training loss; choose another with --output (`weft inspect` lists them)",
                model->path, port->name);
        if (!training && port->only_in_training)
            return weft_refuse(
                "%s: the output \"%s\" exists only in training, so it can be neither "
                "run nor validated; choose another with --output, and take a loss on "
                "this one with --add-loss",
                model->path, port->name);
    }
    return NULL;
}

weft_status weft_onnx_ask_for_losses(weft_onnx_model *model, weft_onnx_outputs outputs,
                                     bool training) {
    if (training && model->void_record)
        return weft_refuse("%s: %s", model->path, model->void_record);
    training &= model->record != NULL;
    WEFT_TRY(check_graph_has(model, outputs, training));
    return ask_for(model, outputs, !training, training);
}

weft_status weft_onnx_ask_for(weft_onnx_model *model, int output) {
    weft_onnx_outputs outputs = {&output, output != WEFT_ONNX_ALL_OUTPUTS};
    return weft_onnx_ask_for_losses(model, outputs, false);
}

weft_status weft_onnx_ask_for_training(weft_onnx_model *model, int output) {
    return weft_onnx_ask_for_losses(model, (weft_onnx_outputs){&output, 1}, true);
}

weft_status weft_onnx_ask_for_everything(weft_onnx_model *model) {
    return ask_for(model, (weft_onnx_outputs){0}, true, model->record != NULL);
}

static weft_status mark_unused_inputs(weft_arena *scratch, weft_onnx_model *model) {
    weft_table read = {0}, unfed = {0};
    WEFT_TRY(note_outputs(scratch, &read, model, false));
    WEFT_TRY(mark_unused(scratch, &read, model->nodes, model->node_count));
    for (weft_onnx_port *port = model->inputs; port < model->inputs + model->input_count; port++) {
        port->unused = !weft_table_find(&read, port->name);
        WEFT_TRY(note_reads(scratch, &unfed, &port->name, port->unused));
    }
    WEFT_TRY(follow(scratch, &unfed, model->nodes, model->node_count, &(bool){false}));
    for (const weft_onnx_node *node = model->nodes; node < model->nodes + model->node_count; node++)
        if (node->graph == WEFT_ONNX_EVALUATION_GRAPH && node->requirement &&
            !has_any(&unfed, node->outputs, 1))
            WEFT_TRY(note_reads(scratch, &read, node->outputs, 1));
    return mark_unused(scratch, &read, model->nodes, model->node_count);
}

weft_status weft_onnx_ask_for_only(weft_onnx_model *model, weft_onnx_outputs outputs) {
    weft_arena scratch = {0};
    WEFT_TRY(check_graph_has(model, outputs, false));
    model->in_training_graph = false;
    choose(model, outputs, false);
    weft_status status = mark_unused_inputs(&scratch, model);
    weft_arena_release(&scratch);
    return status;
}

weft_status weft_onnx_find_output_without(const weft_onnx_model *model, int input, int *output) {
    weft_arena scratch = {0};
    weft_table fed = {0};
    weft_status status = note_reads(&scratch, &fed, &model->inputs[input].name, 1);
    if (!status)
        status = follow(&scratch, &fed, model->nodes, model->node_count, &(bool){false});
    *output = -1;
    for (int i = model->output_count - 1; i >= 0; i--)
        if (!model->outputs[i].only_in_training && !weft_table_find(&fed, model->outputs[i].name))
            *output = i;
    weft_arena_release(&scratch);
    return status;
}
