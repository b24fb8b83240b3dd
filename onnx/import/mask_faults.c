/* Replaces the operands that kernels check by harmless values, where a branch is not taken. */
#include "onnx/import/mask_faults.h"

#include "graph/edit.h"
#include "ops/ops.h"

/* An index becomes 0, and a divisor 1. */
static void mask_inputs(weft_builder *b, weft_edit *edit, weft_node *node, weft_value *gate) {
    bool divides = weft_divides_integers(node);
    uint32_t checked = divides ? 1U << 1 : node->op->checks;
    for (int i = 0; checked >> i; i++) {
        weft_value *x = node->inputs[i];
        if (checked >> i & 1)
            weft_edit_set_input(edit, node, i,
                                weft_select(b, gate, x, weft_scalar_like(b, x, divides)));
    }
    weft_edit_insert_before(edit, node);
}

static weft_status mask(weft_arena *scratch, weft_builder *b, int first_node, weft_value *gate) {
    weft_edit edit;
    WEFT_TRY(weft_edit_start_at(scratch, b->graph, first_node, &edit));
    for (int n = first_node, count = b->graph->node_count; n < count; n++)
        mask_inputs(b, &edit, b->graph->nodes[n], gate);
    return weft_edit_finish(&edit);
}

void weft_mask_faults(weft_builder *b, int first_node, weft_value *gate) {
    weft_arena scratch = {0};
    weft_record(b, mask(&scratch, b, first_node, gate));
    weft_arena_release(&scratch);
}
