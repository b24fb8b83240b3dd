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

/* The scratch starts with the routes. */
typedef struct table_state {
    weft_table_exchange exchange;
    size_t row_bytes;
    size_t asked_at; /* in the scratch: a row for each id that this rank is sent */
    /* Likewise. In a fetch, a row for each distinct id that this rank looks up. In a delivery, room
     * to sort the ids that it is sent. */
    size_t rest_at;
} table_state;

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

static weft_status prepare_table(weft_executor *executor, weft_arena *arena) {
    const weft_exchange_attributes *a = executor->attributes;
    weft_carver scratch = {0};
    table_state *s;
    WEFT_TRY_NEW(arena, s, 1);
    s->exchange = describe_exchange(executor);
    s->row_bytes = (size_t)a->unit * weft_dtype_size(executor->inputs[0].tensor.dtype);
    size_t most = (size_t)s->exchange.most_received;
    weft_carve(&scratch, weft_tables_scratch_bytes(&s->exchange));
    s->asked_at = scratch.used;
    weft_carve(&scratch, most * s->row_bytes);
    s->rest_at = scratch.used;
    weft_carve(&scratch, executor->op == &weft_op_fetch_rows
                             ? (size_t)s->exchange.lookups * s->row_bytes
                             : 2 * most * sizeof(weft_tagged_id));
    executor->scratch_bytes = scratch.used;
    executor->state = s;
    return NULL;
}

static void *scratch_at(const weft_executor *executor, size_t offset) {
    return (char *)executor->scratch + offset;
}

static void gather(char *to, const char *from, const int64_t *ids, int64_t count, size_t row) {
    for (int64_t k = 0; k < count; k++)
        memcpy(to + (size_t)k * row, from + (size_t)ids[k] * row, row);
}

static weft_status run_fetch(weft_executor *executor) {
    const table_state *s = executor->state;
    char *asked = scratch_at(executor, s->asked_at), *fetched = scratch_at(executor, s->rest_at);
    weft_table_routes routes;
    WEFT_TRY(
        weft_tables_ask(&s->exchange, executor->inputs[1].tensor.data, executor->scratch, &routes));
    gather(asked, executor->inputs[0].tensor.data, routes.asked, routes.asked_count, s->row_bytes);
    WEFT_TRY(weft_tables_move(s->exchange.comm, &routes, WEFT_FROM_OWNERS, s->row_bytes, asked,
                              fetched));
    gather(executor->outputs[0].tensor.data, fetched, routes.places, s->exchange.lookups,
           s->row_bytes);
    return NULL;
}

const weft_kernel_def weft_fetch_rows_kernel = {
    .op = &weft_op_fetch_rows, .supports = is_on_host, .prepare = prepare_table, .run = run_fetch};

/* Rows of one id are added in the order of the ranks. */
static void add_up(const char *terms, const weft_table_routes *routes, weft_tagged_id *tagged,
                   const weft_rows *sum) {
    size_t row = weft_row_bytes(sum);
    int64_t count = routes->asked_count, distinct = 0;
    for (int64_t k = 0; k < count; k++)
        tagged[k] = (weft_tagged_id){routes->asked[k], k};
    const weft_tagged_id *sorted = weft_sort_ids(tagged, tagged + count, count, sum->height);
    for (int64_t k = 0; k < count; k++) {
        const char *term = terms + (size_t)sorted[k].tag * row;
        if (k && sorted[k].id == sorted[k - 1].id) {
            weft_add_terms(sum->dtype, weft_row(sum, distinct - 1), term, row);
        } else {
            sum->ids[distinct] = sorted[k].id;
            memcpy(weft_row(sum, distinct++), term, row);
        }
    }
    *sum->count = distinct;
}

static weft_status run_delivery(weft_executor *executor) {
    bool silent = ((const weft_exchange_attributes *)executor->attributes)->silent;
    weft_rows own = weft_operand_rows(executor->inputs), sum = weft_operand_rows(executor->outputs);
    const table_state *s = executor->state;
    char *asked = scratch_at(executor, s->asked_at);
    weft_table_routes routes;
    WEFT_TRY(weft_tables_announce(&s->exchange, own.ids, silent ? 0 : *own.count, executor->scratch,
                                  &routes));
    WEFT_TRY(weft_tables_move(s->exchange.comm, &routes, WEFT_TO_OWNERS, s->row_bytes, own.values,
                              asked));
    add_up(asked, &routes, scratch_at(executor, s->rest_at), &sum);
    return NULL;
}

const weft_kernel_def weft_deliver_rows_kernel = {
    .op = &weft_op_reduce_scatter,
    .on_rows = true,
    .supports = is_on_host,
    .prepare = prepare_table,
    .run = run_delivery,
};
