/* Choosing how the data axis splits variables, under --shard. */
#include "coordinator/partition/partition.h"
#include "ops/training/update.h"

/* By row where that can be, which is what a lookup in a table needs. Vectors are too small to be
 * worth an exchange each, and no share is left empty. */
static weft_status shard(weft_graph *graph, int ranks, const weft_homes *homes,
                         weft_value *variable) {
    weft_placement *placements = variable->placements;
    if (variable->role != WEFT_VARIABLE || variable->shape.rank < 2 ||
        weft_home_of(homes, variable))
        return NULL;
    for (int axis = 0; axis < variable->shape.rank && placements[WEFT_DATA_AXIS].kind != WEFT_SPLIT;
         axis++) {
        weft_placement split;
        WEFT_TRY(weft_split_evenly(graph->arena, axis, variable->shape.dims[axis], ranks, &split));
        if (variable->shape.dims[axis] >= ranks &&
            weft_placements_agree(&split, &placements[WEFT_TENSOR_AXIS]))
            placements[WEFT_DATA_AXIS] = split;
    }
    return NULL;
}

weft_status weft_shard_variables(weft_graph *graph, const weft_strategy *strategy,
                                 const weft_homes *homes) {
    int ranks = strategy->mesh.sizes[WEFT_DATA_AXIS];
    if (strategy->shard == WEFT_SHARD_NONE || ranks == 1)
        return NULL;
    for (int i = 0; i < graph->value_count && strategy->shard == WEFT_SHARD_ALL; i++)
        WEFT_TRY(shard(graph, ranks, homes, graph->values[i]));
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        if (node->op != &weft_op_update)
            continue;
        weft_placement *split = &node->inputs[WEFT_UPDATE_PARAMETER]->placements[WEFT_DATA_AXIS];
        WEFT_TRY(shard(graph, ranks, homes, node->inputs[WEFT_UPDATE_PARAMETER]));
        if (node->inputs[WEFT_UPDATE_GRADIENT]->kind == WEFT_ROWS && split->axis != 0)
            *split = (weft_placement){0}; /* selected rows travel whole */
        for (int i = WEFT_UPDATE_STATE; i < node->input_count; i++)
            node->inputs[i]->placements[WEFT_DATA_AXIS] = *split;
    }
    return NULL;
}
