/* Lookups in a table that is sharded by row, which fetch their rows instead of gathering it. */
#include "coordinator/partition/placer.h"
#include "ops/exchange.h"
#include "ops/movement.h"
#include "ops/rows.h"

static weft_status fetch(weft_placer *p, const weft_node *global, const weft_placement *of_ids,
                         weft_value *rows, weft_node **node) {
    weft_value *inputs[2] = {p->versions[global->inputs[0]->id].first};
    WEFT_TRY(weft_redistribute(p, global->inputs[1], of_ids, 0, &inputs[1]));
    weft_node like = *global;
    like.op = &weft_op_fetch_rows;
    like.attributes = &(weft_exchange_attributes){.mesh_axis = p->axis};
    like.inputs = inputs;
    like.outputs = &rows;
    like.input_count = 2;
    return weft_add_to_placed(p, &like, node);
}

/* Fetches the rows of all ids, and then sums the bags from the fetched rows, by position. */
static weft_status place_bag(weft_placer *p, const weft_node *global,
                             const weft_placement *placements, weft_node **node) {
    const weft_value *table = global->inputs[0], *ids = global->inputs[1];
    weft_value rows = {.dtype = table->dtype, .shape = table->shape};
    weft_value positions = {.dtype = WEFT_I64, .shape = ids->shape, .role = WEFT_CONSTANT};
    weft_value *inputs[4], *sums;
    int64_t *numbers;
    rows.shape.dims[0] = ids->shape.dims[0];
    rows.placements[!p->axis] = table->placements[!p->axis];
    WEFT_TRY_NEW(p->placed->arena, numbers, ids->shape.dims[0]);
    for (int64_t i = 0; i < ids->shape.dims[0]; i++)
        numbers[i] = i;
    positions.data = numbers;
    WEFT_TRY(weft_graph_add_value(p->placed, &rows, &inputs[0]));
    WEFT_TRY(weft_graph_add_value(p->placed, &positions, &inputs[1]));
    WEFT_TRY(fetch(p, global, &placements[1], inputs[0], node));
    for (int i = 2; i < global->input_count; i++)
        WEFT_TRY(weft_redistribute(p, global->inputs[i], &placements[i], 0, &inputs[i]));
    WEFT_TRY(weft_add_version(p, global->outputs[0], &placements[global->input_count], &sums));
    weft_node like = *global;
    like.inputs = inputs;
    like.outputs = &sums;
    return weft_add_to_placed(p, &like, node);
}

weft_status weft_place_lookup(weft_placer *p, const weft_node *global,
                              const weft_placement *placements, weft_node **node) {
    bool gathers = global->op == &weft_op_gather &&
                   ((const weft_axis_attributes *)global->attributes)->axis == 0;
    *node = NULL;
    if ((!gathers && global->op != &weft_op_bag) || !weft_is_sharded(p, global->inputs[0]) ||
        weft_placement_of(p, global->inputs[0])->axis != 0 || placements[0].kind != WEFT_REPLICATED)
        return NULL;
    if (!gathers)
        return place_bag(p, global, placements, node);
    weft_value *rows;
    WEFT_TRY(weft_add_version(p, global->outputs[0], &placements[2], &rows));
    return fetch(p, global, &placements[1], rows, node);
}
