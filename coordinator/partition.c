/* The coordinator's passes, in order. */
#include "coordinator/partition.h"

#include "graph/passes.h"

static weft_status split_batch(weft_graph *step, int64_t samples, int ranks) {
    weft_placement split;
    WEFT_TRY(weft_split_evenly(step->arena, 0, samples, ranks, &split));
    for (int i = 0; i < step->value_count; i++) {
        weft_value *value = step->values[i];
        if (value->role == WEFT_INPUT && !value->packed &&
            weft_placement_fits(&split, &value->shape))
            value->placements[WEFT_DATA_AXIS] = split;
    }
    return NULL;
}

weft_status weft_partition(weft_graph *step, int64_t samples, int ranks, weft_plan *plan) {
    *plan = (weft_plan){.graph.arena = step->arena, .ranks = ranks};
    if (ranks > 1 && samples > 0)
        WEFT_TRY(split_batch(step, samples, ranks));
    WEFT_TRY(weft_place_graph(step, &plan->graph));
    WEFT_TRY(weft_fill_buckets(&plan->graph, WEFT_BUCKET_BYTES));
    for (weft_section section = 0; section < WEFT_SECTION_COUNT; section++)
        WEFT_TRY_APPEND(step->arena, plan->schedule, plan->task_count, (weft_task){section, 0});
    return weft_graph_verify(&plan->graph);
}
