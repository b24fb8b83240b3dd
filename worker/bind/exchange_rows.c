/* Exchanging selected rows and tables' lookups on the host, where the ids can decide who sends how
 * much. comm/rows/ does the work on the ids. For a GPU, see passes/plan_rows.c. */
#include "worker/bind/exchange_rows.h"

#include <string.h>

#include "comm/rows/merge.h"
#include "comm/rows/tables.h"
#include "core/carver.h"
#include "ops/exchange.h"
#include "worker/groups.h"

static weft_comm *group_of(const weft_executor *executor) {
    return weft_worker_exchange_group(executor->context, executor);
}

static bool is_on_host(const weft_executor *executor) {
    return !executor->stream;
}

/* ---- The merge ---- */

/* The state is room for the views of all operands. */
static weft_status prepare_merge(weft_executor *executor, weft_arena *arena) {
    int tables = executor->output_count;
    int64_t capacity = 0;
    for (int t = 0; t < tables; t++)
        capacity += executor->outputs[t].capacity;
    executor->scratch_bytes = weft_merge_scratch_bytes(group_of(executor), tables, capacity);
    WEFT_TRY_POINTER(executor->state =
                         weft_arena_alloc(arena, 2 * (int64_t)tables, sizeof(weft_rows)));
    return NULL;
}

static weft_status start_merge(weft_executor *executor) {
    int tables = executor->output_count;
    weft_rows *views = executor->state;
    for (int i = 0; i < 2 * tables; i++)
        views[i] = weft_operand_rows(weft_executor_operand(executor, i));
    return weft_merge_start(group_of(executor), views, views + tables, tables, executor->scratch,
                            &executor->completion);
}

static weft_status wait_for_merge(weft_executor *executor) {
    return weft_comm_wait(group_of(executor), executor->completion);
}

const weft_kernel_def weft_merge_rows_kernel = {
    .op = &weft_op_all_reduce,
    .on_rows = true,
    .supports = is_on_host,
    .prepare = prepare_merge,
    .run = start_merge,
    .wait = wait_for_merge,
};

/* ---- Tables that are split by row: ids go to the ranks that own them ---- */

typedef struct table_work {
    weft_table_exchange exchange;
    size_t row_bytes, scratch_bytes;

    /* In the scratch. */
    void *routes;
    char *asked;            /* a row for each id that this rank is sent */
    char *fetched;          /* in a fetch: a row for each distinct id that this rank looks up */
    weft_tagged_id *tagged; /* in a delivery: twice the ids that this rank is sent */
} table_work;

static weft_table_exchange describe_exchange(const weft_executor *executor) {
    const weft_exchange_attributes *a = executor->attributes;
    weft_comm *group = group_of(executor);
    int64_t ranks = weft_comm_size(group), rank = weft_comm_rank(group);
    int64_t height = a->bounds[rank + 1] - a->bounds[rank];
    bool fetches = executor->op == &weft_op_fetch_rows;
    int64_t lookups = fetches ? weft_shape_count(&executor->inputs[1].tensor.shape) : 0;
    /* Ids that are not split come from every rank. A full capacity says nothing of their number. */
    int64_t most = lookups == a->runs ? ranks * lookups : a->runs;
    if (most > ranks * height || (!fetches && a->runs == a->bounds[ranks]))
        most = ranks * height;
    return (weft_table_exchange){group, a->bounds, lookups, most};
}

static table_work lay_out(const weft_executor *executor) {
    const weft_exchange_attributes *a = executor->attributes;
    table_work w = {describe_exchange(executor),
                    .row_bytes =
                        (size_t)a->unit * weft_dtype_size(executor->inputs[0].tensor.dtype)};
    size_t most = (size_t)w.exchange.most_received;
    weft_carver scratch = {executor->scratch, 0};
    w.routes = weft_carve(&scratch, weft_tables_scratch_bytes(&w.exchange));
    w.asked = weft_carve(&scratch, most * w.row_bytes);
    if (executor->op == &weft_op_fetch_rows)
        w.fetched = weft_carve(&scratch, (size_t)w.exchange.lookups * w.row_bytes);
    else
        w.tagged = weft_carve(&scratch, 2 * most * sizeof *w.tagged);
    w.scratch_bytes = scratch.used;
    return w;
}

static weft_status prepare_table(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->scratch_bytes = lay_out(executor).scratch_bytes;
    return NULL;
}

static void gather(char *to, const char *from, const int64_t *ids, int64_t count, size_t row) {
    for (int64_t k = 0; k < count; k++)
        memcpy(to + (size_t)k * row, from + (size_t)ids[k] * row, row);
}

static weft_status run_fetch(weft_executor *executor) {
    table_work w = lay_out(executor);
    weft_table_routes routes;
    WEFT_TRY(weft_tables_ask(&w.exchange, executor->inputs[1].tensor.data, w.routes, &routes));
    gather(w.asked, executor->inputs[0].tensor.data, routes.asked, routes.asked_count, w.row_bytes);
    WEFT_TRY(weft_tables_move(w.exchange.comm, &routes, WEFT_FROM_OWNERS, w.row_bytes, w.asked,
                              w.fetched));
    gather(executor->outputs[0].tensor.data, w.fetched, routes.places, w.exchange.lookups,
           w.row_bytes);
    return NULL;
}

const weft_kernel_def weft_fetch_rows_kernel = {
    .op = &weft_op_fetch_rows, .supports = is_on_host, .prepare = prepare_table, .run = run_fetch};

/* Rows of one id are added in the order of the ranks. */
static void add_up(const table_work *w, const weft_table_routes *routes, const weft_rows *sum) {
    int64_t count = routes->asked_count, distinct = 0;
    for (int64_t k = 0; k < count; k++)
        w->tagged[k] = (weft_tagged_id){routes->asked[k], k};
    const weft_tagged_id *sorted = weft_sort_ids(w->tagged, w->tagged + count, count, sum->height);
    for (int64_t k = 0; k < count; k++) {
        const char *term = w->asked + (size_t)sorted[k].tag * w->row_bytes;
        if (k && sorted[k].id == sorted[k - 1].id) {
            weft_add_terms(sum->dtype, weft_row(sum, distinct - 1), term, w->row_bytes);
        } else {
            sum->ids[distinct] = sorted[k].id;
            memcpy(weft_row(sum, distinct++), term, w->row_bytes);
        }
    }
    *sum->count = distinct;
}

static weft_status run_delivery(weft_executor *executor) {
    bool silent = ((const weft_exchange_attributes *)executor->attributes)->silent;
    weft_rows own = weft_operand_rows(executor->inputs), sum = weft_operand_rows(executor->outputs);
    table_work w = lay_out(executor);
    weft_table_routes routes;
    WEFT_TRY(
        weft_tables_announce(&w.exchange, own.ids, silent ? 0 : *own.count, w.routes, &routes));
    WEFT_TRY(weft_tables_move(w.exchange.comm, &routes, WEFT_TO_OWNERS, w.row_bytes, own.values,
                              w.asked));
    add_up(&w, &routes, &sum);
    return NULL;
}

const weft_kernel_def weft_deliver_rows_kernel = {
    .op = &weft_op_reduce_scatter,
    .on_rows = true,
    .supports = is_on_host,
    .prepare = prepare_table,
    .run = run_delivery,
};
