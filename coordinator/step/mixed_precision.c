/* bfloat16 keeps 8 significant bits. A layer's activations and weights can spare the rest, but
 * positions, angles and fixed matrices cannot: position 1,001 would become 1,000. This pass tells
 * the two apart by where a product's factors come from and where its result goes. */
#include "coordinator/step/mixed_precision.h"

#include "ops/ops.h"

/* Of one value of the forward graph. */
typedef struct traits {
    bool from_integers; /* cast from integers that bfloat16 cannot hold, with no weight mixed in */
    bool is_angle;      /* it reaches a sine or a cosine without passing through a product */
} traits;

/* How many of the node's first inputs it multiplies; 0 unless it is a product. */
static int factor_count(const weft_node *node) {
    const weft_op_def *op = node->op;
    if (op == &weft_op_attention)
        return 3;
    return op == &weft_op_matmul || op == &weft_op_conv || op == &weft_op_conv_grad_input ? 2 : 0;
}

static bool makes_floats_of_integers(const weft_node *node, const traits *of) {
    if (node->op == &weft_op_cast && !weft_dtype_is_float(node->inputs[0]->dtype))
        return weft_dtype_size(node->inputs[0]->dtype) > 1;
    bool found = false;
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        if (x->from_weight && !of[x->id].from_integers)
            return false;
        found = found || (of[x->id].from_integers && weft_dtype_is_float(x->dtype));
    }
    return found;
}

static bool takes_angles(const weft_node *node, const traits *of) {
    if (node->op == &weft_op_unary) {
        int64_t function = ((const weft_unary_attributes *)node->attributes)->function;
        if (function == WEFT_SIN || function == WEFT_COS)
            return true;
    }
    return node->output_count && of[node->outputs[0]->id].is_angle && !factor_count(node);
}

static void find_traits(const weft_graph *graph, int forward_count, traits *of) {
    for (int n = 0; n < forward_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (makes_floats_of_integers(node, of))
            of[node->outputs[0]->id].from_integers = true;
    }
    for (int n = forward_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        bool angles = takes_angles(node, of);
        for (int i = 0; angles && i < node->input_count; i++)
            of[node->inputs[i]->id].is_angle = true;
    }
}

/* With one term in each sum, rounding saves no time. */
static bool is_outer_product(const weft_node *node) {
    if (node->op != &weft_op_matmul)
        return false;
    const weft_shape *a = &node->inputs[0]->shape;
    bool transposed = ((const weft_matmul_attributes *)node->attributes)->transpose_a;
    return a->dims[a->rank - (transposed ? 2 : 1)] == 1;
}

/* `fed` says of each value whether it depends on an input. */
static bool needs_float32(const weft_node *product, const traits *of, const bool *fed) {
    bool weighted = false;
    for (int i = 0; i < factor_count(product); i++) {
        const weft_value *x = product->inputs[i];
        bool is_fixed = !x->from_weight && !fed[x->id];
        if (is_fixed || of[x->id].from_integers)
            return true;
        weighted = weighted || x->from_weight;
    }
    return !weighted || of[product->outputs[0]->id].is_angle || is_outer_product(product);
}

static weft_status mark(weft_arena *scratch, weft_graph *graph) {
    int forward_count = 0, site_count = 0;
    for (int n = 0; n < graph->node_count; n++) {
        forward_count += graph->nodes[n]->section == WEFT_FORWARD;
        if (graph->nodes[n]->site >= site_count)
            site_count = graph->nodes[n]->site + 1;
    }
    traits *of;
    bool *fed, *marked_sites;
    WEFT_TRY_NEW(scratch, of, graph->value_count);
    WEFT_TRY_NEW(scratch, marked_sites, site_count);
    WEFT_TRY(weft_graph_find_dependents(scratch, graph, WEFT_INPUT, &fed));
    find_traits(graph, forward_count, of);
    for (int n = 0; n < graph->node_count; n++) {
        weft_node *node = graph->nodes[n];
        if (node->section == WEFT_BACKWARD)
            node->keeps_float32 = marked_sites[node->site];
        else if (factor_count(node) && needs_float32(node, of, fed))
            node->keeps_float32 = marked_sites[node->site] = true;
    }
    return NULL;
}

weft_status weft_mark_float32_products(weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = mark(&scratch, graph);
    weft_arena_release(&scratch);
    return status;
}
