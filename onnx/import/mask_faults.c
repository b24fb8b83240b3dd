/* Replaces the operands that kernels check by harmless values, where a branch is not taken. */
#include "onnx/import/mask_faults.h"

#include "graph/edit.h"
#include "ops/ops.h"

/* Kernels check input 1, which holds ids, labels or divisors, and a bag checks its spans too. */
static void mask_inputs(weft_builder *b, weft_node *node, weft_value *gate) {
    double harmless = weft_divides_integers(node) ? 1 : 0;
    for (int i = 1; i < node->input_count; i++) {
        weft_value *x = node->inputs[i];
        if (!weft_dtype_is_float(x->dtype) && (i == 1 || node->op == &weft_op_bag))
            node->inputs[i] = weft_select(b, gate, x, weft_scalar_like(b, x, harmless));
    }
}

void weft_mask_faults(weft_builder *b, int first_node, weft_value *gate) {
    int count;
    weft_node **nodes = weft_take_nodes(b, first_node, &count);
    for (int n = 0; n < count && !weft_failed(b); n++) {
        if (weft_can_fault(nodes[n]))
            mask_inputs(b, nodes[n], gate);
        weft_record(b, weft_put_back(b->graph, nodes[n]));
    }
}
