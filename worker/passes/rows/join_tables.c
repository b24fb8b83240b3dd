/* Joining a recommender's many tables, so that a GPU serves them in a few launches. Lookups whose
 * rows go to one concat write them there, and neighbouring gradients of lookups are sorted and
 * summed together. Both read their columns of the ids, and of the concat's gradient, in place.
 *
 * Ranks may join differently, but must wait for exchanges in one order, so no read of an exchange's
 * result is moved. */
#include "graph/edit.h"
#include "ops/fused/tables.h"
#include "ops/ops.h"
#include "worker/passes/passes.h"

/* The parts of one joined node. */
typedef struct joint {
    weft_edit *edit;
    weft_node node;
    weft_table_part *parts;
    int part_count;
} joint;

static bool reads_exchange(const weft_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->producer && node->inputs[i]->producer->op->exchanges)
            return true;
    return false;
}

static int64_t count_of(const weft_value *x) {
    return weft_shape_count(&x->shape);
}

static int axis_of(const weft_node *node) {
    return (int)((const weft_axis_attributes *)node->attributes)->axis;
}

/* The first index that a node takes along an axis, if it takes neighbours. Otherwise -1. */
static int64_t start_of_cut(const weft_node *node, int *axis) {
    if (node->op == &weft_op_slice) {
        const weft_slice_attributes *slice = node->attributes;
        *axis = (int)slice->axis;
        return slice->step == 1 ? slice->start : -1;
    }
    if (node->op != &weft_op_gather || node->inputs[1]->role != WEFT_CONSTANT ||
        count_of(node->inputs[1]) != 1)
        return -1;
    *axis = axis_of(node);
    int64_t index = *(const int64_t *)node->inputs[1]->data;
    int64_t size = node->inputs[0]->shape.dims[*axis];
    return index >= size ? -1 : index < 0 ? index + size : index;
}

/* Sees *x as rows of `width`. If they are columns of another value, *x becomes that one. */
static weft_columns find_columns(weft_value **x, int64_t width) {
    const weft_node *node = (*x)->producer;
    int axis = 0;
    while (node && node->op->is_view && !reads_exchange(node))
        node = node->inputs[0]->producer;
    int64_t start = node && !reads_exchange(node) ? start_of_cut(node, &axis) : -1;
    if (start < 0)
        return (weft_columns){0, width};
    weft_shape whole = weft_shape_flat_3d(&node->inputs[0]->shape, axis, axis + 1);
    if (whole.dims[0] * width != count_of(*x))
        return (weft_columns){0, width};
    *x = node->inputs[0];
    return (weft_columns){start * whole.dims[2], whole.dims[1] * whole.dims[2]};
}

/* Adds a part whose first input is x. Any others are those of `source`, which may be NULL. */
static weft_status add_part(joint *j, const weft_node *source, weft_value *x, int64_t width) {
    weft_table_part part = {source ? source->input_count : 1, width, .terms.stride = width};
    weft_value *ids = source ? source->inputs[1] : NULL;
    if (source) {
        part.length = count_of(ids);
        part.ids = find_columns(&ids, 1);
        part.origin = source->origin;
    }
    if (source && source->op == &weft_op_scatter_rows)
        part.terms = find_columns(&x, width);
    WEFT_TRY_APPEND(j->edit->scratch, j->node.inputs, j->node.input_count, x);
    for (int i = 1; source && i < source->input_count; i++)
        WEFT_TRY_APPEND(j->edit->scratch, j->node.inputs, j->node.input_count,
                        i == 1 ? ids : source->inputs[i]);
    WEFT_TRY_APPEND(j->edit->graph->arena, j->parts, j->part_count, part);
    return NULL;
}

/* Drops the nodes that only led to x, if nothing reads x any more. */
static void drop_unread(weft_edit *edit, const weft_value *x) {
    const weft_node *node = x->producer;
    if (!node || weft_edit_reads(edit, x) > 0 ||
        !(node->op->moves_data || node->op->looks_up || node->op == &weft_op_cast))
        return;
    weft_edit_drop(edit, node);
    for (int i = 0; i < node->input_count; i++)
        drop_unread(edit, node->inputs[i]);
}

/* Puts the joined node in the place of `node`. */
static void replace(joint *j, weft_node *node, const weft_op_def *op) {
    weft_node old = *node, joined = *node;
    joined.op = op;
    joined.attributes = &(weft_tables_attributes){j->part_count, j->parts};
    joined.inputs = j->node.inputs;
    joined.input_count = j->node.input_count;
    joined.outputs = j->node.outputs;
    joined.output_count = j->node.output_count;
    weft_edit_rewrite(j->edit, node, &joined);
    for (int i = 0; i < old.input_count; i++)
        drop_unread(j->edit, old.inputs[i]);
}

/* ---- Lookups ---- */

static bool only_rounds(const weft_node *node) {
    return node->op == &weft_op_cast && node->inputs[0]->dtype == WEFT_F32 &&
           node->outputs[0]->dtype == WEFT_BF16;
}

/* The gather or the bag whose rows, of this width, go to x and nowhere else. May be NULL. */
static const weft_node *lookup_behind(const weft_edit *edit, const weft_value *x, int64_t width) {
    const weft_node *node = x->producer;
    if (!node || node->section != WEFT_FORWARD || weft_edit_reads(edit, x) > 1 ||
        reads_exchange(node))
        return NULL;
    if (node->op->is_view || only_rounds(node))
        return lookup_behind(edit, node->inputs[0], width);
    if (node->op != &weft_op_bag && (node->op != &weft_op_gather || axis_of(node) != 0))
        return NULL;
    const weft_shape *table = &node->inputs[0]->shape;
    return weft_shape_span(table, 1, table->rank) == width ? node : NULL;
}

static weft_status join_lookups(weft_edit *edit, weft_node *concat) {
    joint j = {edit, .node = {.outputs = concat->outputs, .output_count = 1}};
    weft_dtype dtype = weft_arithmetic_dtype(concat->outputs[0]->dtype);
    bool has_lookup = false;
    if (concat->section != WEFT_FORWARD || (dtype != WEFT_F32 && dtype != WEFT_F64))
        return NULL;
    for (int i = 0; i < concat->input_count; i++) {
        weft_value *x = concat->inputs[i];
        int64_t width = weft_shape_flat_2d(&x->shape, axis_of(concat)).dims[1];
        const weft_node *lookup = lookup_behind(edit, x, width);
        has_lookup = has_lookup || lookup;
        WEFT_TRY(add_part(&j, lookup, lookup ? lookup->inputs[0] : x, width));
    }
    if (has_lookup)
        replace(&j, concat, &weft_op_concat_lookups);
    return NULL;
}

/* ---- Their gradients ---- */

static int64_t width_of(const weft_node *scatter) {
    const weft_shape *table = &scatter->outputs[0]->shape;
    return weft_shape_span(table, 1, table->rank);
}

static bool is_scatter(const weft_node *node) {
    return node->op == &weft_op_scatter_rows && count_of(node->outputs[0]) > 0;
}

/* A kernel pads each list of ids to the longest, so their lengths must be near each other. */
static bool are_alike(const weft_node *a, const weft_node *b) {
    int64_t length = count_of(a->inputs[1]), other = count_of(b->inputs[1]);
    return a->outputs[0]->dtype == b->outputs[0]->dtype && width_of(a) == width_of(b) &&
           length <= 2 * other && other <= 2 * length;
}

/* Whether the scatters so far cannot wait until after this node. Past a product they would keep
 * their terms in memory for long. */
static bool ends_group(const joint *j, const weft_node *node) {
    for (int i = 0; i < node->input_count; i++)
        for (int k = 0; node->inputs[i]->kind == WEFT_ROWS && k < j->node.output_count; k++)
            if (node->inputs[i] == j->node.outputs[k])
                return true;
    return node->op->factors || node->op->exchanges || node->op->mutates;
}

/* Joins the scatter `first` and those like it that follow, in the place of the last. */
static weft_status join_scatters(weft_edit *edit, int first, bool *is_joined) {
    const weft_graph *graph = edit->graph;
    joint j = {.edit = edit};
    weft_node *last = NULL;
    for (int n = first; n < graph->node_count && !ends_group(&j, graph->nodes[n]); n++) {
        weft_node *node = graph->nodes[n];
        if (!is_scatter(node) || is_joined[n] || !are_alike(graph->nodes[first], node))
            continue;
        is_joined[n] = true;
        WEFT_TRY(add_part(&j, node, node->inputs[0], width_of(node)));
        WEFT_TRY_APPEND(edit->scratch, j.node.outputs, j.node.output_count, node->outputs[0]);
        last = node;
        if (reads_exchange(node))
            break;
    }
    if (!last)
        return NULL;
    replace(&j, last, &weft_op_scatter_tables);
    for (int n = first; n < last->id; n++) {
        const weft_node *node = graph->nodes[n];
        if (!is_scatter(node) || node->outputs[0]->producer != last)
            continue;
        weft_edit_drop(edit, node);
        for (int i = 0; i < node->input_count; i++)
            drop_unread(edit, node->inputs[i]);
    }
    return NULL;
}

static weft_status join(weft_arena *scratch, weft_graph *graph) {
    weft_edit edit;
    bool *is_joined;
    WEFT_TRY_NEW(scratch, is_joined, graph->node_count);
    WEFT_TRY(weft_edit_start(scratch, graph, &edit));
    for (int n = 0; n < graph->node_count; n++) {
        if (graph->nodes[n]->op == &weft_op_concat)
            WEFT_TRY(join_lookups(&edit, graph->nodes[n]));
        else if (is_scatter(graph->nodes[n]) && !is_joined[n])
            WEFT_TRY(join_scatters(&edit, n, is_joined));
    }
    return weft_edit_finish(&edit);
}

weft_status weft_join_tables(const weft_device *device, weft_graph *graph) {
    weft_arena scratch = {0};
    bool has_kernels = weft_device_has_kernel(device, &weft_op_concat_lookups) &&
                       weft_device_has_kernel(device, &weft_op_scatter_tables);
    weft_status status = has_kernels ? join(&scratch, graph) : NULL;
    weft_arena_release(&scratch);
    return status;
}
