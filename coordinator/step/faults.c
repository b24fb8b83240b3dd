/* A flag follows each forward node that can fault. */
#include "coordinator/step/faults.h"

#include "graph/edit.h"
#include "ops/ops.h"

weft_value *weft_flag_faults(weft_builder *b) {
    const char *origin = b->origin;
    weft_section section = b->section;
    int count, flag_count = 0;
    weft_node **nodes = weft_take_nodes(b, 0, &count);
    weft_value **flags = weft_builder_alloc(b, count, sizeof(weft_value *));
    for (int n = 0; n < count && weft_record(b, weft_put_back(b->graph, nodes[n])); n++) {
        b->origin = nodes[n]->origin;
        b->section = nodes[n]->section;
        b->site = nodes[n]->site;
        if (b->section == WEFT_FORWARD && weft_can_fault(nodes[n]))
            flags[flag_count++] =
                weft_apply(b, &weft_op_fault_flag, NULL, NULL, nodes[n]->outputs, 1);
    }
    b->origin = origin;
    b->section = section;
    return flag_count ? weft_sum(b, flags, flag_count) : NULL;
}
