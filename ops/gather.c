/* Looking rows up by id, and adding them back. */
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/rules.h"

static int axis_of(const weft_node *node) {
    return (int)((const weft_axis_attributes *)node->attributes)->axis;
}

/* The shape of the rows that the node's ids select from `table`. */
static weft_status shape_of_rows(const weft_node *node, const weft_shape *table, weft_shape *rows) {
    const weft_shape *ids = weft_input_shape(node, 1);
    int64_t dims[2 * WEFT_MAX_RANK] = {0};
    int rank = 0;
    WEFT_TRY(weft_expect_below(node, ((const weft_axis_attributes *)node->attributes)->axis,
                               table->rank));
    WEFT_TRY(weft_expect_dtype(node, 1, WEFT_I64));
    for (int i = 0; i < table->rank; i++) {
        if (i != axis_of(node))
            dims[rank++] = table->dims[i];
        for (int j = 0; i == axis_of(node) && j < ids->rank; j++)
            dims[rank++] = ids->dims[j];
    }
    return weft_shape_from(dims, rank, rows);
}

static weft_status infer_gather(weft_node *node) {
    weft_shape rows;
    WEFT_TRY(shape_of_rows(node, weft_input_shape(node, 0), &rows));
    return weft_set_output(node, 0, &rows);
}

static weft_status infer_scatter(weft_node *node) {
    weft_shape rows;
    WEFT_TRY(shape_of_rows(node, &node->outputs[0]->shape, &rows));
    WEFT_TRY(weft_expect_floats(node, 1));
    WEFT_TRY(weft_expect_shape(node, 0, 1, rows));
    return weft_set_output(node, 0, &node->outputs[0]->shape);
}

/* Gather and scatter are each other's gradient. */
static void gather_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                            weft_value **dx) {
    const weft_op_def *adjoint = node->op == &weft_op_gather ? &weft_op_scatter : &weft_op_gather;
    dx[0] = weft_apply(b, adjoint, node->attributes, weft_input_shape(node, 0),
                       WEFT_VALUES(dy[0], node->inputs[1]));
}

static void list_option(const weft_node *node, weft_placing *placing, int table, int ids,
                        int rows) {
    bool gathers = node->op == &weft_op_gather;
    weft_place_option(placing, WEFT_AXES(gathers ? table : rows, ids),
                      WEFT_AXES(gathers ? rows : table));
}

static void place_gather(const weft_node *node, weft_placing *placing) {
    bool gathers = node->op == &weft_op_gather;
    int axis = axis_of(node), id_rank = node->inputs[1]->shape.rank;
    int table_rank = (gathers ? node->inputs[0] : node->outputs[0])->shape.rank;
    for (int i = 0; i < id_rank; i++)
        list_option(node, placing, gathers ? WEFT_WHOLE : WEFT_TERM, i, axis + i);
    for (int i = 0; i < table_rank; i++)
        if (i != axis)
            list_option(node, placing, i, WEFT_WHOLE, i < axis ? i : i + id_rank - 1);
}

static double scatter_cost(const weft_node *node) {
    return (double)weft_shape_count(weft_input_shape(node, 0));
}

const weft_op_def weft_op_gather = {
    .name = "gather",
    .attributes_size = sizeof(weft_axis_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_gather,
    .gradient = gather_gradient,
    .place = place_gather,
    .cost = weft_costs_nothing,
};

const weft_op_def weft_op_scatter = {
    .name = "scatter",
    .attributes_size = sizeof(weft_axis_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_scatter,
    .gradient = gather_gradient,
    .place = place_gather,
    .cost = scatter_cost,
};

weft_value *weft_gather(weft_builder *b, weft_value *table, weft_value *ids, int64_t axis) {
    weft_axis_attributes attributes = {weft_axis(b, table, axis)};
    if (weft_dtype_is_float(ids->dtype) || ids->dtype == WEFT_BOOL)
        return weft_reject(b, "ids must be integers, not %s", weft_dtype_name(ids->dtype));
    ids = weft_cast(b, ids, WEFT_I64);
    return weft_apply(b, &weft_op_gather, &attributes, NULL, WEFT_VALUES(table, ids));
}
