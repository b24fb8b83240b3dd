/* Exchanging a table's rows between devices. The ids decide who sends how much, so they go through
 * the host. The rows are arranged on the device, by its own gather and scatter_rows kernels. */
#include <string.h>

#include "comm/rows/merge.h"
#include "ops/ops.h"
#include "worker/bind/carrier.h"
#include "worker/bind/exchange.h"

enum {
    RUNGS = 8,
    LEAST_RUNG = 64
};

/* A kernel of the device that takes (rows, ids), prepared for `room` ids, for half as many, and so
 * on, because how many there are is known only at run time. */
typedef struct ladder {
    struct rung {
        weft_executor executor;
        weft_operand operands[3];
        int64_t ids;
    } rungs[RUNGS];
    int count;
    int64_t *ids;              /* pinned, for the caller to fill */
    size_t ids_at, scratch_at; /* in the scratch of the executor that it serves */
} ladder;

static weft_worker *worker_of(const weft_executor *executor) {
    return ((const weft_carrier *)executor->context)->worker;
}

static size_t reserve(weft_executor *executor, size_t bytes) {
    weft_carver scratch = {NULL, executor->scratch_bytes};
    size_t at = scratch.used;
    weft_carve(&scratch, bytes);
    executor->scratch_bytes = scratch.used;
    return at;
}

static char *scratch_at(const weft_executor *executor, size_t offset) {
    return (char *)executor->scratch + offset;
}

static weft_status allocate_ids(const weft_executor *executor, weft_arena *arena, int64_t count,
                                int64_t **ids) {
    void *memory;
    WEFT_TRY(worker_of(executor)->device.driver->allocate_pinned(
        arena, (size_t)count * sizeof **ids, &memory));
    *ids = memory;
    return NULL;
}

static int64_t width_of(const weft_operand *table) {
    return weft_shape_span(&table->tensor.shape, 1, table->tensor.shape.rank);
}

static size_t bytes_of_rows(const weft_operand *table, int64_t count) {
    return (size_t)(count * width_of(table)) * weft_dtype_size(table->tensor.dtype);
}

/* `table` is what a gather reads or a scatter_rows makes, and is taken to have `height` rows. */
static weft_status prepare_ladder(weft_executor *executor, weft_arena *arena, const weft_op_def *op,
                                  const weft_operand *table, int64_t height, int64_t room,
                                  ladder *l) {
    static const weft_axis_attributes first_axis = {0};
    const weft_device *device = &worker_of(executor)->device;
    weft_dtype dtype = table->tensor.dtype;
    int64_t width = width_of(table);
    bool gathers = op == &weft_op_gather;
    size_t scratch_bytes = 0;
    for (int64_t ids = room; height * width * ids > 0 && l->count < RUNGS; ids = (ids + 1) / 2) {
        struct rung *r = &l->rungs[l->count++];
        weft_operand *whole = &r->operands[gathers ? 0 : 2];
        r->ids = ids;
        whole->tensor = (weft_tensor){NULL, dtype, WEFT_SHAPE(height, width), device->id};
        whole->kind = gathers ? WEFT_DENSE : WEFT_ROWS;
        whole->capacity = gathers ? 0 : table->capacity;
        r->operands[1].tensor = (weft_tensor){NULL, WEFT_I64, WEFT_SHAPE(ids), device->id};
        r->operands[gathers ? 2 : 0].tensor =
            (weft_tensor){NULL, dtype, WEFT_SHAPE(ids, width), device->id};
        r->executor =
            (weft_executor){op, &first_axis, r->operands, r->operands + 2, 2, .output_count = 1};
        WEFT_TRY(weft_device_attach(device, &r->executor, arena));
        if (r->executor.scratch_bytes > scratch_bytes)
            scratch_bytes = r->executor.scratch_bytes;
        if (ids <= LEAST_RUNG)
            break;
    }
    l->ids_at = reserve(executor, (size_t)room * sizeof(int64_t));
    l->scratch_at = reserve(executor, scratch_bytes);
    return allocate_ids(executor, arena, room, &l->ids);
}

static struct rung *rung_for(ladder *l, int64_t count) {
    struct rung *r = &l->rungs[l->count - 1];
    while (r->ids < count)
        r--;
    return r;
}

/* On the first `count` of the ladder's ids, which are repeated to fill the rung. */
static weft_status climb(const weft_executor *executor, ladder *l, int64_t count, void *from,
                         void *to) {
    if (count == 0 || l->count == 0)
        return NULL;
    struct rung *r = rung_for(l, count);
    for (int64_t k = count; k < r->ids; k++)
        l->ids[k] = l->ids[k - count];
    r->operands[0].tensor.data = from;
    r->operands[1].tensor.data = scratch_at(executor, l->ids_at);
    r->operands[2].tensor.data = to;
    r->executor.scratch = scratch_at(executor, l->scratch_at);
    r->executor.origin = executor->origin;
    WEFT_TRY(weft_streams_copy(worker_of(executor)->streams, r->operands[1].tensor.data, l->ids,
                               (size_t)r->ids * sizeof *l->ids));
    return r->executor.kernel->run(&r->executor);
}

/* Rows of no width, with the count and the ids in pinned memory. */
static weft_status allocate_head(const weft_executor *executor, weft_arena *arena,
                                 const weft_operand *like, weft_rows *head) {
    int64_t *words;
    WEFT_TRY(allocate_ids(executor, arena, 1 + like->capacity, &words));
    *head = (weft_rows){
        like->tensor.dtype, like->tensor.shape.dims[0], 0, like->capacity, words, words + 1, words};
    return NULL;
}

static size_t head_bytes(int64_t ids) {
    return (size_t)(1 + ids) * sizeof(int64_t);
}

/* ---- The merge: the host unites the ids, and NCCL sums the rows of the union ---- */

typedef struct merge_state {
    weft_rows *own, *merged; /* heads */
    ladder *spreads;
    size_t *padded_at; /* of the own rows, after one of zeros */
    weft_span *spans;
    void *host_scratch;
} merge_state;

static weft_status prepare_merge(weft_executor *executor, weft_arena *arena) {
    int tables = executor->output_count;
    int64_t capacity = 0;
    merge_state *s;
    WEFT_TRY_NEW(arena, s, 1);
    WEFT_TRY_NEW(arena, s->own, tables);
    WEFT_TRY_NEW(arena, s->merged, tables);
    WEFT_TRY_NEW(arena, s->spreads, tables);
    WEFT_TRY_NEW(arena, s->padded_at, tables);
    WEFT_TRY_NEW(arena, s->spans, tables);
    for (int t = 0; t < tables; t++) {
        const weft_operand *own = &executor->inputs[t], *merged = &executor->outputs[t];
        WEFT_TRY(allocate_head(executor, arena, own, &s->own[t]));
        WEFT_TRY(allocate_head(executor, arena, merged, &s->merged[t]));
        s->padded_at[t] = reserve(executor, bytes_of_rows(own, 1 + own->capacity));
        WEFT_TRY(prepare_ladder(executor, arena, &weft_op_gather, own, 1 + own->capacity,
                                merged->capacity, &s->spreads[t]));
        capacity += merged->capacity;
    }
    executor->state = s;
    s->host_scratch = weft_arena_alloc(
        arena, 1, weft_merge_scratch_bytes(weft_host_group(executor), tables, capacity));
    return s->host_scratch ? NULL : weft_out_of_memory();
}

static weft_status spread(const weft_executor *executor, merge_state *s, int t) {
    const weft_streams *streams = worker_of(executor)->streams;
    const weft_rows *own = &s->own[t], *merged = &s->merged[t];
    weft_rows from = weft_operand_rows(&executor->inputs[t]);
    weft_rows to = weft_operand_rows(&executor->outputs[t]);
    char *padded = scratch_at(executor, s->padded_at[t]);
    size_t row = weft_row_bytes(&to);
    for (int64_t i = 0, next = 0; i < *merged->count; i++)
        s->spreads[t].ids[i] = next < *own->count && own->ids[next] == merged->ids[i] ? ++next : 0;
    s->spans[t] = (weft_span){to.values, *merged->count * to.width};
    WEFT_TRY(weft_streams_copy(streams, to.count, merged->count, head_bytes(*merged->count)));
    if (row)
        WEFT_TRY(streams->driver->clear(streams->compute, padded, row));
    WEFT_TRY(weft_streams_copy(streams, padded + row, from.values, (size_t)*own->count * row));
    return climb(executor, &s->spreads[t], *merged->count, padded, to.values);
}

static weft_status start_merge(weft_executor *executor) {
    weft_streams *streams = worker_of(executor)->streams;
    weft_comm *comm = weft_host_group(executor);
    merge_state *s = executor->state;
    int tables = executor->output_count;
    uint64_t ticket;
    for (int t = 0; t < tables; t++)
        WEFT_TRY(weft_streams_copy(streams, s->own[t].count, executor->inputs[t].tensor.data,
                                   head_bytes(s->own[t].capacity)));
    WEFT_TRY(weft_streams_drain(streams));
    WEFT_TRY(weft_merge_start(comm, s->own, s->merged, tables, s->host_scratch, &ticket));
    WEFT_TRY(weft_comm_wait(comm, ticket));
    for (int t = 0; t < tables; t++)
        WEFT_TRY(spread(executor, s, t));
    return weft_carrier_sum(executor, s->spans);
}

const weft_kernel_def weft_carried_merge = {
    .op = &weft_op_all_reduce,
    .on_rows = true,
    .needs_host = true,
    .prepare = prepare_merge,
    .run = start_merge,
    .wait = weft_carrier_wait,
};

/* ---- Tables that are split by row: ids go to the ranks that own them ---- */

typedef struct route {
    weft_table_exchange ids; /* with rows of no bytes */
    void *host_scratch;
    weft_table_routes found;
    size_t row_bytes;
    size_t *sent, *received; /* by rank, in bytes */
    weft_message *sends, *receives;
    void *outgoing, *incoming; /* pinned rows, without NCCL */
    size_t asked_at;           /* in scratch: a row for each id that this rank is sent */
    ladder asked;              /* for those ids */
} route;

/* `share` is this rank's of the table, or of its gradient. */
static weft_status prepare_route(weft_executor *executor, weft_arena *arena, const weft_op_def *op,
                                 const weft_operand *share, route *r) {
    r->ids = weft_table_exchange_of(executor, weft_host_group(executor));
    r->row_bytes = r->ids.row_bytes;
    r->ids.row_bytes = 0;
    int ranks = weft_comm_size(r->ids.comm);
    WEFT_TRY_POINTER(r->host_scratch =
                         weft_arena_alloc(arena, 1, weft_tables_scratch_bytes(&r->ids)));
    WEFT_TRY_NEW(arena, r->sent, ranks);
    WEFT_TRY_NEW(arena, r->received, ranks);
    WEFT_TRY_NEW(arena, r->sends, ranks);
    WEFT_TRY_NEW(arena, r->receives, ranks);
    r->asked_at = reserve(executor, (size_t)r->ids.most_received * r->row_bytes);
    return prepare_ladder(executor, arena, op, share, share->tensor.shape.dims[0],
                          r->ids.most_received, &r->asked);
}

static weft_status move_through_host(const weft_executor *executor, route *r, const char *from,
                                     char *to) {
    weft_streams *streams = worker_of(executor)->streams;
    size_t sent = 0, received = 0;
    for (int peer = 0; peer < weft_comm_size(r->ids.comm); peer++) {
        sent += r->sent[peer];
        received += r->received[peer];
    }
    WEFT_TRY(weft_streams_copy(streams, r->outgoing, from, sent));
    WEFT_TRY(weft_streams_drain(streams));
    WEFT_TRY(weft_comm_all_to_all(r->ids.comm, r->outgoing, r->sent, r->incoming, r->received));
    return weft_streams_copy(streams, to, r->incoming, received);
}

/* A row for each id, all-to-all on the device: the way that the ids went, or back. */
static weft_status move_rows(weft_executor *executor, route *r, bool back, char *from, char *to) {
    int ranks = weft_comm_size(r->ids.comm), count = 0;
    for (int peer = 0; peer < ranks; peer++) {
        r->sent[peer] = (back ? r->found.received : r->found.sent)[peer] * r->row_bytes;
        r->received[peer] = (back ? r->found.sent : r->found.received)[peer] * r->row_bytes;
    }
    if (r->outgoing)
        return move_through_host(executor, r, from, to);
    for (int peer = 0; peer < ranks; from += r->sent[peer], to += r->received[peer++]) {
        if (peer == weft_comm_rank(r->ids.comm)) {
            WEFT_TRY(weft_streams_copy(worker_of(executor)->streams, to, from, r->sent[peer]));
            continue;
        }
        r->sends[count] = (weft_message){peer, from, r->sent[peer]};
        r->receives[count++] = (weft_message){peer, to, r->received[peer]};
    }
    return count ? weft_carrier_transfer(executor, r->sends, count, r->receives, count) : NULL;
}

static weft_status climb_asked(const weft_executor *executor, route *r, void *from, void *to) {
    memcpy(r->asked.ids, r->found.asked, (size_t)r->found.asked_count * sizeof *r->asked.ids);
    return climb(executor, &r->asked, r->found.asked_count, from, to);
}

typedef struct fetch_state {
    route route;
    int64_t *ids; /* this rank's own; pinned */
    size_t fetched_at;
    ladder arrange;
} fetch_state;

static weft_status prepare_fetch(weft_executor *executor, weft_arena *arena) {
    const weft_worker *worker = worker_of(executor);
    fetch_state *s;
    WEFT_TRY_NEW(arena, s, 1);
    executor->state = s;
    route *r = &s->route;
    WEFT_TRY(prepare_route(executor, arena, &weft_op_gather, executor->inputs, r));
    int64_t count = r->ids.most_own;
    size_t answers = (size_t)r->ids.most_received * r->row_bytes;
    size_t fetched = (size_t)count * r->row_bytes;
    s->fetched_at = reserve(executor, fetched);
    WEFT_TRY(allocate_ids(executor, arena, count, &s->ids));
    if (!worker->carrier->library) {
        WEFT_TRY(worker->device.driver->allocate_pinned(arena, answers, &r->outgoing));
        WEFT_TRY(worker->device.driver->allocate_pinned(arena, fetched, &r->incoming));
    }
    return prepare_ladder(executor, arena, &weft_op_gather, executor->inputs, count, count,
                          &s->arrange);
}

static weft_status run_fetch(weft_executor *executor) {
    weft_streams *streams = worker_of(executor)->streams;
    fetch_state *s = executor->state;
    route *r = &s->route;
    int64_t count = r->ids.most_own;
    char *answers = scratch_at(executor, r->asked_at);
    char *fetched = scratch_at(executor, s->fetched_at);
    WEFT_TRY(weft_streams_copy(streams, s->ids, executor->inputs[1].tensor.data,
                               (size_t)count * sizeof *s->ids));
    WEFT_TRY(weft_streams_drain(streams));
    WEFT_TRY(weft_tables_ask(&r->ids, s->ids, r->host_scratch, &r->found));
    WEFT_TRY(climb_asked(executor, r, executor->inputs[0].tensor.data, answers));
    WEFT_TRY(move_rows(executor, r, true, answers, fetched));
    const weft_tagged_id *sorted = r->found.sorted;
    for (int64_t k = 0, distinct = 0; k < count; k++) {
        distinct += k && sorted[k].id != sorted[k - 1].id;
        s->arrange.ids[sorted[k].tag] = distinct;
    }
    return climb(executor, &s->arrange, count, fetched, executor->outputs[0].tensor.data);
}

const weft_kernel_def weft_carried_fetch = {
    .op = &weft_op_fetch_rows, .needs_host = true, .prepare = prepare_fetch, .run = run_fetch};

typedef struct delivery_state {
    route route;
    weft_rows own; /* a head */
} delivery_state;

static weft_status prepare_delivery(weft_executor *executor, weft_arena *arena) {
    delivery_state *s;
    WEFT_TRY_NEW(arena, s, 1);
    executor->state = s;
    WEFT_TRY(allocate_head(executor, arena, executor->inputs, &s->own));
    return prepare_route(executor, arena, &weft_op_scatter_rows, executor->outputs, &s->route);
}

static weft_status run_delivery(weft_executor *executor) {
    weft_streams *streams = worker_of(executor)->streams;
    delivery_state *s = executor->state;
    route *r = &s->route;
    bool silent = ((const weft_exchange_attributes *)executor->attributes)->silent;
    char *arrived = scratch_at(executor, r->asked_at), *sum = executor->outputs[0].tensor.data;
    WEFT_TRY(weft_streams_copy(streams, s->own.count, executor->inputs[0].tensor.data,
                               head_bytes(s->own.capacity)));
    WEFT_TRY(weft_streams_drain(streams));
    WEFT_TRY(weft_tables_announce(&r->ids, s->own.ids, silent ? 0 : *s->own.count, r->host_scratch,
                                  &r->found));
    WEFT_TRY(move_rows(executor, r, false, weft_operand_rows(executor->inputs).values, arrived));
    size_t used = (size_t)r->found.asked_count * r->row_bytes;
    if (!used)
        return streams->driver->clear(streams->compute, sum, head_bytes(0));
    /* The ids that fill the rung add zeros. */
    size_t filling = (size_t)rung_for(&r->asked, r->found.asked_count)->ids * r->row_bytes - used;
    if (filling)
        WEFT_TRY(streams->driver->clear(streams->compute, arrived + used, filling));
    return climb_asked(executor, r, arrived, sum);
}

const weft_kernel_def weft_carried_delivery = {
    .op = &weft_op_reduce_scatter,
    .on_rows = true,
    .needs_host = true,
    .prepare = prepare_delivery,
    .run = run_delivery,
};
