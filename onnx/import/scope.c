/* Looks up a node's inputs, calls its lowering, and binds its outputs' names. */
#include "onnx/import/scope.h"

#include <inttypes.h>
#include <string.h>

#include "onnx/import/mask_faults.h"
#include "onnx/import/precision.h"
#include "onnx/import/support.h"
#include "onnx/lower/sequences.h"
#include "onnx/recognize/recognize.h"

static weft_status bind(weft_onnx_scope *scope, const char *name, weft_onnx_binding binding) {
    void *copy = weft_arena_copy(scope->scratch, &binding, 1, sizeof binding);
    WEFT_TRY_POINTER(copy);
    return weft_table_name(scope->scratch, &scope->bindings, name, copy);
}

static weft_value *lower_initializer(weft_builder *b, const weft_onnx_initializer *initializer) {
    if (weft_onnx_changes(initializer) ||
        weft_shape_count(&initializer->shape) > WEFT_MAX_FOLDED_ELEMENTS)
        return weft_variable(b, initializer->name, initializer->dtype, initializer->shape,
                             initializer->source);
    return weft_constant(b, initializer->dtype, initializer->shape, initializer->data);
}

/* A matrix of 8-bit integers is a quantized weight, though it cannot train. An initializer that may
 * as well be a buffer is a weight only by --train, since --freeze is how users name buffers. */
static bool is_weight(const weft_onnx_initializer *initializer) {
    if (initializer->default_basis == WEFT_ONNX_UNDECIDED)
        return initializer->basis == WEFT_ONNX_BY_FLAG && initializer->use == WEFT_ONNX_PARAMETER;
    bool has_bytes = initializer->dtype == WEFT_I8 || initializer->dtype == WEFT_U8;
    return initializer->use == WEFT_ONNX_PARAMETER || initializer->use == WEFT_ONNX_FROZEN ||
           (has_bytes && initializer->shape.rank > 1);
}

weft_onnx_binding *weft_onnx_binding_of(const weft_onnx_scope *scope, const char *name) {
    weft_onnx_binding *binding = NULL;
    for (; scope && !binding; scope = scope->outer)
        binding = weft_table_find(&scope->bindings, name);
    return binding;
}

/* The same value, whose gradient is zero unless `gate` is true. A branch that is not taken gets
 * zeros for gradients, but turns them into NaN wherever its own slopes are not finite. */
static weft_value *gated(weft_builder *b, const weft_onnx_scope *scope, weft_value *x) {
    if (!scope->gate || !scope->import->training || x->role == WEFT_CONSTANT || x->length < 0)
        return x;
    if (x->kind != WEFT_LIST)
        return weft_dtype_is_float(x->dtype) ? weft_select(b, scope->gate, x, weft_detach(b, x))
                                             : x;
    weft_value **items = weft_builder_alloc(b, x->length, sizeof(weft_value *));
    for (int i = 0; items && i < x->length; i++)
        items[i] = gated(b, scope, x->items[i].tensor);
    return items ? weft_onnx_sequence(b, items, x->length) : &b->poison;
}

static weft_value *value_of(weft_builder *b, weft_onnx_scope *scope, const char *name) {
    weft_onnx_import *import = scope->import;
    weft_onnx_binding *binding = weft_table_find(&scope->bindings, name);
    if (!binding && !scope->outer)
        return weft_reject(b, "\"%s\" is not defined", name);
    if (!binding) {
        weft_value *value = gated(b, scope, value_of(b, scope->outer, name));
        weft_onnx_binding borrowed = *weft_onnx_binding_of(scope->outer, name);
        borrowed.value = value;
        return !scope->gate || weft_record(b, bind(scope, name, borrowed)) ? value : &b->poison;
    }
    if (binding->value)
        return binding->value;
    if (binding->initializer) {
        binding->value = lower_initializer(b, binding->initializer);
        binding->value->from_weight = is_weight(binding->initializer);
        import->initializers[binding->initializer - import->model->initializers] = binding->value;
        return binding->value;
    }
    return weft_reject(b, "\"%s\" is an optional output of %s node %s that weft does not compute",
                       name, binding->producer->type, binding->producer->name);
}

weft_value *weft_onnx_look_up(weft_builder *b, weft_onnx_scope *scope, const char *name,
                              bool sequence) {
    weft_value *value = value_of(b, scope, name);
    if (value->length == WEFT_ONNX_NOTHING)
        return weft_reject(b, "\"%s\" is an empty optional", name);
    if ((value->kind == WEFT_LIST) == sequence)
        return value;
    return weft_reject(b, "\"%s\" is a %s, where a %s is expected", name,
                       sequence ? "tensor" : "sequence", sequence ? "sequence" : "tensor");
}

static void look_up_inputs(weft_builder *b, weft_onnx_scope *scope, const weft_onnx_rule *rule,
                           weft_onnx_call *call) {
    bool anything = rule->variant == WEFT_ONNX_ON_ANYTHING;
    for (int i = 0; i < call->input_count; i++) {
        const char *name = call->source->inputs[i];
        const weft_onnx_binding *binding = weft_onnx_binding_of(scope, name);
        if (!binding) {
            if (!anything && (i < rule->min_inputs || rule->max_inputs == WEFT_VARIADIC))
                weft_reject(b, "input %d is left out, but is not optional", i);
        } else {
            call->inputs[i] =
                anything || rule->variant == WEFT_ONNX_ON_EITHER
                    ? value_of(b, scope, name)
                    : weft_onnx_look_up(b, scope, name,
                                        i == 0 && rule->variant == WEFT_ONNX_ON_SEQUENCE);
            call->initializers[i] = binding->initializer;
        }
    }
}

static weft_status check_counts(const weft_onnx_rule *rule, const weft_onnx_node *node) {
    bool few = node->input_count < rule->min_inputs;
    if (few || node->input_count > rule->max_inputs)
        return weft_refuse("has %d inputs, but takes at %s %d", node->input_count,
                           few ? "least" : "most", few ? rule->min_inputs : rule->max_inputs);
    for (int i = 0; i < node->output_count; i++)
        if (*node->outputs[i])
            return NULL;
    return weft_refuse("has no output");
}

static weft_status bind_outputs(weft_onnx_scope *scope, const weft_onnx_call *call) {
    const weft_onnx_node *node = call->source;
    for (int i = 0; i < node->attribute_count; i++)
        if (!call->attributes_read[i])
            return weft_refuse("attribute \"%s\" is repeated, or not supported in opset %" PRId64,
                               node->attributes[i].name, call->opset);
    if (scope->outer)
        WEFT_TRY_APPEND(scope->scratch, scope->counts->results, scope->counts->result_count,
                        call->outputs[0]);
    for (int i = 0; i < node->output_count; i++) {
        weft_onnx_binding binding = {.value = call->outputs[i], .producer = node};
        if (binding.value && binding.value == call->inputs[0])
            binding.initializer = call->initializers[0];
        if (*node->outputs[i])
            WEFT_TRY(bind(scope, node->outputs[i], binding));
    }
    return NULL;
}

static weft_value *without_gradient(weft_builder *b, weft_value *x) {
    bool has_one =
        x->kind != WEFT_LIST && x->role != WEFT_CONSTANT && weft_dtype_is_float(x->dtype);
    return has_one ? weft_detach(b, x) : x;
}

static weft_value *in_evaluation(weft_builder *b, const weft_onnx_evaluation *evaluation,
                                 weft_value *y) {
    if (evaluation->change == WEFT_ONNX_FILLED)
        return weft_broadcast(b, weft_scalar_like(b, y, evaluation->number), y->shape);
    return evaluation->change == WEFT_ONNX_SCALED ? weft_scale(b, y, evaluation->number) : y;
}

/* Returns errors without the node's name; those of the builder stay in it. */
static weft_status lower_node(weft_builder *b, weft_onnx_scope *scope, const weft_onnx_node *node,
                              int64_t stream) {
    const weft_onnx_model *model = scope->import->model;
    int64_t opset = weft_onnx_opset_of(model, node);
    const weft_onnx_rule *rule = weft_onnx_rule_of(model, node);
    if (!rule && scope->outer)
        WEFT_TRY(weft_onnx_refuse_operators(scope->scratch, model));
    if (!rule)
        return weft_refuse("the operator is not supported in opset %" PRId64, opset);
    WEFT_TRY(check_counts(rule, node));
    if (scope->import->training && node->doubt)
        return weft_refuse("%s", node->doubt);
    weft_onnx_call call = {.import = scope->import,
                           .source = node,
                           .opset = opset,
                           .variant = rule->variant,
                           .input_count = node->input_count,
                           .output_count = node->output_count,
                           .scope = scope};
    call.stream = stream;
    int slots = rule->max_inputs == WEFT_VARIADIC ? node->input_count : rule->max_inputs;
    WEFT_TRY_NEW(scope->scratch, call.inputs, slots + 1);
    WEFT_TRY_NEW(scope->scratch, call.initializers, slots + 1);
    WEFT_TRY_NEW(scope->scratch, call.outputs, node->output_count);
    WEFT_TRY_NEW(scope->scratch, call.attributes_read, node->attribute_count);
    look_up_inputs(b, scope, rule, &call);
    if (scope->adjust_inputs && !weft_failed(b))
        scope->adjust_inputs(b, scope, &call);
    weft_dtype precision = weft_onnx_widen_inputs(b, &call);
    if (!weft_failed(b))
        call.outputs[0] = rule->lower(b, &call);
    if (call.outputs[0] && call.outputs[0] != call.inputs[0])
        call.outputs[0] = weft_recognize(b, call.outputs[0]);
    if (call.outputs[0] && node->traced.stops_gradient && scope->import->training &&
        !weft_failed(b))
        call.outputs[0] = without_gradient(b, call.outputs[0]);
    if (call.outputs[0] && !scope->import->training && !weft_failed(b))
        call.outputs[0] = in_evaluation(b, &node->evaluation, call.outputs[0]);
    weft_onnx_narrow_outputs(b, &call, precision);
    return weft_failed(b) ? NULL : bind_outputs(scope, &call);
}

void weft_onnx_lower_node(weft_builder *b, weft_onnx_scope *scope, const weft_onnx_node *node) {
    if (node->unused || weft_failed(b))
        return;
    const weft_onnx_model *model = scope->import->model;
    int64_t stream =
        scope->outer ? model->node_count + scope->counts->streams++ : node - model->nodes;
    if (!strcmp(node->type, "Constant") && !node->input_count &&
        node->output_count == 1) { /* once for all of a loop */
        if (weft_onnx_binding_of(scope, node->outputs[0]))
            return;
        while (scope->outer)
            scope = scope->outer;
    }
    const char *origin = weft_arena_printf(b->graph->arena, "%s node %s", node->type, node->name);
    b->origin = origin ? origin : "";
    weft_record(b, origin ? lower_node(b, scope, node, stream) : weft_out_of_memory());
}

bool weft_onnx_unroll(weft_builder *b, const weft_onnx_call *node, int64_t times, int64_t nodes) {
    int64_t *unrolled = &node->scope->counts->unrolled;
    if (times <= (WEFT_ONNX_MAX_UNROLLED - *unrolled) / nodes)
        *unrolled += times * nodes;
    else
        weft_reject(b,
                    "unrolled, the model's loops exceed the limit of %d nodes; use shorter "
                    "sequences or fewer iterations",
                    WEFT_ONNX_MAX_UNROLLED);
    return !weft_failed(b);
}

static void refuse_mutations(weft_builder *b, int first_node) {
    for (int i = first_node; i < b->graph->node_count && !weft_failed(b); i++)
        if (b->graph->nodes[i]->op->mutates)
            weft_reject(b,
                        "the condition depends on the data, so %s cannot keep running statistics "
                        "under it; use --batch-norm frozen",
                        b->graph->nodes[i]->origin);
}

weft_value **weft_onnx_lower_subgraph(weft_builder *b, const weft_onnx_call *node,
                                      const weft_onnx_subgraph *graph, weft_value *const *inputs,
                                      weft_value *gate) {
    weft_onnx_scope *outer = node->scope;
    weft_onnx_scope scope = {outer->scratch, outer->import, outer->counts, outer, .gate = gate};
    weft_value **outputs = weft_builder_alloc(b, graph->output_count, sizeof(weft_value *));
    int64_t bulk = weft_onnx_ports_bulk(graph);
    for (int i = 0; i < graph->node_count; i++)
        bulk += weft_onnx_node_bulk(&graph->nodes[i]);
    if (!outputs || !weft_onnx_unroll(b, node, 1, bulk))
        return NULL;
    const char *origin = b->origin;
    int first_node = b->graph->node_count;
    for (int i = 0; i < graph->input_count; i++)
        if (*graph->inputs[i])
            weft_record(b, bind(&scope, graph->inputs[i],
                                (weft_onnx_binding){.value = gated(b, &scope, inputs[i])}));
    for (int i = 0; i < graph->node_count; i++)
        weft_onnx_lower_node(b, &scope, &graph->nodes[i]);
    b->origin = origin;
    for (int i = 0; i < graph->output_count && !weft_failed(b); i++)
        outputs[i] = value_of(b, &scope, graph->outputs[i]);
    if (gate) {
        refuse_mutations(b, first_node);
        weft_mask_faults(b, first_node, gate);
    }
    return weft_failed(b) ? NULL : outputs;
}

weft_status weft_onnx_open_scope(weft_arena *arena, weft_onnx_scope *scope) {
    WEFT_TRY_NEW(scope->scratch, scope->counts, 1);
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
