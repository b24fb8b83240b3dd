/* Knows which primitives can fault, and adds nodes around them. */
#include "ops/faults.h"

#include "ops/ops.h"
#include "ops/rules.h"

static weft_status infer_fault_flag(weft_node *node) {
    node->outputs[0]->dtype = WEFT_F64;
    node->outputs[0]->shape = (weft_shape){0};
    return NULL;
}

static void place_fault_flag(const weft_node *node, weft_placing *placing) {
    for (int i = 0; i < node->inputs[0]->shape.rank; i++)
        weft_place_option(placing, WEFT_AXES(i), WEFT_AXES(WEFT_TERM));
}

const weft_op_def weft_op_fault_flag = {
    .name = "fault_flag",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .detaches = true,
    .infer = infer_fault_flag,
    .place = place_fault_flag,
    .cost = weft_costs_nothing,
};

static bool divides_integers(const weft_node *node) {
    if (node->op != &weft_op_binary || weft_dtype_is_float(node->inputs[1]->dtype))
        return false;
    int64_t function = ((const weft_binary_attributes *)node->attributes)->function;
    return function == WEFT_DIV || function == WEFT_MOD || function == WEFT_FMOD;
}

static bool can_fault(const weft_node *node) {
    const weft_op_def *op = node->op;
    return op == &weft_op_gather || op == &weft_op_scatter || op == &weft_op_gather_elements ||
           op == &weft_op_scatter_elements || op == &weft_op_bag || op == &weft_op_cross_entropy ||
           divides_integers(node);
}

/* Takes the nodes from `first` on out of the graph, to be put back among new ones. */
static weft_node **take_nodes(weft_builder *b, int first, int *count) {
    weft_graph *graph = b->graph;
    weft_node **nodes = weft_builder_alloc(b, graph->node_count - first, sizeof(weft_node *));
    *count = nodes ? graph->node_count - first : 0;
    for (int n = 0; n < *count; n++)
        nodes[n] = graph->nodes[first + n];
    graph->node_count -= *count;
    return nodes;
}

static weft_status put_back(weft_graph *graph, weft_node *node) {
    node->id = graph->node_count;
    WEFT_TRY_APPEND(graph->arena, graph->nodes, graph->node_count, node);
    return NULL;
}

weft_value *weft_flag_faults(weft_builder *b) {
    const char *origin = b->origin;
    weft_section section = b->section;
    int count, flag_count = 0;
    weft_node **nodes = take_nodes(b, 0, &count);
    weft_value **flags = weft_builder_alloc(b, count, sizeof(weft_value *));
    for (int n = 0; n < count && weft_record(b, put_back(b->graph, nodes[n])); n++) {
        b->origin = nodes[n]->origin;
        b->section = nodes[n]->section;
        b->site = nodes[n]->site;
        if (b->section == WEFT_FORWARD && can_fault(nodes[n]))
            flags[flag_count++] =
                weft_apply(b, &weft_op_fault_flag, NULL, NULL, nodes[n]->outputs, 1);
    }
    b->origin = origin;
    b->section = section;
    return flag_count ? weft_sum(b, flags, flag_count) : NULL;
}

/* Kernels check input 1, which holds ids, labels or divisors, and a bag checks its spans too. */
static void mask_inputs(weft_builder *b, weft_node *node, weft_value *gate) {
    double harmless = divides_integers(node) ? 1 : 0;
    for (int i = 1; i < node->input_count; i++) {
        weft_value *x = node->inputs[i];
        if (!weft_dtype_is_float(x->dtype) && (i == 1 || node->op == &weft_op_bag))
            node->inputs[i] = weft_select(b, gate, x, weft_scalar_like(b, x, harmless));
    }
}

void weft_mask_faults(weft_builder *b, int first_node, weft_value *gate) {
    int count;
    weft_node **nodes = take_nodes(b, first_node, &count);
    for (int n = 0; n < count && !weft_failed(b); n++) {
        if (can_fault(nodes[n]))
            mask_inputs(b, nodes[n], gate);
        weft_record(b, put_back(b->graph, nodes[n]));
    }
}
