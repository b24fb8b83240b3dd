/* The coordinator's passes, in order. */
#include "coordinator/partition/partition.h"

#include "graph/passes.h"
#include "ops/exchange.h"

/* Splits the batch first into micro-batches and then over the ranks, so that a micro-batch has
 * the same samples on any number of ranks. */
static weft_status split_batch(weft_graph *graph, int64_t samples, const int64_t *rows,
                               weft_plan *plan) {
    int ranks = plan->mesh.sizes[WEFT_DATA_AXIS], count = plan->micro_batches;
    weft_placement split, within;
    int64_t *bounds;
    WEFT_TRY(weft_split_evenly(graph->arena, 0, samples, count, &split));
    WEFT_TRY_NEW(graph->arena, bounds, (int64_t)count * ranks + 1);
    plan->first_samples = split.bounds;
    for (int m = 0; m < count; m++) {
        WEFT_TRY(weft_split_evenly(graph->arena, 0, weft_split_held(&split, m), ranks, &within));
        for (int r = 1; r <= ranks; r++)
            bounds[m * ranks + r] =
                rows && count == 1 ? rows[r] : split.bounds[m] + within.bounds[r];
    }
    split.bounds = bounds;
    split.parts = count * ranks;
    for (int i = 0; i < graph->value_count && samples > 0 && split.parts > 1; i++) {
        weft_value *value = graph->values[i];
        bool batched = value->role == WEFT_INPUT && !value->unbatched && value->shape.rank > 0;
        if (batched)
            value->placements[WEFT_DATA_AXIS] = split;
        value->varies = count > 1 && (batched || value->counts_samples);
    }
    return NULL;
}

static void apply_recorded(weft_graph *graph, weft_mesh_axis axis,
                           const weft_placement_table *recorded) {
    for (int i = 0; i < graph->value_count; i++) {
        weft_value *value = graph->values[i];
        const weft_variable_placement *entry =
            value->role == WEFT_VARIABLE ? weft_recorded_placement(recorded, value) : NULL;
        if (entry)
            value->placements[axis] = entry->placements[axis];
    }
}

static weft_status record_placement(weft_placement_table *recorded, const weft_value *variable,
                                    const weft_node *last_reader) {
    weft_variable_placement *entry;
    WEFT_TRY_NEW(recorded->arena, entry, 1);
    entry->stage = last_reader->stage;
    entry->has_sharded_update = last_reader->op == &weft_op_all_gather_in_place;
    for (int axis = 0; axis < WEFT_PLACED_AXES; axis++) {
        weft_placement *kept = &entry->placements[axis];
        *kept = variable->placements[axis];
        if (kept->kind == WEFT_SPLIT)
            WEFT_TRY_POINTER(kept->bounds =
                                 weft_arena_copy(recorded->arena, kept->bounds, kept->parts + 1,
                                                 sizeof kept->bounds[0]));
    }
    return weft_table_name(recorded->arena, &recorded->by_name, variable->name, entry);
}

static weft_status record_placements(const weft_graph *graph, weft_placement_table *recorded) {
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const weft_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]->role == WEFT_VARIABLE &&
                !weft_recorded_placement(recorded, node->inputs[i]))
                WEFT_TRY(record_placement(recorded, node->inputs[i], node));
    }
    return NULL;
}

static weft_status place_axis(weft_graph *graph, const weft_strategy *strategy,
                              weft_mesh_axis axis) {
    weft_graph placed = {.arena = graph->arena};
    WEFT_TRY(weft_place_graph(graph, strategy, axis, &placed));
    *graph = placed;
    return NULL;
}

weft_status weft_partition_as(weft_arena *arena, const weft_graph *step, int64_t samples,
                              const weft_strategy *strategy, weft_placement_table *recorded,
                              weft_plan *plan) {
    weft_strategy fitted = *strategy;
    const int *sizes = fitted.mesh.sizes;
    if (fitted.micro_batches > samples)
        fitted.micro_batches = samples ? (int)samples : 1;
    *plan = (weft_plan){.graph.arena = arena,
                        .mesh = fitted.mesh,
                        .micro_batches = fitted.micro_batches,
                        .output_stage = WEFT_ANY_STAGE};
    weft_graph *graph = &plan->graph;
    WEFT_TRY(weft_graph_copy(step, graph));
    WEFT_TRY(weft_densify_sharded_gradients(graph, recorded));
    if (sizes[WEFT_PIPELINE_AXIS] > 1)
        WEFT_TRY(weft_cut_stages(graph, &fitted, recorded));
    if (sizes[WEFT_TENSOR_AXIS] > 1) {
        apply_recorded(graph, WEFT_TENSOR_AXIS, recorded);
        WEFT_TRY(weft_split_weights(graph, sizes[WEFT_TENSOR_AXIS], recorded));
        WEFT_TRY(place_axis(graph, &fitted, WEFT_TENSOR_AXIS));
    }
    WEFT_TRY(split_batch(graph, samples, recorded->rows, plan));
    if (sizes[WEFT_DATA_AXIS] * fitted.micro_batches > 1) {
        apply_recorded(graph, WEFT_DATA_AXIS, recorded);
        WEFT_TRY(weft_choose_shards(plan, &fitted, recorded));
        WEFT_TRY(place_axis(graph, &fitted, WEFT_DATA_AXIS));
    }
    if (plan->updates_through_window)
        WEFT_TRY(weft_join_scatters_to_updates(graph));
    if (fitted.micro_batches > 1)
        WEFT_TRY(weft_order_micro_batches(plan));
    for (weft_mesh_axis axis = 0; axis < WEFT_PLACED_AXES; axis++)
        WEFT_TRY(weft_fill_buckets(graph, axis, WEFT_BUCKET_BYTES));
    if (fitted.hoists_updates && sizes[WEFT_PIPELINE_AXIS] == 1)
        WEFT_TRY(weft_hoist_updates(graph));
    if (fitted.prefetches)
        WEFT_TRY(weft_overlap_shard_exchanges(plan));
    WEFT_TRY(weft_make_schedule(plan, fitted.prefetches));
    return record_placements(graph, recorded);
}

weft_status weft_leave_rows_in_place(weft_plan *plan, const bool *has_rows, const int64_t *rows) {
    weft_placement by_row = {WEFT_SPLIT, 0, plan->mesh.sizes[WEFT_DATA_AXIS], 1, 1, rows};
    for (int i = 0; i < plan->graph.output_count; i++) {
        weft_value **output = &plan->graph.outputs[i].value;
        const weft_node *gather = (*output)->producer;
        if (has_rows[i] && gather && gather->op == &weft_op_all_gather &&
            weft_placement_equal(&gather->inputs[0]->placements[WEFT_DATA_AXIS], &by_row))
            *output = gather->inputs[0];
    }
    return weft_graph_sweep(&plan->graph);
}

weft_status weft_partition(const weft_graph *step, int64_t samples, int ranks, weft_plan *plan) {
    weft_strategy strategy = {{{ranks, 1, 1}}, 1, .shard = WEFT_SHARD_NONE};
    WEFT_TRY(weft_partition_as(step->arena, step, samples, &strategy,
                               &(weft_placement_table){.arena = step->arena}, plan));
    return weft_graph_verify(&plan->graph);
}
