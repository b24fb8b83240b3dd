/* The order of the passes, and what they ask of the device. */
#include "worker/passes/passes.h"

#include "ops/fused/chain.h"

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

weft_status weft_rewrite(const weft_worker *worker, const weft_plan *plan, weft_graph *graph) {
    WEFT_TRY(weft_lower_sharded_updates(worker, plan, graph));
    WEFT_TRY(weft_skip_ignored_rows(&worker->device, graph));
    WEFT_TRY(weft_fuse_losses(&worker->device, graph));
    WEFT_TRY(weft_add_epilogues(&worker->device, graph));
    WEFT_TRY(weft_align_products(&worker->device, graph));
    WEFT_TRY(weft_fold_views(&worker->device, &worker->mesh, graph));
    WEFT_TRY(weft_deepen_stems(&worker->device, graph));
    WEFT_TRY(weft_join_norms(&worker->device, graph));
    WEFT_TRY(weft_join_terms(&worker->device, graph));
    WEFT_TRY(weft_join_tables(&worker->device, graph));
    WEFT_TRY(weft_join_residuals(&worker->device, graph));
    WEFT_TRY(weft_recompute_activations(&worker->device, graph));
    WEFT_TRY(weft_hoist_elementwise(&worker->device, graph));
    return weft_fuse(&worker->device, graph);
}
