/* Inserts a fault_flag after each forward node that can fault. */
#include "coordinator/step/faults.h"

#include "ops/ops.h"

weft_value *weft_flag_faults(weft_builder *b, weft_edit *edit) {
    const char *origin = b->origin;
    weft_section section = b->section;
    int site = b->site, count = b->graph->node_count, flag_count = 0;
    weft_value **flags = weft_builder_alloc(b, count, sizeof(weft_value *));
    weft_edit_insert_before(edit, NULL);
    for (int n = 0; n < count && !weft_failed(b); n++) {
        const weft_node *node = b->graph->nodes[n];
        if (node->section != WEFT_FORWARD || !weft_can_fault(node))
            continue;
        b->origin = node->origin;
        b->section = node->section;
        b->site = node->site;
        flags[flag_count++] = weft_apply(b, &weft_op_fault_flag, NULL, NULL, node->outputs, 1);
        weft_edit_insert_after(edit, node);
    }
    b->origin = origin;
    b->section = section;
    b->site = site;
    return flag_count ? weft_sum(b, flags, flag_count) : NULL;
}
