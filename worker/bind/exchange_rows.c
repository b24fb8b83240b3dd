/* Exchanges of tables at counted sizes (see ops/table_traffic.h). The ids decide who sends how
 * much, so the host works on them, with comm/rows/. The rows stay in the device's memory, where
 * row_mover.h arranges them. On the CPU both memories are one. */
#include "worker/bind/exchange_rows.h"

#include "comm/rows/merge.h"
#include "comm/rows/tables.h"
#include "ops/exchange.h"
#include "worker/bind/row_mover.h"
#include "worker/groups.h"
#include "worker/run/streams.h"

static weft_comm *group_of(const weft_executor *executor) {
    return weft_worker_exchange_group(executor->context, executor);
}

static weft_streams *streams_of(const weft_executor *executor) {
    return ((const weft_worker *)executor->context)->streams;
}

/* ---- What the host works on ---- */

/* Scratch that the host can touch: a part of the executor's on the CPU, and else `memory`. */
typedef struct host_scratch {
    void *memory;
    size_t offset;
} host_scratch;

static weft_status reserve_on_host(weft_executor *executor, weft_arena *arena, size_t bytes,
                                   host_scratch *scratch) {
    if (executor->stream)
        WEFT_TRY_POINTER(scratch->memory = weft_arena_alloc(arena, 1, bytes));
    else
        scratch->offset = weft_reserve_scratch(executor, bytes);
    return NULL;
}

static void *address_of(const weft_executor *executor, host_scratch scratch) {
    return scratch.memory ? scratch.memory : weft_scratch_at(executor, scratch.offset);
}

/* A pinned copy of the integers that an operand starts with: a lookup's ids, or the count and the
 * ids of selected rows. On the CPU there is no copy, and `pinned` is NULL. */
typedef struct id_mirror {
    void *pinned;
    size_t bytes;
} id_mirror;

static weft_status prepare_mirror(const weft_executor *executor, weft_arena *arena,
                                  const weft_operand *operand, id_mirror *mirror) {
    int64_t count = operand->kind == WEFT_ROWS ? 1 + operand->capacity
                                               : weft_shape_count(&operand->tensor.shape);
    mirror->bytes = (size_t)count * sizeof(int64_t);
    return executor->stream ? streams_of(executor)->driver->allocate_pinned(arena, mirror->bytes,
                                                                            &mirror->pinned)
                            : NULL;
}

/* Brings the mirrors of `count` operands up to date. */
static weft_status download_ids(const weft_executor *executor, const weft_operand *operands,
                                const id_mirror *mirrors, int count) {
    if (!executor->stream)
        return NULL;
    for (int i = 0; i < count; i++)
        WEFT_TRY(weft_streams_copy(streams_of(executor), mirrors[i].pinned, operands[i].tensor.data,
                                   mirrors[i].bytes));
    return weft_streams_drain(streams_of(executor));
}

/* The operand's selected rows, with a count and ids that the host can touch. */
static weft_rows mirrored_rows(const weft_operand *operand, id_mirror mirror) {
    weft_rows rows = weft_operand_rows(operand);
    if (mirror.pinned) {
        rows.count = mirror.pinned;
        rows.ids = rows.count + 1;
    }
    return rows;
}

/* ---- The merge: unite the ranks' ids, spread each rank's rows over that union, and sum ---- */

typedef struct merge_state {
    id_mirror *own_ids, *merged_ids; /* these and the next three by table */
    weft_rows *own, *merged;
    weft_row_mover **spreaders;
    host_scratch scratch;
} merge_state;

static weft_status prepare_merge(weft_executor *executor, weft_arena *arena) {
    int tables = executor->output_count;
    int64_t capacity = 0;
    merge_state *s;
    WEFT_TRY_NEW(arena, s, 1);
    WEFT_TRY_NEW(arena, s->own_ids, tables);
    WEFT_TRY_NEW(arena, s->merged_ids, tables);
    WEFT_TRY_NEW(arena, s->own, tables);
    WEFT_TRY_NEW(arena, s->merged, tables);
    WEFT_TRY_NEW(arena, s->spreaders, tables);
    for (int t = 0; t < tables; t++) {
        const weft_operand *own = &executor->inputs[t], *merged = &executor->outputs[t];
        WEFT_TRY(prepare_mirror(executor, arena, own, &s->own_ids[t]));
        WEFT_TRY(prepare_mirror(executor, arena, merged, &s->merged_ids[t]));
        WEFT_TRY(weft_prepare_spread(executor, arena, own, merged, &s->spreaders[t]));
        capacity += merged->capacity;
    }
    executor->state = s;
    return reserve_on_host(executor, arena,
                           weft_merge_scratch_bytes(group_of(executor), tables, capacity),
                           &s->scratch);
}

static weft_status start_merge(weft_executor *executor) {
    const merge_state *s = executor->state;
    int tables = executor->output_count;
    void *scratch = address_of(executor, s->scratch);
    for (int t = 0; t < tables; t++) {
        s->own[t] = mirrored_rows(&executor->inputs[t], s->own_ids[t]);
        s->merged[t] = mirrored_rows(&executor->outputs[t], s->merged_ids[t]);
    }
    WEFT_TRY(download_ids(executor, executor->inputs, s->own_ids, tables));
    WEFT_TRY(weft_merge_ids(group_of(executor), s->own, s->merged, tables, scratch));
    for (int t = 0; t < tables; t++) {
        const weft_rows *merged = &s->merged[t];
        WEFT_TRY(weft_comm_copy_bytes(group_of(executor), executor->outputs[t].tensor.data,
                                      merged->count,
                                      (size_t)(1 + *merged->count) * sizeof(int64_t)));
        WEFT_TRY(weft_run_spread(executor, s->spreaders[t], &s->own[t], merged));
    }
    return weft_merge_values_start(group_of(executor), s->merged, tables, scratch,
                                   &executor->completion);
}

static weft_status wait_for_merge(weft_executor *executor) {
    return weft_comm_wait(group_of(executor), executor->completion);
}

const weft_kernel_def weft_merge_rows_kernel = {
    .op = &weft_op_all_reduce,
    .on_rows = true,
    .needs_host = true,
    .prepare = prepare_merge,
    .run = start_merge,
    .wait = wait_for_merge,
};

/* ---- Tables that are split by row: ids go to the ranks that own them ---- */

typedef struct table_state {
    weft_table_exchange exchange;
    size_t row_bytes;
    id_mirror ids;
    host_scratch scratch;
    size_t asked_at;       /* in scratch: a row for each id that this rank is sent */
    weft_row_mover *asked; /* between those rows and this rank's share */
    /* Of a fetch. */
    size_t fetched_at;       /* in scratch: a row for each distinct id that this rank looks up */
    weft_row_mover *fetched; /* from those rows to the result */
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

static weft_status prepare_table(weft_executor *executor, weft_arena *arena,
                                 const weft_operand *ids, table_state **state) {
    const weft_exchange_attributes *a = executor->attributes;
    table_state *s;
    WEFT_TRY_NEW(arena, s, 1);
    executor->state = *state = s;
    s->exchange = describe_exchange(executor);
    s->row_bytes = (size_t)a->unit * weft_dtype_size(executor->inputs[0].tensor.dtype);
    s->asked_at = weft_reserve_scratch(executor, (size_t)s->exchange.most_received * s->row_bytes);
    WEFT_TRY(prepare_mirror(executor, arena, ids, &s->ids));
    return reserve_on_host(executor, arena, weft_tables_scratch_bytes(&s->exchange), &s->scratch);
}

static weft_status prepare_fetch(weft_executor *executor, weft_arena *arena) {
    const weft_operand *share = executor->inputs;
    table_state *s;
    WEFT_TRY(prepare_table(executor, arena, &executor->inputs[1], &s));
    int64_t lookups = s->exchange.lookups;
    s->fetched_at = weft_reserve_scratch(executor, (size_t)lookups * s->row_bytes);
    WEFT_TRY(weft_prepare_gather(executor, arena, share, share->tensor.shape.dims[0],
                                 s->exchange.most_received, &s->asked));
    return weft_prepare_gather(executor, arena, share, lookups, lookups, &s->fetched);
}

static weft_status run_fetch(weft_executor *executor) {
    const table_state *s = executor->state;
    const weft_operand *share = executor->inputs, *ids = share + 1;
    void *answers = weft_scratch_at(executor, s->asked_at);
    void *fetched = weft_scratch_at(executor, s->fetched_at);
    weft_table_routes routes;
    WEFT_TRY(download_ids(executor, ids, &s->ids, 1));
    WEFT_TRY(weft_tables_ask(&s->exchange, s->ids.pinned ? s->ids.pinned : ids->tensor.data,
                             address_of(executor, s->scratch), &routes));
    WEFT_TRY(weft_run_gather(executor, s->asked, share->tensor.data, routes.asked,
                             routes.asked_count, answers));
    WEFT_TRY(weft_tables_move(s->exchange.comm, &routes, WEFT_FROM_OWNERS, s->row_bytes, answers,
                              fetched));
    return weft_run_gather(executor, s->fetched, fetched, routes.places, s->exchange.lookups,
                           executor->outputs[0].tensor.data);
}

const weft_kernel_def weft_fetch_rows_kernel = {
    .op = &weft_op_fetch_rows, .needs_host = true, .prepare = prepare_fetch, .run = run_fetch};

static weft_status prepare_delivery(weft_executor *executor, weft_arena *arena) {
    table_state *s;
    WEFT_TRY(prepare_table(executor, arena, executor->inputs, &s));
    return weft_prepare_scatter(executor, arena, executor->outputs, s->exchange.most_received,
                                &s->asked);
}

/* Rows of one id are added in the order of the ranks. */
static weft_status run_delivery(weft_executor *executor) {
    const table_state *s = executor->state;
    bool silent = ((const weft_exchange_attributes *)executor->attributes)->silent;
    weft_rows own = mirrored_rows(executor->inputs, s->ids),
              sum = weft_operand_rows(executor->outputs);
    void *arrived = weft_scratch_at(executor, s->asked_at);
    weft_table_routes routes;
    WEFT_TRY(download_ids(executor, executor->inputs, &s->ids, 1));
    WEFT_TRY(weft_tables_announce(&s->exchange, own.ids, silent ? 0 : *own.count,
                                  address_of(executor, s->scratch), &routes));
    WEFT_TRY(weft_tables_move(s->exchange.comm, &routes, WEFT_TO_OWNERS, s->row_bytes, own.values,
                              arrived));
    return weft_run_scatter(executor, s->asked, arrived, routes.asked, routes.asked_count, &sum);
}

const weft_kernel_def weft_deliver_rows_kernel = {
    .op = &weft_op_reduce_scatter,
    .on_rows = true,
    .needs_host = true,
    .prepare = prepare_delivery,
    .run = run_delivery,
};
