/* Giving the exchanges of tables planned sizes, on a device with streams, so that the host need not
 * see the ids. An exchange that is faster with counted sizes (ops/table_traffic.h) stays as it is,
 * for bind/exchange_rows.c.
 *
 *   an all-reduce of selected rows   learns every rank's capacity: see bind/planned_merge.c
 *   a reduce-scatter of them         becomes that all-reduce, of which each rank takes its share
 *   a fetch from a sharded table     gathers all ranks' ids, looks them up in this rank's share,
 *                                    and sums; or gathers the table, if that moves less
 *
 * All ranks of a group decide alike, from sizes that they all know. */
#include "graph/edit.h"
#include "graph/passes.h"
#include "ops/exchange.h"
#include "ops/fused/tables.h"
#include "ops/movement.h"
#include "ops/table_traffic.h"
#include "worker/passes/passes.h"

typedef struct planner {
    const weft_worker *worker;
    const weft_graph *whole;
    weft_graph *graph;
    weft_arena scratch;
    weft_edit edit;
    int64_t **sizes; /* by node of a table's exchange, [tables, ranks]: weft_table_rows */
} planner;

/* Notes the sizes that one rank of an axis has, from the graph that it will bind. */
static weft_status note_sizes(planner *p, weft_arena *arena, int axis, int rank) {
    const int *ranks = p->worker->mesh.sizes;
    weft_position position = p->worker->position;
    weft_graph local = {.arena = arena};
    position.on[axis] = rank;
    WEFT_TRY(weft_graph_localize(p->whole, &position, ranks[WEFT_DATA_AXIS], &local));
    for (int n = 0; n < local.node_count; n++) {
        const weft_node *node = local.nodes[n];
        if (!weft_exchanges_table(node) || weft_conversion_axis(node) != axis)
            continue;
        if (!p->sizes[n])
            WEFT_TRY_NEW(p->graph->arena, p->sizes[n], (int64_t)node->output_count * ranks[axis]);
        for (int t = 0; t < node->output_count; t++)
            p->sizes[n][t * ranks[axis] + rank] = weft_table_rows(node, t);
    }
    return NULL;
}

static weft_status find_sizes(planner *p, int axis) {
    weft_status status = NULL;
    for (int rank = 0; !status && rank < p->worker->mesh.sizes[axis]; rank++) {
        weft_arena arena = {0};
        status = note_sizes(p, &arena, axis, rank);
        weft_arena_release(&arena);
    }
    return status;
}

/* Inserts a node of one output before `node`. */
static weft_status insert(planner *p, const weft_node *node, const weft_op_def *op,
                          const void *attributes, weft_value **inputs, weft_value like,
                          weft_value **result) {
    weft_node *made, draft = *node;
    draft.op = op;
    draft.attributes = attributes;
    draft.inputs = inputs;
    draft.input_count = op->min_inputs;
    draft.outputs = result;
    WEFT_TRY(weft_graph_add_value(p->graph, &like, result));
    WEFT_TRY(weft_graph_add_node(p->graph, &draft, &made));
    weft_edit_insert_before(&p->edit, node);
    return NULL;
}

/* Keeps the node's output. */
static void replace(planner *p, weft_node *node, const weft_op_def *op, const void *attributes,
                    weft_value **inputs) {
    weft_node draft = *node;
    draft.op = op;
    draft.attributes = attributes;
    draft.inputs = inputs;
    draft.input_count = op->min_inputs;
    weft_edit_rewrite(&p->edit, node, &draft);
}

static weft_status plan_delivery(planner *p, weft_node *node) {
    const weft_exchange_attributes *a = node->attributes;
    weft_value *x = node->inputs[0];
    int64_t height = x->shape.dims[0];
    weft_value merged = {.dtype = x->dtype,
                         .shape = x->shape,
                         .kind = WEFT_ROWS,
                         .capacity = a->runs < height ? a->runs : height};
    if (x->placements[a->mesh_axis].kind != WEFT_REPLICATED)
        WEFT_TRY(insert(p, node, &weft_op_all_reduce,
                        &(weft_exchange_attributes){a->mesh_axis, .bounds = p->sizes[node->id]},
                        node->inputs, merged, &x));
    weft_take_share_attributes take = {weft_whole_share(weft_shape_count(&node->outputs[0]->shape)),
                                       a->mesh_axis};
    take.share.offset = a->bounds[p->worker->position.on[a->mesh_axis]] * a->unit;
    replace(p, node, &weft_op_take_share, &take, &x);
    return NULL;
}

static weft_status gather_table(planner *p, weft_node *node, int64_t height) {
    weft_exchange_attributes a = *(const weft_exchange_attributes *)node->attributes;
    weft_value *inputs[] = {NULL, node->inputs[1]};
    weft_value table = {.dtype = node->inputs[0]->dtype, .shape = node->inputs[0]->shape};
    table.shape.dims[0] = height;
    a.runs = 1;
    WEFT_TRY(insert(p, node, &weft_op_all_gather, &a, node->inputs, table, inputs));
    replace(p, node, &weft_op_gather, &(weft_axis_attributes){0}, inputs);
    return NULL;
}

/* Each row has one term that is not zero, so the sum is exact. */
static weft_status plan_fetch(planner *p, weft_node *node) {
    const weft_exchange_attributes *a = node->attributes;
    int ranks = p->worker->mesh.sizes[a->mesh_axis];
    weft_value *inputs[] = {node->inputs[0], node->inputs[1]}, *terms;
    weft_dtype dtype = inputs[0]->dtype;
    bool is_shared = inputs[1]->placements[a->mesh_axis].kind == WEFT_REPLICATED;
    int64_t *bounds, height = a->bounds[ranks];
    WEFT_TRY_NEW(p->graph->arena, bounds, ranks + 1);
    for (int r = 0; r < ranks; r++)
        bounds[r + 1] = bounds[r] + p->sizes[node->id][r];
    int64_t ids = bounds[is_shared ? 1 : ranks];
    if (weft_fetch_gathers_table(node, ranks, ids))
        return gather_table(p, node, height);

    weft_exchange_attributes by_id = {a->mesh_axis, .runs = 1, .unit = 1, .bounds = bounds};
    weft_gather_share_attributes share = {a->bounds[p->worker->position.on[a->mesh_axis]], height};
    if (!is_shared)
        WEFT_TRY(insert(p, node, &weft_op_all_gather, &by_id, node->inputs + 1,
                        (weft_value){.dtype = WEFT_I64, .shape = WEFT_SHAPE(ids)}, &inputs[1]));
    WEFT_TRY(insert(p, node, &weft_op_gather_share, &share, inputs,
                    (weft_value){.dtype = dtype, .shape = WEFT_SHAPE(ids, a->unit)}, &terms));
    by_id.unit = a->unit;
    replace(p, node, is_shared ? &weft_op_all_reduce : &weft_op_reduce_scatter, &by_id, &terms);
    return NULL;
}

static weft_status choose(planner *p, const weft_node *node, bool *is_planned) {
    int axis = weft_conversion_axis(node), ranks = p->worker->mesh.sizes[axis];
    const int64_t *sizes = p->sizes[node->id];
    int64_t *most;
    WEFT_TRY_NEW(&p->scratch, most, node->output_count);
    for (int i = 0; i < node->output_count * ranks; i++)
        most[i / ranks] = sizes[i] > most[i / ranks] ? sizes[i] : most[i / ranks];
    double bandwidth = weft_gpu_bandwidth(!weft_comm_needs_host(p->worker->device_groups[axis]),
                                          !weft_comm_is_on_one_node(p->worker->groups[axis]));
    *is_planned = weft_choose_table_traffic(node, most, ranks, bandwidth).is_planned;
    return NULL;
}

static weft_status plan(planner *p) {
    weft_graph *graph = p->graph;
    WEFT_TRY_NEW(&p->scratch, p->sizes, graph->node_count);
    WEFT_TRY(weft_edit_start(&p->scratch, graph, &p->edit));
    for (int n = 0, count = graph->node_count; n < count; n++) {
        weft_node *node = graph->nodes[n];
        bool is_planned;
        if (!weft_exchanges_table(node))
            continue;
        if (!p->sizes[n])
            WEFT_TRY(find_sizes(p, weft_conversion_axis(node)));
        WEFT_TRY(choose(p, node, &is_planned));
        if (!is_planned)
            continue;
        if (node->op == &weft_op_all_reduce)
            ((weft_exchange_attributes *)node->attributes)->bounds = p->sizes[n];
        else
            WEFT_TRY(node->op == &weft_op_fetch_rows ? plan_fetch(p, node)
                                                     : plan_delivery(p, node));
    }
    return weft_edit_finish(&p->edit);
}

weft_status weft_plan_rows(const weft_worker *worker, const weft_graph *whole, weft_graph *graph) {
    planner p = {worker, whole, .graph = graph};
    weft_status status = worker->streams ? plan(&p) : NULL;
    weft_arena_release(&p.scratch);
    return status;
}
