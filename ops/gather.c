/* Looking rows up by id, singly or by the bag, and adding them back: densely, or as selected rows.
 */
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/rows.h"
#include "ops/rules.h"

static int64_t axis_of(const weft_node *node) {
    return node->op->attributes_size ? ((const weft_axis_attributes *)node->attributes)->axis : 0;
}

/* The shape of the rows that the node's ids select from `table`. */
static weft_status shape_of_rows(const weft_node *node, const weft_shape *table, weft_shape *rows) {
    const weft_shape *ids = weft_input_shape(node, 1);
    int64_t dims[2 * WEFT_MAX_RANK] = {0};
    int rank = 0;
    WEFT_TRY(weft_expect_below(node, axis_of(node), table->rank));
    WEFT_TRY(weft_expect_dtype(node, 1, WEFT_I64));
    if (node->input_count > 2) { /* one row for each span */
        *rows = *table;
        rows->dims[0] = node->inputs[2]->shape.dims[0];
        WEFT_TRY(weft_expect_floats(node, 1));
        WEFT_TRY(weft_expect_rank(node, 1, 1, 1));
        WEFT_TRY(weft_expect_dtype(node, 2, WEFT_I64));
        if (node->input_count > 3)
            WEFT_TRY(weft_expect_dtype(node, 3, node->inputs[0]->dtype));
        WEFT_TRY(weft_expect_shape(node, 3, 4, *ids));
        return weft_expect_shape(node, 2, 3, WEFT_SHAPE(rows->dims[0], 2));
    }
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

static weft_status infer_scatter_rows(weft_node *node) {
    weft_value *table = node->outputs[0];
    int64_t ids = weft_shape_count(weft_input_shape(node, 1));
    WEFT_TRY(infer_scatter(node));
    table->kind = WEFT_ROWS;
    table->capacity = ids < table->shape.dims[0] ? ids : table->shape.dims[0];
    return NULL;
}

/* Only the update, the sum and clipping take selected rows, so only a variable gets them. */
static void bag_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                         weft_value **dx) {
    weft_value *table = node->inputs[0], *spans = node->input_count > 2 ? node->inputs[2] : NULL;
    weft_value *weights = node->input_count > 3 ? node->inputs[3] : NULL;
    dx[0] = weft_apply(b, &weft_op_scatter_rows, NULL, &table->shape,
                       WEFT_VALUES(dy[0], node->inputs[1], spans, weights));
    if (table->role != WEFT_VARIABLE)
        dx[0] = weft_dense(b, dx[0]);
}

/* Gather and scatter are each other's gradient. */
static void gather_gradient(weft_builder *b, const weft_node *node, weft_value *const *dy,
                            weft_value **dx) {
    if (node->op == &weft_op_gather && axis_of(node) == 0 &&
        node->inputs[0]->role == WEFT_VARIABLE) {
        bag_gradient(b, node, dy, dx);
        return;
    }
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
    int axis = (int)axis_of(node), id_rank = node->inputs[1]->shape.rank;
    int table_rank = (gathers ? node->inputs[0] : node->outputs[0])->shape.rank;
    for (int i = 0; i < id_rank; i++)
        list_option(node, placing, gathers ? WEFT_WHOLE : WEFT_TERM, i, axis + i);
    for (int i = 0; i < table_rank; i++)
        if (i != axis)
            list_option(node, placing, i, WEFT_WHOLE, i < axis ? i : i + id_rank - 1);
}

/* Every rank has all the ids, and reads those of its own spans, or its own columns. */
static void place_bag(const weft_node *node, weft_placing *placing) {
    if (node->op == &weft_op_bag)
        weft_place_option(placing, WEFT_AXES(WEFT_WHOLE, WEFT_WHOLE, 0, WEFT_WHOLE), WEFT_AXES(0));
    else if (node->input_count > 2)
        weft_place_option(placing, WEFT_AXES(0, WEFT_WHOLE, 0, WEFT_WHOLE), WEFT_AXES(WEFT_TERM));
    else
        place_gather(node, placing);
    for (int i = 1; node->input_count > 2 && i < node->outputs[0]->shape.rank; i++)
        weft_place_option(placing, WEFT_AXES(i, WEFT_WHOLE, WEFT_WHOLE, WEFT_WHOLE), WEFT_AXES(i));
}

static double bag_cost(const weft_node *node) {
    return (double)weft_shape_count(&node->outputs[0]->shape);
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
    .moves_data = true,
    .looks_up = true,
    .checks = 1U << 1,
    .positional = true,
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
    .checks = 1U << 1,
    .infer = infer_scatter,
    .gradient = gather_gradient,
    .place = place_gather,
    .cost = scatter_cost,
};

const weft_op_def weft_op_bag = {
    .name = "bag",
    .min_inputs = 3,
    .max_inputs = 4,
    .outputs = 1,
    .looks_up = true,
    .checks = 1U << 1 | 1U << 2,
    .positional = true,
    .infer = infer_gather,
    .gradient = bag_gradient,
    .place = place_bag,
    .cost = bag_cost,
};

const weft_op_def weft_op_scatter_rows = {
    .name = "scatter_rows",
    .min_inputs = 2,
    .max_inputs = 4,
    .outputs = 1,
    .infer = infer_scatter_rows,
    .place = place_bag,
    .cost = scatter_cost,
};

weft_value *weft_as_ids(weft_builder *b, weft_value *ids) {
    if (weft_dtype_is_float(ids->dtype) || ids->dtype == WEFT_BOOL)
        return weft_reject(b, "ids must be integers, not %s", weft_dtype_name(ids->dtype));
    return weft_cast(b, ids, WEFT_I64);
}

weft_value *weft_weighted_bag(weft_builder *b, weft_value *table, weft_value *ids,
                              weft_value *spans, weft_value *weights) {
    ids = weft_as_ids(b, ids);
    return weft_apply(b, &weft_op_bag, NULL, NULL, WEFT_VALUES(table, ids, spans, weights));
}

weft_value *weft_bag(weft_builder *b, weft_value *table, weft_value *ids, weft_value *spans,
                     bool average) {
    weft_value *sums = weft_weighted_bag(b, table, ids, spans, NULL);
    if (!average || weft_failed(b))
        return sums;
    weft_value *ends = weft_slice(b, spans, 1, 1, 1, 1);
    weft_value *lengths = weft_sub(b, ends, weft_slice(b, spans, 1, 0, 1, 1));
    lengths = weft_binary(b, WEFT_MAX, lengths, weft_scalar_like(b, lengths, 1));
    weft_shape column = sums->shape;
    for (int i = 1; i < column.rank; i++)
        column.dims[i] = 1;
    return weft_div(b, sums, weft_reshape(b, weft_cast(b, lengths, sums->dtype), column));
}

weft_value *weft_gather(weft_builder *b, weft_value *table, weft_value *ids, int64_t axis) {
    weft_axis_attributes attributes = {weft_axis(b, table, axis)};
    ids = weft_as_ids(b, ids);
    return weft_apply(b, &weft_op_gather, &attributes, NULL, WEFT_VALUES(table, ids));
}
