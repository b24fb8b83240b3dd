/* The order of the passes, and what they ask of the device. */
#include "worker/passes/passes.h"

#include "ops/fused/chain.h"
#include "ops/hoist.h"

bool weft_has_kernel_for(const weft_device *device, const weft_node *node) {
    weft_operand operands[WEFT_CHAIN_MAX_INPUTS + WEFT_CHAIN_MAX_OUTPUTS];
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const weft_value *x = weft_node_operand(node, i);
        operands[i] = (weft_operand){.tensor = {NULL, x->dtype, x->shape, device->id}};
    }
    weft_executor executor = {node->op,
                              node->attributes,
                              operands,
                              operands + node->input_count,
                              node->input_count,
                              node->output_count,
                              .threads = device->threads};
    return weft_device_supports(device, &executor);
}

/* An early update would hold up another stage, or wait for a sum that could travel meanwhile. */
static bool updates_early(const weft_worker *worker) {
    bool early = !worker->streams && worker->mesh.sizes[WEFT_PIPELINE_AXIS] == 1;
    for (int axis = 0; axis < WEFT_PLACED_AXES; axis++)
        early = early && (!worker->groups[axis] || weft_comm_is_on_one_node(worker->groups[axis]));
    return early;
}

/* Updates move last, since no other pass may move a read past one. */
weft_status weft_rewrite(const weft_worker *worker, bool plain_exchanges, weft_graph *graph) {
    WEFT_TRY(weft_skip_ignored_rows(&worker->device, graph));
    WEFT_TRY(weft_fold_views(&worker->device, graph));
    WEFT_TRY(weft_join_norms(&worker->device, graph));
    WEFT_TRY(weft_fuse(&worker->device, graph));
    if (worker->divides_updates && !plain_exchanges)
        WEFT_TRY(weft_divide_updates(graph));
    return updates_early(worker) ? weft_hoist_updates(graph) : NULL;
}
