/* Walks a model's nodes, and hands each to its rule. */
#include <inttypes.h>
#include <string.h>

#include "ops/onnx/scope.h"
#include "ops/recognize/recognize.h"

static weft_status bind(weft_onnx_scope *scope, const char *name, weft_onnx_binding binding) {
    void *copy = weft_arena_copy(scope->scratch, &binding, 1, sizeof binding);
    WEFT_TRY_POINTER(copy);
    return weft_table_name(scope->scratch, &scope->bindings, name, copy);
}

static weft_value *lower_initializer(weft_builder *b, const weft_onnx_import *import,
                                     const weft_onnx_initializer *initializer) {
    if (import->training && initializer->detached && initializer->use == WEFT_ONNX_PARAMETER)
        return weft_reject(b,
                           "\"%s\" is the exporter's copy of the tied weight \"%s\", and the two "
                           "would drift apart in training; export with optimize=False",
                           initializer->name, initializer->original_name);
    bool changes =
        initializer->use == WEFT_ONNX_PARAMETER || initializer->use == WEFT_ONNX_STATISTIC;
    if (changes || weft_shape_count(&initializer->shape) > WEFT_MAX_FOLDED_ELEMENTS)
        return weft_variable(b, initializer->name, initializer->dtype, initializer->shape,
                             initializer->source);
    return weft_constant(b, initializer->dtype, initializer->shape, initializer->data);
}

static weft_value *value_of(weft_builder *b, const weft_onnx_scope *scope, const char *name) {
    weft_onnx_import *import = scope->import;
    weft_onnx_binding *binding = weft_table_find(&scope->bindings, name);
    if (binding->value)
        return binding->value;
    if (binding->initializer) {
        binding->value = lower_initializer(b, import, binding->initializer);
        import->initializers[binding->initializer - import->model->initializers] = binding->value;
        return binding->value;
    }
    return weft_reject(b, "\"%s\" is an optional output of %s node %s that weft does not compute",
                       name, binding->producer->type, binding->producer->name);
}

static weft_value *of_kind(weft_builder *b, const weft_onnx_scope *scope, const char *name,
                           bool sequence) {
    weft_value *value = value_of(b, scope, name);
    if ((value->kind == WEFT_LIST) == sequence)
        return value;
    return weft_reject(b, "\"%s\" is a %s, where a %s is expected", name,
                       sequence ? "tensor" : "sequence", sequence ? "sequence" : "tensor");
}

static void look_up_inputs(weft_builder *b, const weft_onnx_scope *scope,
                           const weft_onnx_rule *rule, weft_onnx_call *call) {
    for (int i = 0; i < call->input_count; i++) {
        const char *name = call->source->inputs[i];
        const weft_onnx_binding *binding = weft_table_find(&scope->bindings, name);
        if (!binding) {
            if (i < rule->min_inputs || rule->max_inputs == WEFT_VARIADIC)
                weft_reject(b, "input %d is left out, but is not optional", i);
        } else {
            call->inputs[i] =
                rule->variant == WEFT_ONNX_ON_EITHER
                    ? value_of(b, scope, name)
                    : of_kind(b, scope, name, i == 0 && rule->variant == WEFT_ONNX_ON_SEQUENCE);
            call->initializers[i] = binding->initializer;
        }
    }
}

static weft_status check_counts(const weft_onnx_rule *rule, const weft_onnx_node *node) {
    bool few = node->input_count < rule->min_inputs;
    if (few || node->input_count > rule->max_inputs)
        return weft_refuse("has %d inputs, but takes at %s %d", node->input_count,
                           few ? "least" : "most", few ? rule->min_inputs : rule->max_inputs);
    return node->output_count && *node->outputs[0] ? NULL : weft_refuse("has no first output");
}

static weft_status bind_outputs(weft_onnx_scope *scope, const weft_onnx_call *call) {
    const weft_onnx_node *node = call->source;
    for (int i = 0; i < node->attribute_count; i++)
        if (!call->attributes_read[i])
            return weft_refuse("attribute \"%s\" is repeated, or not supported in opset %" PRId64,
                               node->attributes[i].name, call->opset);
    for (int i = 0; i < node->output_count; i++) {
        weft_onnx_binding binding = {.value = call->outputs[i], .producer = node};
        if (binding.value && binding.value == call->inputs[0])
            binding.initializer = call->initializers[0];
        if (*node->outputs[i])
            WEFT_TRY(bind(scope, node->outputs[i], binding));
    }
    return NULL;
}

/* Returns errors without the node's name; those of the builder stay in it. */
static weft_status lower_node(weft_builder *b, weft_onnx_scope *scope, const weft_onnx_node *node) {
    int64_t opset = scope->import->model->opset;
    const weft_onnx_rule *rule = weft_onnx_find_rule(node->type, opset);
    if (!rule)
        return weft_refuse("the operator is not supported in opset %" PRId64, opset);
    WEFT_TRY(check_counts(rule, node));
    weft_onnx_call call = {.import = scope->import,
                           .source = node,
                           .opset = opset,
                           .variant = rule->variant,
                           .input_count = node->input_count,
                           .output_count = node->output_count};
    int slots = rule->max_inputs == WEFT_VARIADIC ? node->input_count : rule->max_inputs;
    WEFT_TRY_NEW(scope->scratch, call.inputs, slots + 1);
    WEFT_TRY_NEW(scope->scratch, call.initializers, slots + 1);
    WEFT_TRY_NEW(scope->scratch, call.outputs, node->output_count);
    WEFT_TRY_NEW(scope->scratch, call.attributes_read, node->attribute_count);
    look_up_inputs(b, scope, rule, &call);
    if (!weft_failed(b))
        call.outputs[0] = rule->lower(b, &call);
    if (call.outputs[0] && call.outputs[0] != call.inputs[0])
        call.outputs[0] = weft_recognize(b, call.outputs[0]);
    return weft_failed(b) ? NULL : bind_outputs(scope, &call);
}

static weft_status open_scope(weft_arena *arena, weft_onnx_scope *scope) {
    weft_onnx_import *import = scope->import;
    const weft_onnx_model *model = import->model;
    WEFT_TRY_NEW(arena, import->outputs, model->output_count);
    WEFT_TRY_NEW(arena, import->initializers, model->initializer_count);
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(
            bind(scope, model->inputs[i].name, (weft_onnx_binding){.value = import->inputs[i]}));
    for (int i = 0; i < model->initializer_count; i++)
        WEFT_TRY(bind(scope, model->initializers[i].name,
                      (weft_onnx_binding){.initializer = &model->initializers[i]}));
    return NULL;
}

static void lower_graph(weft_builder *b, weft_onnx_scope *scope) {
    const weft_onnx_model *model = scope->import->model;
    weft_record(b, open_scope(b->graph->arena, scope));
    for (int i = 0; i < model->node_count && !weft_failed(b); i++) {
        const weft_onnx_node *node = &model->nodes[i];
        if (node->unused)
            continue;
        const char *origin =
            weft_arena_printf(b->graph->arena, "%s node %s", node->type, node->name);
        b->origin = origin ? origin : "";
        weft_record(b, origin ? lower_node(b, scope, node) : weft_out_of_memory());
        if (scope->exported)
            weft_onnx_check_batch(b, scope, node);
    }
    b->origin = "";
    for (int i = 0; i < model->output_count && !weft_failed(b); i++)
        scope->import->outputs[i] = of_kind(b, scope, model->outputs[i].name, false);
}

/* If an input has another batch size than the model fixes, imports the model at the fixed size too,
 * into a graph that is thrown away, for `scope` to compare with. */
static weft_status import_as_exported(weft_onnx_scope *scope, weft_evaluator evaluate) {
    const weft_onnx_model *model = scope->import->model;
    struct {
        weft_graph graph;
        weft_builder builder;
        weft_onnx_import import;
        weft_onnx_scope scope;
    } * exported;
    weft_value **inputs;
    WEFT_TRY_NEW(scope->scratch, exported, 1);
    WEFT_TRY_NEW(scope->scratch, inputs, model->input_count);
    exported->graph.arena = scope->scratch;
    weft_builder_start(&exported->builder, &exported->graph, evaluate);
    for (int i = 0; i < model->input_count; i++) {
        const weft_onnx_port *port = &model->inputs[i];
        weft_value *fed = inputs[i] = scope->import->inputs[i];
        weft_shape shape = fed->shape;
        if (!port->shape.rank || !shape.rank || port->shape.dims[0] <= 0 ||
            port->shape.dims[0] == shape.dims[0])
            continue;
        scope->exported = &exported->scope;
        scope->batch = shape.dims[0];
        scope->exported_batch = shape.dims[0] = port->shape.dims[0];
        inputs[i] = weft_input(&exported->builder, port->name, fed->dtype, shape);
    }
    exported->import = *scope->import;
    exported->import.inputs = inputs;
    exported->import.batch_norm = WEFT_BATCH_NORM_FROZEN; /* which takes a single sample too */
    exported->scope = (weft_onnx_scope){.scratch = scope->scratch, .import = &exported->import};
    if (scope->exported)
        lower_graph(&exported->builder, &exported->scope);
    return weft_builder_finish(&exported->builder);
}

void weft_onnx_lower(weft_builder *b, weft_onnx_import *import) {
    const char *origin = b->origin;
    weft_arena scratch = {0};
    weft_onnx_scope scope = {.scratch = &scratch, .import = import};
    if (!weft_failed(b) && weft_record(b, import_as_exported(&scope, b->evaluate)))
        lower_graph(b, &scope);
    weft_arena_release(&scratch);
    b->origin = origin;
}
