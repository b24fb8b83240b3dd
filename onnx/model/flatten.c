/* Writing out a model's functions, and giving each value a name of its own. */
#include "onnx/model/flatten.h"

#include "core/table.h"

enum {
    MAX_DEPTH = 32,            /* of calls and subgraphs together, which also ends a recursion */
    MAX_INLINED_NODES = 262144 /* by their bulk */
};

typedef struct flattening {
    weft_arena *arena, *scratch;
    weft_onnx_model *model;
    weft_onnx_subgraph *top;
    weft_table functions, taken; /* by type and overload; the names given out */
    int64_t inlined, clashes;
    weft_onnx_graph graph; /* that is being written out */
} flattening;

/* A graph, or one call of a function. */
typedef struct frame {
    const struct frame *outer; /* whose names it sees */
    weft_table names;          /* from the file's to the new ones */
    weft_onnx_subgraph *graph; /* that takes its nodes */
    bool keeps_names;
    int depth;
    const weft_onnx_node *call, *declaration; /* within a function */
} frame;

static const char *renamed(const frame *in, const char *name) {
    const char *found = *name ? NULL : "";
    for (; in && !found; in = in->outer)
        found = weft_table_find(&in->names, name);
    return found;
}

static weft_status make_unique(flattening *f, const char **name) {
    const char *stem = *name;
    while (weft_table_find(&f->taken, *name))
        WEFT_TRY_POINTER(*name =
                             weft_arena_printf(f->arena, "%.200s#%ld", stem, (long)++f->clashes));
    return weft_table_name(f->scratch, &f->taken, *name, f);
}

/* What a function holds is named after the call. */
static const char *qualified(flattening *f, const frame *in, const char *name) {
    return in->call ? weft_arena_printf(f->arena, "%.200s/%.200s", in->call->name, name) : name;
}

static weft_status bind(flattening *f, frame *in, const char *name, const char *new_name) {
    if (!*name)
        return weft_refuse("an input or initializer has no name");
    if (weft_table_find(&in->names, name))
        return weft_refuse("\"%s\" is defined twice", name);
    return weft_table_name(f->scratch, &in->names, name, (void *)new_name);
}

static weft_status define(flattening *f, frame *in, const char *const *names, int count,
                          const char ***new_names) {
    WEFT_TRY_NEW(f->arena, *new_names, count);
    for (int i = 0; i < count; i++) {
        const char **made = &(*new_names)[i];
        WEFT_TRY_POINTER(*made = *names[i] ? qualified(f, in, names[i]) : "");
        if (**made && !in->keeps_names)
            WEFT_TRY(make_unique(f, made));
        if (**made)
            WEFT_TRY(bind(f, in, names[i], *made));
    }
    return NULL;
}

static weft_status look_up(flattening *f, const frame *in, const char *const *names, int count,
                           const char ***new_names) {
    WEFT_TRY_NEW(f->arena, *new_names, count);
    for (int i = 0; i < count; i++)
        if (!((*new_names)[i] = renamed(in, names[i])))
            return weft_refuse("reads \"%s\", which no input, initializer or earlier node defines",
                               names[i]);
    return NULL;
}

static weft_status count_inlined(flattening *f, const frame *in, int64_t bulk) {
    if (in->call && (f->inlined += bulk) > MAX_INLINED_NODES)
        return weft_refuse("the functions, written out, exceed the limit of %d nodes",
                           MAX_INLINED_NODES);
    return NULL;
}

static weft_status add_nodes(flattening *f, frame *in, const weft_onnx_node *nodes, int count);

static weft_status copy_subgraph(flattening *f, const frame *outer,
                                 const weft_onnx_subgraph **graph) {
    const weft_onnx_subgraph *written = *graph;
    frame in = {outer, .depth = outer->depth + 1, .call = outer->call,
                .declaration = outer->declaration};
    WEFT_TRY(count_inlined(f, &in, weft_onnx_ports_bulk(written)));
    WEFT_TRY_NEW(f->arena, in.graph, 1);
    *graph = in.graph;
    in.graph->parent = outer->graph == f->top ? NULL : outer->graph;
    in.graph->input_count = written->input_count;
    in.graph->output_count = written->output_count;
    WEFT_TRY(define(f, &in, written->inputs, written->input_count, &in.graph->inputs));
    for (int i = 0; i < written->initializer_count; i++)
        WEFT_TRY(bind(f, &in, written->initializers[i],
                      f->model->initializers[written->first_initializer + i].name));
    WEFT_TRY(add_nodes(f, &in, written->nodes, written->node_count));
    for (int i = 0; i < written->output_count; i++)
        if (!*written->outputs[i] || !renamed(&in, written->outputs[i]) ||
            !*renamed(&in, written->outputs[i]))
            return weft_refuse("nothing defines the subgraph's output \"%s\"", written->outputs[i]);
    return look_up(f, &in, written->outputs, written->output_count, &in.graph->outputs);
}

/* An attribute that refers to one that the call lacks, and that has no default, is left out. */
static weft_status copy_attributes(flattening *f, const frame *in, weft_onnx_node *node) {
    weft_onnx_attribute *copies;
    int count = 0;
    WEFT_TRY_NEW(f->arena, copies, node->attribute_count);
    for (int i = 0; i < node->attribute_count; i++) {
        const weft_onnx_attribute *written = &node->attributes[i], *meant = written;
        if (written->reference && !(meant = weft_onnx_find_attribute(in->call, written->reference)))
            meant = weft_onnx_find_attribute(in->declaration, written->reference);
        if (!meant)
            continue;
        if (meant->graph && meant != written)
            return weft_refuse(
                "a graph as the attribute of a function is not supported; inline the "
                "function with onnx.inliner");
        copies[count] = *meant;
        copies[count].name = written->name;
        if (meant->graph)
            WEFT_TRY(copy_subgraph(f, in, &copies[count].graph));
        count++;
    }
    node->attributes = copies;
    node->attribute_count = count;
    return NULL;
}

/* The call's outputs are copies of the function's, by Identity. */
static weft_status add_call(flattening *f, const frame *caller, const weft_onnx_node *call,
                            const weft_onnx_function *function) {
    const weft_onnx_subgraph *body = &function->body;
    frame in = {.graph = caller->graph,
                .depth = caller->depth + 1,
                .call = call,
                .declaration = &function->declaration};
    if (call->input_count > body->input_count || call->output_count > body->output_count)
        return weft_refuse("has %d inputs and %d outputs, but the function has %d and %d",
                           call->input_count, call->output_count, body->input_count,
                           body->output_count);
    for (int i = 0; i < body->input_count; i++)
        WEFT_TRY(bind(f, &in, body->inputs[i], i < call->input_count ? call->inputs[i] : ""));
    WEFT_TRY(count_inlined(f, &in, weft_onnx_ports_bulk(body) - 1)); /* the call is its one */
    WEFT_TRY(add_nodes(f, &in, body->nodes, body->node_count));
    const char **results;
    WEFT_TRY(look_up(f, &in, body->outputs, call->output_count, &results));
    for (int i = 0; i < call->output_count; i++)
        if (*call->outputs[i])
            WEFT_TRY_APPEND(f->arena, in.graph->nodes, in.graph->node_count,
                            (weft_onnx_node){"Identity", call->name, &results[i], &call->outputs[i],
                                             .input_count = 1, .output_count = 1,
                                             .opset = function->declaration.opset,
                                             .graph = f->graph, .requirement = call->requirement});
    return NULL;
}

static const char *function_key(flattening *f, const weft_onnx_node *node) {
    return node->overload && *node->overload
               ? weft_arena_printf(f->scratch, "%s:%s", node->type, node->overload)
               : node->type;
}

static weft_status add_node(flattening *f, frame *in, weft_onnx_node node) {
    const char **inputs, **outputs, *key = function_key(f, &node);
    WEFT_TRY_POINTER(key);
    WEFT_TRY_POINTER(node.name = qualified(f, in, node.name));
    WEFT_TRY(look_up(f, in, node.inputs, node.input_count, &inputs));
    WEFT_TRY(copy_attributes(f, in, &node));
    WEFT_TRY(define(f, in, node.outputs, node.output_count, &outputs));
    node.inputs = inputs;
    node.outputs = outputs;
    node.graph = f->graph;
    if (node.requirement && in->graph != f->top)
        return weft_refuse(WEFT_ONNX_DAMAGED_RECORD ": a requirement is inside a subgraph");
    node.opset = in->declaration ? in->declaration->opset : 0;
    if (in->call && !node.traced_call) /* PyTorch records its call on the function's */
        node.traced_call = in->call->traced_call;
    const weft_onnx_function *function = weft_table_find(&f->functions, key);
    if (function)
        return add_call(f, in, &node, function);
    WEFT_TRY_APPEND(f->arena, in->graph->nodes, in->graph->node_count, node);
    return NULL;
}

static weft_status add_nodes(flattening *f, frame *in, const weft_onnx_node *nodes, int count) {
    if (in->depth > MAX_DEPTH)
        return weft_refuse("functions and subgraphs are nested more than %d deep, or a function "
                           "calls itself",
                           MAX_DEPTH);
    for (int i = 0; i < count; i++) {
        const weft_onnx_node *node = &nodes[i];
        WEFT_TRY(count_inlined(f, in, weft_onnx_node_bulk(node)));
        weft_status status = add_node(f, in, *node);
        if (status)
            return in->depth > 2 ? status
                                 : weft_within(status, "%s node %s", node->type, node->name);
    }
    return NULL;
}

static weft_status bind_inputs_and_initializers(flattening *f, frame *top) {
    const weft_onnx_model *model = f->model;
    int own = model->initializer_count - model->inner_initializer_count;
    for (int i = 0; i < model->input_count + own; i++) {
        const char *name = i < model->input_count
                               ? model->inputs[i].name
                               : model->initializers[i - model->input_count].name;
        WEFT_TRY(bind(f, top, name, name));
        WEFT_TRY(weft_table_name(f->scratch, &f->taken, name, f));
    }
    return NULL;
}

/* With `must_be_new`, refuses a result whose name is taken. */
static weft_status take_names(flattening *f, const weft_onnx_node *nodes, int count,
                              bool must_be_new) {
    for (int n = 0; n < count; n++) {
        for (int i = 0; i < nodes[n].output_count; i++) {
            const char *name = nodes[n].outputs[i];
            if (must_be_new && *name && weft_table_find(&f->taken, name))
                return weft_refuse(WEFT_ONNX_DAMAGED_RECORD ": \"%s\" is defined twice", name);
            WEFT_TRY(weft_table_name(f->scratch, &f->taken, name, f));
        }
    }
    return NULL;
}

/* The names of the graph, and of a record's training graph, are taken before any subgraph's. */
static weft_status open_graph(flattening *f, frame *top) {
    weft_onnx_model *model = f->model;
    const weft_onnx_subgraph *training = model->record ? &model->record->training : NULL;
    int own = model->initializer_count - model->inner_initializer_count;
    WEFT_TRY(bind_inputs_and_initializers(f, top));
    WEFT_TRY(take_names(f, model->nodes, model->node_count, false));
    if (training)
        WEFT_TRY(take_names(f, training->nodes, training->node_count, true));
    for (int i = own; i < model->initializer_count; i++)
        WEFT_TRY(make_unique(f, &model->initializers[i].name));
    for (int i = 0; i < model->function_count; i++) {
        const char *key = function_key(f, &model->functions[i].declaration);
        WEFT_TRY_POINTER(key);
        WEFT_TRY(weft_table_name(f->scratch, &f->functions, key, &model->functions[i]));
    }
    return NULL;
}

/* It sees the main graph's inputs and initializers, but not the results of its nodes. */
static weft_status add_training_graph(flattening *f, const weft_onnx_subgraph *training) {
    frame top = {.graph = f->top, .keeps_names = true};
    f->graph = WEFT_ONNX_TRAINING_GRAPH;
    WEFT_TRY(bind_inputs_and_initializers(f, &top));
    WEFT_TRY(add_nodes(f, &top, training->nodes, training->node_count));
    for (int i = 0; i < training->output_count; i++)
        if (!weft_table_find(&top.names, training->outputs[i]))
            return weft_refuse("nothing defines the output \"%s\"", training->outputs[i]);
    return NULL;
}

static weft_status flatten(flattening *f) {
    weft_onnx_model *model = f->model;
    WEFT_TRY_NEW(f->scratch, f->top, 1);
    frame top = {.graph = f->top, .keeps_names = true};
    WEFT_TRY(open_graph(f, &top));
    f->graph = model->record ? WEFT_ONNX_EVALUATION_GRAPH : WEFT_ONNX_ONLY_GRAPH;
    WEFT_TRY(add_nodes(f, &top, model->nodes, model->node_count));
    if (model->record)
        WEFT_TRY(weft_within(add_training_graph(f, &model->record->training),
                             "the training graph of weft's record"));
    model->nodes = f->top->nodes;
    model->node_count = f->top->node_count;
    for (int i = 0; i < model->output_count; i++)
        if (!model->outputs[i].only_in_training &&
            !weft_table_find(&top.names, model->outputs[i].name))
            return weft_refuse("nothing defines the output \"%s\"", model->outputs[i].name);
    bool has_output = model->output_count && !model->outputs->only_in_training;
    return has_output ? NULL : weft_refuse("the graph has no outputs");
}

weft_status weft_onnx_flatten(weft_arena *arena, weft_onnx_model *model) {
    weft_arena scratch = {0};
    flattening f = {.arena = arena, .scratch = &scratch, .model = model};
    weft_status status = flatten(&f);
    weft_arena_release(&scratch);
    return status;
}
