/* Walking back from a sum, through nodes that are linear in their one mixed input. */
#include "onnx/intent/loss/early_divisor.h"

#include <string.h>

#include "ops/match.h"

static bool is_mixed(const weft_probe *probe, const weft_value *x) {
    return weft_mark_of(probe, x)->kind == WEFT_SAMPLES_MIXED;
}

static bool is_sum(const weft_node *node) {
    return node->op == &weft_op_reduce &&
           ((const weft_reduce_attributes *)node->attributes)->function == WEFT_REDUCE_SUM;
}

/* The mixed input that x is in proportion to, or NULL. */
static const weft_value *linear_source(const weft_probe *probe, const weft_value *x) {
    const weft_node *node = x->producer;
    weft_pair product = weft_match_binary(x, WEFT_MUL), ratio = weft_match_binary(x, WEFT_DIV);
    if (product.left && is_mixed(probe, product.left) != is_mixed(probe, product.right))
        return is_mixed(probe, product.left) ? product.left : product.right;
    if (ratio.left)
        return is_mixed(probe, ratio.right) ? NULL : ratio.left;
    bool is_linear = is_sum(node) || (node->op->rearranges && !node->op->detaches) ||
                     node->op == &weft_op_broadcast || weft_match_unary(x, WEFT_NEG);
    return is_linear ? node->inputs[0] : NULL;
}

const char *weft_find_early_division(const weft_probe *probe, const weft_node *sum) {
    if (!is_sum(sum) || probe->uses_batch_size || !weft_dtype_is_float(sum->inputs[0]->dtype))
        return NULL;
    for (const weft_value *x = sum->inputs[0]; x && is_mixed(probe, x);
         x = linear_source(probe, x)) {
        weft_pair ratio = weft_match_binary(x, WEFT_DIV);
        if (ratio.left && !is_mixed(probe, ratio.left) &&
            weft_shape_count(&ratio.right->shape) == 1)
            return x->producer->origin;
    }
    return NULL;
}

weft_value *weft_divisor_at(const weft_graph *graph, const char *origin) {
    weft_value *found = NULL;
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (!node->output_count || !weft_match_binary(node->outputs[0], WEFT_DIV).left ||
            strcmp(node->origin, origin) != 0)
            continue;
        if (found)
            return NULL;
        found = node->inputs[1];
    }
    return found;
}
