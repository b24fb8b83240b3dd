/* Choosing what the data axis shards.
 *
 * A sharded update (ZeRO's second stage) keeps the weight whole on every rank, and gives each rank
 * a flat shard of the gradient and of the optimizer state: reduce-scatter, update, all-gather.
 * --shard optimizer asks for that to save memory, and ranks that share a window do it to save time.
 *
 * A split weight is itself cut along an axis, with its gradient and state, and is gathered where it
 * is read. --shard all does that to every matrix. --shard optimizer does it to tables, and to all
 * trained matrices where the search finds that this saves more memory. */
#include "coordinator/partition/partition.h"
#include "graph/edit.h"
#include "graph/passes.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "ops/training/update.h"

/* Shorter vectors are not worth an exchange each. Their gradients are summed in buckets. */
enum {
    SHORTEST_SHARDED_VECTOR = 1 << 15
};

/* By row where that can be, which is what a lookup in a table needs. No share is left empty. */
static weft_status split_variable(weft_arena *arena, int ranks, weft_value *variable) {
    weft_placement *placements = variable->placements;
    for (int axis = 0; variable->shape.rank > 1 && axis < variable->shape.rank &&
                       placements[WEFT_DATA_AXIS].kind != WEFT_SPLIT;
         axis++) {
        weft_placement split;
        WEFT_TRY(weft_split_evenly(arena, axis, variable->shape.dims[axis], ranks, &split));
        if (variable->shape.dims[axis] >= ranks &&
            weft_placements_agree(&split, &placements[WEFT_TENSOR_AXIS]))
            placements[WEFT_DATA_AXIS] = split;
    }
    return NULL;
}

/* Clipping and Muon read a whole summed gradient before its update, which a fused kernel cannot
 * allow. */
static weft_status find_clipping(weft_arena *scratch, const weft_graph *graph, bool *clips) {
    bool *is_gradient;
    WEFT_TRY_NEW(scratch, is_gradient, graph->value_count);
    for (int n = graph->node_count - 1; n >= 0 && graph->nodes[n]->section == WEFT_UPDATE; n--) {
        const weft_node *node = graph->nodes[n];
        if (node->op->updates)
            is_gradient[node->inputs[WEFT_UPDATE_GRADIENT]->id] = true;
        for (int i = 0; !node->op->updates && i < node->input_count; i++)
            *clips = *clips || is_gradient[node->inputs[i]->id];
    }
    return NULL;
}

/* At the end of the step, so that the updates stay neighbours and can share a launch. */
static weft_status add_gather(weft_graph *graph, const weft_node *update) {
    weft_node *node;
    weft_node like = {.op = &weft_op_all_gather_in_place,
                      .attributes = &(weft_exchange_attributes){.mesh_axis = WEFT_DATA_AXIS},
                      .inputs = &update->inputs[WEFT_UPDATE_PARAMETER],
                      .input_count = 1,
                      .section = WEFT_UPDATE,
                      .stage = update->stage,
                      .origin = update->origin};
    return weft_graph_add_node(graph, &like, &node);
}

static bool wants_sharded_update(const weft_plan *plan, weft_shard shard,
                                 const weft_value *weight) {
    return (shard == WEFT_SHARD_OPTIMIZER || plan->updates_through_window) &&
           weight->placements[WEFT_DATA_AXIS].kind == WEFT_REPLICATED &&
           (weight->shape.rank > 1 || weft_shape_count(&weight->shape) >= SHORTEST_SHARDED_VECTOR);
}

static bool is_lazy(const weft_node *update) {
    return ((const weft_update_attributes *)update->attributes)->lazy;
}

/* Places a weight, unless an `earlier` plan has, and then its optimizer state. */
static weft_status place_update(weft_plan *plan, const weft_strategy *strategy,
                                const weft_variable_placement *earlier, const weft_node *update) {
    int ranks = plan->mesh.sizes[WEFT_DATA_AXIS];
    weft_value *weight = update->inputs[WEFT_UPDATE_PARAMETER];
    weft_placement *of_weight = &weight->placements[WEFT_DATA_AXIS];
    bool is_table = update->inputs[WEFT_UPDATE_GRADIENT]->kind == WEFT_ROWS;
    /* A plan for other shapes may only look this weight up. A lazy update then needs selected rows,
     * which only the window's fused kernel can apply to a flat shard. Muon needs a matrix. */
    bool may_be_flat = !is_table && update->op != &weft_op_muon_update &&
                       (plan->updates_through_window || !is_lazy(update));
    if ((!may_be_flat || strategy->splits_weights) && !earlier &&
        strategy->shard > WEFT_SHARD_NONE) {
        WEFT_TRY(split_variable(plan->graph.arena, ranks, weight));
        if (is_table && of_weight->axis != 0)
            *of_weight = (weft_placement){0}; /* selected rows travel whole */
    }
    bool is_sharded = earlier ? earlier->has_sharded_update
                              : may_be_flat && wants_sharded_update(plan, strategy->shard, weight);
    for (int i = WEFT_UPDATE_STATE; i < update->input_count && weft_op_mutates(update->op, i); i++)
        update->inputs[i]->placements[WEFT_DATA_AXIS] =
            is_sharded ? (weft_placement){WEFT_FLAT, .parts = ranks} : *of_weight;
    return is_sharded ? add_gather(&plan->graph, update) : NULL;
}

/* A weight's moving average is placed as its optimizer state is, or would be. */
static weft_status place_averages(weft_arena *scratch, weft_graph *graph, int ranks,
                                  const weft_placement_table *recorded) {
    bool *has_sharded_update;
    WEFT_TRY_NEW(scratch, has_sharded_update, graph->value_count);
    for (int n = graph->node_count - 1; n >= 0; n--) { /* the gathers come last */
        const weft_node *node = graph->nodes[n];
        if (node->op == &weft_op_all_gather_in_place)
            has_sharded_update[node->inputs[0]->id] = true;
        if (node->op != &weft_op_weight_average ||
            weft_recorded_placement(recorded, node->inputs[0]))
            continue;
        const weft_value *weight = node->inputs[1];
        node->inputs[0]->placements[WEFT_DATA_AXIS] =
            has_sharded_update[weight->id] ? (weft_placement){WEFT_FLAT, .parts = ranks}
                                           : weight->placements[WEFT_DATA_AXIS];
    }
    return NULL;
}

weft_status weft_choose_shards(weft_plan *plan, const weft_strategy *strategy,
                               const weft_placement_table *recorded) {
    weft_graph *graph = &plan->graph;
    int ranks = plan->mesh.sizes[WEFT_DATA_AXIS];
    if (ranks == 1)
        return NULL;
    weft_arena scratch = {0};
    bool clips = false;
    weft_status status = find_clipping(&scratch, graph, &clips);
    weft_arena_release(&scratch);
    WEFT_TRY(status);
    plan->updates_through_window = strategy->has_window && !clips;
    for (int i = 0; i < graph->value_count && strategy->shard == WEFT_SHARD_ALL; i++) {
        weft_value *value = graph->values[i];
        if (value->role == WEFT_VARIABLE && !weft_recorded_placement(recorded, value))
            WEFT_TRY(split_variable(graph->arena, ranks, value));
    }
    for (int n = 0, count = graph->node_count; n < count; n++) {
        const weft_node *node = graph->nodes[n];
        if (node->op->updates)
            WEFT_TRY(place_update(
                plan, strategy,
                weft_recorded_placement(recorded, node->inputs[WEFT_UPDATE_PARAMETER]), node));
    }
    status = place_averages(&scratch, graph, ranks, recorded);
    weft_arena_release(&scratch);
    return status;
}

weft_status weft_join_scatters_to_updates(weft_graph *graph) {
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        const weft_value *gradient = node->op->updates ? node->inputs[WEFT_UPDATE_GRADIENT] : NULL;
        if (gradient && gradient->placements[WEFT_DATA_AXIS].kind == WEFT_FLAT) {
            gradient->producer->stage = node->stage;
            gradient->producer->section = WEFT_UPDATE;
        }
    }
    return weft_graph_prune(graph);
}

static weft_status densify(weft_arena *scratch, weft_graph *graph, weft_node *update) {
    weft_builder b;
    weft_edit edit;
    WEFT_TRY(weft_edit_start_at(scratch, graph, update->id, &edit));
    weft_builder_start(&b, graph, NULL);
    b.section = WEFT_UPDATE;
    b.origin = update->origin;
    weft_value *dense = weft_dense(&b, update->inputs[WEFT_UPDATE_GRADIENT]);
    WEFT_TRY(weft_builder_finish(&b));
    weft_edit_insert_before(&edit, update);
    weft_edit_set_input(&edit, update, WEFT_UPDATE_GRADIENT, dense);
    return weft_edit_finish(&edit);
}

/* A branch on the batch's shape may leave a weight with only its lookups. A dense gradient
 * gives the same result unless the update is lazy. */
weft_status weft_densify_sharded_gradients(weft_graph *graph,
                                           const weft_placement_table *recorded) {
    weft_arena scratch = {0};
    weft_status status = NULL;
    for (int n = graph->node_count - 1; n >= 0 && !status; n--) {
        weft_node *node = graph->nodes[n];
        if (!node->op->updates || node->inputs[WEFT_UPDATE_GRADIENT]->kind != WEFT_ROWS)
            continue;
        const weft_variable_placement *earlier =
            weft_recorded_placement(recorded, node->inputs[WEFT_UPDATE_PARAMETER]);
        if (earlier && earlier->has_sharded_update && !is_lazy(node))
            status = densify(&scratch, graph, node);
    }
    weft_arena_release(&scratch);
    return status;
}
