/* The verifier. What it rejects is a fault in a pass, or a damaged plan. */
#include "graph/passes.h"

typedef enum value_state {
    UNDEFINED,
    DEFINED,
    MUTATED
} value_state;

static bool belongs(const weft_graph *graph, const weft_value *value) {
    return value->id >= 0 && value->id < graph->value_count && graph->values[value->id] == value;
}

static weft_status verify_inputs(const weft_graph *graph, const weft_node *node,
                                 value_state *states) {
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *input = node->inputs[i];
        if (!belongs(graph, input) || states[input->id] == UNDEFINED)
            return weft_fail("input %d is not defined before it", i);
        if (!weft_op_mutates(node->op, i) && !weft_op_reads_updated(node->op, i) &&
            states[input->id] == MUTATED)
            return weft_fail("it reads \"%s\" after that has been changed", input->name);
        if (weft_op_mutates(node->op, i) && input->role != WEFT_VARIABLE)
            return weft_fail("it changes input %d, which is not a variable", i);
    }
    for (int i = 0; i < node->input_count; i++)
        if (weft_op_mutates(node->op, i))
            states[node->inputs[i]->id] = MUTATED;
    return NULL;
}

static weft_status verify_inference(weft_arena *scratch, const weft_node *node) {
    weft_node copy = *node;
    WEFT_TRY_NEW(scratch, copy.outputs, node->output_count);
    for (int i = 0; i < node->output_count; i++) {
        WEFT_TRY_NEW(scratch, copy.outputs[i], 1);
        copy.outputs[i]->dtype = node->outputs[i]->dtype;
        copy.outputs[i]->shape = node->outputs[i]->shape;
    }
    WEFT_TRY(weft_node_infer(&copy));
    for (int i = 0; i < node->output_count; i++) {
        const weft_value *found = node->outputs[i], *expected = copy.outputs[i];
        if (found->kind != expected->kind || found->capacity != expected->capacity)
            return weft_fail("output %d has the wrong kind or capacity", i);
        if (found->dtype != expected->dtype || !weft_shape_equal(&found->shape, &expected->shape))
            return weft_fail("output %d is %s %s, but should be %s %s", i,
                             weft_dtype_name(found->dtype), WEFT_SHAPE_TEXT(&found->shape),
                             weft_dtype_name(expected->dtype), WEFT_SHAPE_TEXT(&expected->shape));
    }
    return NULL;
}

static weft_status verify_node(weft_arena *scratch, const weft_graph *graph, int index,
                               value_state *states) {
    const weft_node *node = graph->nodes[index];
    const weft_op_def *op = node->op;
    if (node->id != index || (index && node->section < graph->nodes[index - 1]->section))
        return weft_fail("it is out of order");
    if (node->forward &&
        (node->forward->id >= index || graph->nodes[node->forward->id] != node->forward))
        return weft_fail("its forward node does not come before it");
    if (node->input_count < op->min_inputs || node->input_count > op->max_inputs ||
        node->output_count != (op->outputs == WEFT_VARIADIC ? node->input_count : op->outputs))
        return weft_fail("it has %d inputs and %d outputs", node->input_count, node->output_count);
    WEFT_TRY(verify_inputs(graph, node, states));
    for (int i = 0; i < node->output_count; i++) {
        const weft_value *output = node->outputs[i];
        if (!belongs(graph, output) || states[output->id] != UNDEFINED || output->producer != node)
            return weft_fail("output %d is defined elsewhere", i);
        states[output->id] = DEFINED;
    }
    return verify_inference(scratch, node);
}

static bool is_well_placed(const weft_value *value) {
    const weft_placement *placements = value->placements;
    return weft_placement_fits(&placements[0], &value->shape) &&
           weft_placement_fits(&placements[1], &value->shape) &&
           weft_placements_agree(&placements[0], &placements[1]);
}

static weft_status verify(weft_arena *scratch, const weft_graph *graph) {
    value_state *states;
    WEFT_TRY_NEW(scratch, states, graph->value_count);
    for (int i = 0; i < graph->value_count; i++) {
        const weft_value *value = graph->values[i];
        if (value->id != i || !is_well_placed(value))
            return weft_fail("value %d has a wrong id or placement", i);
        if (value->kind != WEFT_DENSE && value->role != WEFT_COMPUTED)
            return weft_fail("value %d must be dense", i);
        if (!value->name && (value->role == WEFT_INPUT || value->role == WEFT_VARIABLE))
            return weft_fail("value %d needs a name", i);
        states[i] = value->role == WEFT_COMPUTED ? UNDEFINED : DEFINED;
    }
    for (int i = 0; i < graph->node_count; i++)
        WEFT_TRY(weft_within(verify_node(scratch, graph, i, states), "node %d (%s, of %s)", i,
                             graph->nodes[i]->op->name, graph->nodes[i]->origin));
    for (int i = 0; i < graph->output_count; i++) {
        const weft_output *output = &graph->outputs[i];
        if (!belongs(graph, output->value) || states[output->value->id] != DEFINED ||
            output->value->kind != WEFT_DENSE)
            return weft_fail("output \"%s\" is undefined, changed or not dense", output->name);
    }
    return NULL;
}

weft_status weft_graph_verify(const weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = verify(&scratch, graph);
    weft_arena_release(&scratch);
    return weft_recode(weft_within(status, "invalid graph"), WEFT_FAILED);
}
