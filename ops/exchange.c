/* Conversions between placements. Globally, each is the identity. */
#include "ops/exchange.h"

#include "graph/unroll.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/rules.h"

static weft_status infer_identity(weft_node *node) {
    WEFT_TRY(weft_expect_one_dtype(node, 0, node->input_count));
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]->kind != node->inputs[0]->kind)
            return weft_refuse("an exchange takes values of one kind");
        WEFT_TRY(weft_set_output(node, i, weft_input_shape(node, i)));
        node->outputs[i]->kind = node->inputs[i]->kind;
        node->outputs[i]->capacity = node->inputs[i]->capacity;
    }
    return NULL;
}

static weft_mesh_axis mesh_axis_of(const weft_node *node) {
    return (weft_mesh_axis)((const weft_exchange_attributes *)node->attributes)->mesh_axis;
}

static weft_status infer_exchange(weft_node *node) {
    WEFT_TRY(weft_expect_below(node, mesh_axis_of(node), WEFT_PLACED_AXES));
    return infer_identity(node);
}

const weft_op_def weft_op_all_reduce = {
    .name = "all_reduce",
    .attributes_size = sizeof(weft_exchange_attributes),
    .min_inputs = 1,
    .max_inputs = WEFT_VARIADIC,
    .outputs = WEFT_VARIADIC,
    .takes_rows = true,
    .exchanges = true,
    .in_place = true,
    .infer = infer_exchange,
    .cost = weft_costs_nothing,
};

static const weft_value *split_operand(const weft_node *node) {
    bool cuts = node->op == &weft_op_reduce_scatter || node->op == &weft_op_take_share;
    return cuts ? node->outputs[0] : node->inputs[0];
}

static void localize_exchange(const weft_node *node, const weft_position *position,
                              void *attributes) {
    weft_exchange_attributes *a = attributes;
    weft_mesh_axis axis = mesh_axis_of(node);
    const weft_value *x = split_operand(node);
    if (x->placements[axis].kind == WEFT_FLAT)
        return; /* the bounds follow from the rank's own shape: see worker/passes/shards.c */
    weft_split_factors(&x->shape, x->placements, axis, position, &a->runs, &a->unit);
    a->bounds = x->placements[axis].bounds;
    a->silent = node->inputs[0]->placements[axis].kind == WEFT_REPLICATED &&
                position->on[axis] % x->placements[axis].parts != 0;
    if (node->op == &weft_op_fetch_rows)
        a->runs = weft_shape_count(weft_input_shape(node, 1));
    if (x->kind == WEFT_ROWS)
        a->runs = x->capacity;
}

const weft_op_def weft_op_all_gather = {
    .name = "all_gather",
    .attributes_size = sizeof(weft_exchange_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .exchanges = true,
    .infer = infer_exchange,
    .cost = weft_costs_nothing,
    .localize = localize_exchange,
};

static weft_status infer_in_place(weft_node *node) {
    return weft_expect_below(node, mesh_axis_of(node), WEFT_DATA_AXIS + 1);
}

const weft_op_def weft_op_all_gather_in_place = {
    .name = "all_gather_in_place",
    .attributes_size = sizeof(weft_exchange_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .mutates = 1U,
    .exchanges = true,
    .infer = infer_in_place,
    .cost = weft_costs_nothing,
};

const weft_op_def weft_op_reduce_scatter = {
    .name = "reduce_scatter",
    .attributes_size = sizeof(weft_exchange_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .takes_rows = true,
    .exchanges = true,
    .infer = infer_exchange,
    .cost = weft_costs_nothing,
    .localize = localize_exchange,
};

static weft_status infer_fetch_rows(weft_node *node) {
    weft_node gather = *node;
    gather.op = &weft_op_gather;
    gather.attributes = &(weft_axis_attributes){0};
    WEFT_TRY(weft_expect_below(node, mesh_axis_of(node), WEFT_PLACED_AXES));
    return weft_op_gather.infer(&gather);
}

const weft_op_def weft_op_fetch_rows = {
    .name = "fetch_rows",
    .attributes_size = sizeof(weft_exchange_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .exchanges = true,
    .infer = infer_fetch_rows,
    .cost = weft_costs_nothing,
    .localize = localize_exchange,
};

const weft_op_def weft_op_accumulate = {
    .name = "accumulate",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .takes_rows = true,
    .accumulates_with = &weft_op_sum,
    .infer = infer_identity,
};

static weft_status infer_take_share(weft_node *node) {
    const weft_take_share_attributes *a = node->attributes;
    WEFT_TRY(weft_expect_below(node, a->mesh_axis, WEFT_PLACED_AXES));
    return infer_identity(node);
}

static void localize_take_share(const weft_node *node, const weft_position *position,
                                void *attributes) {
    weft_take_share_attributes *a = attributes;
    const weft_value *y = node->outputs[0];
    const weft_placement *split = &y->placements[a->mesh_axis];
    int coordinate = position->on[a->mesh_axis];
    int64_t runs, unit;
    if (split->kind == WEFT_FLAT)
        return; /* as for an exchange */
    weft_split_factors(&y->shape, y->placements, (weft_mesh_axis)a->mesh_axis, position, &runs,
                       &unit);
    a->share = (weft_share){.groups = 1,
                            .runs = runs,
                            .stride = split->bounds[split->parts] * unit,
                            .length = weft_split_held(split, coordinate) * unit,
                            .offset = weft_split_start(split, coordinate) * unit};
}

const weft_op_def weft_op_take_share = {
    .name = "take_share",
    .attributes_size = sizeof(weft_take_share_attributes),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .moves_data = true,
    .infer = infer_take_share,
    .cost = weft_costs_nothing,
    .localize = localize_take_share,
};

int weft_conversion_axis(const weft_node *node) {
    if (node->op == &weft_op_transfer)
        return WEFT_PIPELINE_AXIS;
    if (node->op == &weft_op_take_share)
        return (int)((const weft_take_share_attributes *)node->attributes)->mesh_axis;
    return node->op->exchanges ? (int)mesh_axis_of(node) : -1;
}

weft_status weft_check_conversion(const weft_node *node, const weft_mesh *mesh) {
    int axis = weft_conversion_axis(node);
    if (axis < 0 || node->op == &weft_op_all_reduce || node->op->mutates)
        return NULL;
    const weft_placement *split = &split_operand(node)->placements[axis];
    if (split->kind == WEFT_FLAT && node->op != &weft_op_fetch_rows)
        return NULL;
    if (split->kind != WEFT_SPLIT || (node->op->exchanges && split->parts != mesh->sizes[axis]))
        return weft_refuse("%s is not split over the ranks of its group", node->op->name);
    return NULL;
}
