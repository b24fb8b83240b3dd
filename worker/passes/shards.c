/* Giving a plan's sharded updates the nodes that this rank runs.
 *
 * The plan has a reduce_scatter of the gradient, an update of the weight's flat shard, and an
 * all_gather_in_place. Through a window the three become one node. Otherwise they stay apart, as
 * ordinary nodes that any device and transport can run, on a view of the weight's shard. */
#include "graph/edit.h"
#include "ops/fused/sharded_update.h"
#include "worker/passes/passes.h"

typedef struct lowering {
    weft_edit edit;
    int ranks, rank; /* on the data axis */
} lowering;

static bool is_flat(const weft_value *x) {
    return x->placements[WEFT_DATA_AXIS].kind == WEFT_FLAT;
}

static weft_node *update_of(const lowering *l, const weft_value *weight) {
    const weft_use *use = weft_edit_uses(&l->edit, weight);
    while (use && !(use->node && use->node->op->updates && use->index == WEFT_UPDATE_PARAMETER))
        use = use->next;
    return use ? use->node : NULL;
}

static weft_status fuse(lowering *l, weft_node *update, const weft_node *gather) {
    const weft_value *gradient = update->inputs[WEFT_UPDATE_GRADIENT];
    const weft_node *scatter = is_flat(gradient) ? gradient->producer : NULL;
    if (scatter && scatter->op != &weft_op_reduce_scatter && scatter->op != &weft_op_take_share)
        return weft_fail("the gradient of \"%s\" is scattered in another stage than its update",
                         gather->inputs[0]->name);
    weft_node fused = *update;
    fused.op = &weft_op_sharded_update;
    fused.attributes = &(weft_sharded_update_attributes){
        .exchange.mesh_axis = WEFT_DATA_AXIS,
        .update = *(const weft_update_attributes *)update->attributes,
        .is_summed = !scatter || scatter->op == &weft_op_take_share};
    weft_edit_rewrite(&l->edit, update, &fused);
    weft_edit_drop(&l->edit, gather);
    if (!scatter)
        return NULL;
    weft_edit_set_input(&l->edit, update, WEFT_UPDATE_GRADIENT, scatter->inputs[0]);
    if (weft_edit_reads(&l->edit, gradient) == 0)
        weft_edit_drop(&l->edit, scatter);
    return NULL;
}

/* The view goes first in the graph, since a variable gets the layout that its first reader wants.
 */
static weft_status keep_apart(lowering *l, weft_node *update, weft_node *gather) {
    weft_graph *graph = l->edit.graph;
    weft_value *weight = gather->inputs[0], *shard, *whole;
    weft_node *view, like = *gather;
    WEFT_TRY(weft_graph_add_value(graph, update->inputs[WEFT_UPDATE_GRADIENT], &shard));
    WEFT_TRY(weft_graph_add_value(
        graph, &(weft_value){.dtype = weight->dtype, .shape = weight->shape}, &whole));
    shard->dtype = weight->dtype;
    shard->name = weight->name;
    like.op = &weft_op_weight_shard;
    like.section = WEFT_PRELUDE;
    like.outputs = &shard;
    like.output_count = 1;
    WEFT_TRY(weft_graph_add_node(graph, &like, &view));
    weft_edit_insert_after(&l->edit, NULL);
    weft_edit_set_input(&l->edit, update, WEFT_UPDATE_PARAMETER, shard);
    like = *gather;
    like.op = &weft_op_all_gather;
    like.inputs = &shard;
    like.outputs = &whole;
    like.output_count = 1;
    weft_edit_rewrite(&l->edit, gather, &like);
    return NULL;
}

/* Tells a node that cuts `whole` into flat shards, or joins it from them, where the shards lie. */
static weft_status set_bounds(const lowering *l, weft_node *node, const weft_value *whole) {
    int64_t *bounds, count = weft_shape_count(&whole->shape);
    WEFT_TRY_NEW(l->edit.graph->arena, bounds, l->ranks + 1);
    for (int r = 0; r <= l->ranks; r++)
        bounds[r] = weft_flat_start(count, l->ranks, r);
    if (node->op == &weft_op_take_share) {
        weft_share *share = &((weft_take_share_attributes *)node->attributes)->share;
        *share = weft_whole_share(count);
        share->offset = bounds[l->rank];
        share->length = bounds[l->rank + 1] - bounds[l->rank];
    } else {
        *(weft_exchange_attributes *)node->attributes =
            (weft_exchange_attributes){WEFT_DATA_AXIS, .runs = 1, .unit = 1, .bounds = bounds};
    }
    return NULL;
}

static weft_status lower(lowering *l, weft_arena *scratch, weft_graph *graph, bool through_window) {
    WEFT_TRY(weft_edit_start(scratch, graph, &l->edit));
    for (int n = 0, count = graph->node_count; n < count; n++) {
        weft_node *node = graph->nodes[n];
        if (node->op == &weft_op_all_gather_in_place) {
            weft_node *update = update_of(l, node->inputs[0]);
            const weft_value *gradient = update ? update->inputs[WEFT_UPDATE_GRADIENT] : NULL;
            if (!gradient ||
                !(is_flat(gradient) || (through_window && gradient->kind == WEFT_ROWS)))
                return weft_fail("\"%s\" is gathered without a sharded update",
                                 node->inputs[0]->name);
            WEFT_TRY(through_window ? fuse(l, update, node) : keep_apart(l, update, node));
        }
        if (node->op == &weft_op_weight_average && is_flat(node->inputs[0])) {
            weft_running_average_attributes *average = (void *)node->attributes;
            average->shard = l->rank;
            average->shards = l->ranks;
        }
        bool cuts = node->op == &weft_op_reduce_scatter || node->op == &weft_op_take_share;
        if (cuts && is_flat(node->outputs[0]))
            WEFT_TRY(set_bounds(l, node, node->inputs[0]));
        if (node->op == &weft_op_all_gather && is_flat(node->inputs[0]))
            WEFT_TRY(set_bounds(l, node, node->outputs[0]));
    }
    return weft_edit_finish(&l->edit);
}

weft_status weft_lower_sharded_updates(const weft_worker *worker, const weft_plan *plan,
                                       weft_graph *graph) {
    weft_arena scratch = {0};
    lowering l = {.ranks = worker->mesh.sizes[WEFT_DATA_AXIS],
                  .rank = worker->position.on[WEFT_DATA_AXIS]};
    weft_status status =
        lower(&l, &scratch, graph, plan->updates_through_window && !worker->device.driver);
    weft_arena_release(&scratch);
    return status;
}
