/* bfloat16 keeps 8 significant bits, and TF32 11. A layer's activations and weights can spare the
 * rest, but positions, angles and fixed matrices cannot: position 2,049 would become 2,048. The two
 * are told apart by where a product's factors come from and where its result goes. */
#include "coordinator/step/rounded_products.h"

#include "ops/ops.h"

/* Of one value of the forward graph. */
typedef struct lineage {
    bool from_integers; /* cast from integers that bfloat16 cannot hold, with no weight mixed in */
    bool is_angle;      /* it reaches a sine or a cosine without passing through a product */
} lineage;

static bool makes_floats_of_integers(const weft_node *node, const lineage *of) {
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

static bool takes_angles(const weft_node *node, const lineage *of) {
    if (node->op == &weft_op_unary) {
        int64_t function = ((const weft_unary_attributes *)node->attributes)->function;
        if (function == WEFT_SIN || function == WEFT_COS)
            return true;
    }
    return node->output_count && of[node->outputs[0]->id].is_angle && !node->op->factors;
}

static void find_lineage(const weft_graph *graph, int forward_count, lineage *of) {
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

static bool needs_float32(const weft_node *product, const lineage *of, const bool *fed) {
    bool weighted = false;
    for (int i = 0; i < product->op->factors; i++) {
        const weft_value *x = product->inputs[i];
        bool is_fixed = !x->from_weight && !fed[x->id];
        if (is_fixed || of[x->id].from_integers)
            return true;
        weighted = weighted || x->from_weight;
    }
    return !weighted || of[product->outputs[0]->id].is_angle || is_outer_product(product);
}

weft_status weft_find_rounded_products(weft_arena *arena, const weft_graph *graph, const bool *fed,
                                       bool **rounded) {
    int forward_count = 0;
    for (int n = 0; n < graph->node_count; n++)
        forward_count += graph->nodes[n]->section == WEFT_FORWARD;
    lineage *of;
    WEFT_TRY_NEW(arena, of, graph->value_count);
    WEFT_TRY_NEW(arena, *rounded, graph->node_count);
    find_lineage(graph, forward_count, of);
    for (int n = 0; n < forward_count; n++)
        (*rounded)[n] = graph->nodes[n]->op->factors && !needs_float32(graph->nodes[n], of, fed);
    /* An update's products are Muon's, which PyTorch computes in bfloat16. */
    for (int n = forward_count; n < graph->node_count; n++)
        (*rounded)[n] = graph->nodes[n]->op->factors && graph->nodes[n]->section == WEFT_UPDATE;
    return NULL;
}

static weft_status allow_tf32(weft_arena *scratch, weft_graph *graph) {
    bool *fed, *rounded, *is_rounded_site;
    int sites = 0;
    WEFT_TRY(weft_graph_find_dependents(scratch, graph, WEFT_INPUT, &fed));
    WEFT_TRY(weft_find_rounded_products(scratch, graph, fed, &rounded));
    for (int n = 0; n < graph->node_count; n++)
        sites = graph->nodes[n]->site < sites ? sites : graph->nodes[n]->site + 1;
    WEFT_TRY_NEW(scratch, is_rounded_site, sites);
    for (int n = 0; n < graph->node_count; n++) {
        weft_node *node = graph->nodes[n];
        is_rounded_site[node->site] = is_rounded_site[node->site] || rounded[n];
        bool differentiates_one = node->section == WEFT_BACKWARD && is_rounded_site[node->site];
        node->allows_tf32 = rounded[n] || (node->op->factors && differentiates_one);
    }
    return NULL;
}

weft_status weft_allow_tf32(weft_graph *graph) {
    weft_arena scratch = {0};
    weft_status status = allow_tf32(&scratch, graph);
    weft_arena_release(&scratch);
    return status;
}
