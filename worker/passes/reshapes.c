/* Looking through reshapes. */
#include "worker/passes/reshapes.h"

#include "ops/movement.h"
#include "ops/reduce.h"

static bool is_view(const weft_node *node) {
    return node && node->op->is_view;
}

int weft_reads_through_reshapes(const weft_edit *edit, const weft_value *x) {
    int reads = 0;
    for (const weft_use *use = weft_edit_uses(edit, x); use; use = use->next)
        reads += is_view(use->node) ? weft_reads_through_reshapes(edit, use->node->outputs[0]) : 1;
    return reads;
}

weft_node *weft_find_reader(const weft_edit *edit, const weft_value *x, weft_reader_test *test) {
    weft_node *found = NULL;
    for (const weft_use *use = weft_edit_uses(edit, x); use && !found; use = use->next) {
        if (is_view(use->node))
            found = weft_find_reader(edit, use->node->outputs[0], test);
        else if (use->node && test(use->node))
            found = use->node;
    }
    return found;
}

bool weft_sums_columns(const weft_node *node) {
    if (node->op != &weft_op_reduce)
        return false;
    const weft_reduce_attributes *reduce = node->attributes;
    const weft_shape *x = &node->inputs[0]->shape;
    int kept_from = x->rank;
    while (kept_from > 0 && !(reduce->axes >> (kept_from - 1) & 1))
        kept_from--;
    return reduce->function == WEFT_REDUCE_SUM &&
           weft_shape_span(x, kept_from, x->rank) == weft_shape_count(&node->outputs[0]->shape);
}

void weft_drop_unread(weft_edit *edit, const weft_value *x) {
    for (; x->producer && !weft_edit_reads(edit, x); x = x->producer->inputs[0]) {
        if (!is_view(x->producer) && x->producer->op != &weft_op_slice)
            return;
        weft_edit_drop(edit, x->producer);
    }
}
