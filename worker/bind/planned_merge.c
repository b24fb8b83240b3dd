/* Summing selected rows over ranks in exchanges of planned sizes, so that the host never learns a
 * count, and the step can be captured. All tables share one all-gather, and each goes the way that
 * moves fewer bytes:
 *
 *   gathered   Each rank gets all ranks' rows, at their full capacity, and adds them in rank order.
 *   reduced    The ranks gather only their ids, and each spreads its rows over the union of those.
 *              An all-reduce sums the union's full capacity. This suits a table that is short
 *              beside the batch.
 *
 * Either way all ranks get the same bits. The device's own sum of selected rows does all the work
 * on ids. */
#include "worker/bind/planned_merge.h"

#include "core/carver.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "worker/groups.h"

/* Offsets count bytes in the scratch. */
typedef struct table_merge {
    bool is_reduced;
    size_t offset;        /* of what rank 0 contributes */
    weft_executor unite;  /* sums what the ranks contribute */
    weft_executor spread; /* if reduced: adds this rank's rows to zeros at the united ids */
} table_merge;

/* The scratch starts with a slot for each rank, in which it has room for each table. */
typedef struct merge {
    table_merge *tables;
    size_t *slot_bytes; /* by rank, and all equal */
    size_t zeros, inner_scratch;
    weft_span *spans;
} merge;

static weft_comm *group_of(const weft_executor *executor) {
    return weft_worker_exchange_group(executor->context, executor);
}

static bool has_planned_sizes(const weft_executor *executor) {
    return ((const weft_exchange_attributes *)executor->attributes)->bounds != NULL;
}

static bool is_empty(const weft_operand *x) {
    return weft_shape_count(&x->tensor.shape) == 0;
}

/* Selected rows like x, with another capacity. With `only_ids` they have one column, whose numbers
 * mean nothing; the count and the ids lie as they do at any width. */
static weft_operand rows_like(const weft_operand *x, int64_t capacity, bool only_ids) {
    weft_operand rows = {x->tensor, .capacity = capacity, .kind = WEFT_ROWS};
    if (only_ids)
        rows.tensor.shape = WEFT_SHAPE(x->tensor.shape.dims[0], 1);
    return rows;
}

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

/* `operands` are the terms, and then the sum. */
static weft_status prepare_sum(const weft_executor *executor, weft_arena *arena,
                               weft_operand *operands, int terms, weft_executor *sum) {
    const weft_worker *worker = executor->context;
    *sum =
        (weft_executor){&weft_op_sum, NULL, operands, operands + terms, terms, .output_count = 1};
    return weft_device_attach(&worker->device, sum, arena);
}

static weft_status prepare_table(const weft_executor *executor, weft_arena *arena, int table,
                                 weft_carver *slot, table_merge *m) {
    int ranks = weft_comm_size(group_of(executor));
    const int64_t *capacities =
        ((const weft_exchange_attributes *)executor->attributes)->bounds + (int64_t)table * ranks;
    const weft_operand *own = &executor->inputs[table], *merged = &executor->outputs[table];
    weft_operand *operands;
    int64_t most = 0;
    for (int r = 0; r < ranks; r++)
        most = capacities[r] > most ? capacities[r] : most;
    m->is_reduced = 2 * merged->capacity < ranks * most;
    m->offset = slot->used;
    weft_operand largest = rows_like(own, most, m->is_reduced);
    weft_carve(slot, weft_operand_bytes(&largest));

    WEFT_TRY_NEW(arena, operands, ranks + 1);
    for (int r = 0; r <= ranks; r++)
        operands[r] = rows_like(own, r < ranks ? capacities[r] : merged->capacity, m->is_reduced);
    WEFT_TRY(prepare_sum(executor, arena, operands, ranks, &m->unite));
    if (!m->is_reduced)
        return NULL;
    WEFT_TRY_NEW(arena, operands, 3);
    operands[0] = rows_like(own, own->capacity, false);
    operands[1] = operands[2] = rows_like(own, merged->capacity, false);
    return prepare_sum(executor, arena, operands, 2, &m->spread);
}

static weft_status prepare(weft_executor *executor, weft_arena *arena) {
    int ranks = weft_comm_size(group_of(executor));
    size_t zero_bytes = 0, inner_bytes = 0;
    weft_carver slot = {0}, scratch = {0};
    merge *m;
    WEFT_TRY_NEW(arena, m, 1);
    WEFT_TRY_NEW(arena, m->tables, executor->output_count);
    WEFT_TRY_NEW(arena, m->spans, executor->output_count);
    WEFT_TRY_NEW(arena, m->slot_bytes, ranks);
    for (int t = 0; t < executor->output_count; t++) {
        table_merge *table = &m->tables[t];
        if (is_empty(&executor->outputs[t]))
            continue;
        WEFT_TRY(prepare_table(executor, arena, t, &slot, table));
        if (table->is_reduced)
            zero_bytes = larger(zero_bytes, weft_operand_bytes(&executor->outputs[t]));
        inner_bytes =
            larger(inner_bytes, larger(table->unite.scratch_bytes, table->spread.scratch_bytes));
    }
    for (int r = 0; r < ranks; r++)
        m->slot_bytes[r] = slot.used;
    m->zeros = scratch.used = (size_t)ranks * slot.used;
    weft_carve(&scratch, zero_bytes);
    m->inner_scratch = scratch.used;
    executor->scratch_bytes = scratch.used + inner_bytes;
    executor->state = m;
    return NULL;
}

static char *contribution(const weft_executor *executor, const table_merge *table, int rank) {
    const merge *m = executor->state;
    return (char *)executor->scratch + (size_t)rank * m->slot_bytes[0] + table->offset;
}

static weft_status gather(const weft_executor *executor) {
    const merge *m = executor->state;
    weft_comm *group = group_of(executor);
    int rank = weft_comm_rank(group);
    for (int t = 0; t < executor->input_count; t++) {
        const weft_operand *own = &executor->inputs[t];
        size_t bytes = m->tables[t].is_reduced ? (size_t)(1 + own->capacity) * sizeof(int64_t)
                                               : weft_operand_bytes(own);
        if (!is_empty(own))
            WEFT_TRY(weft_comm_copy_bytes(group, contribution(executor, &m->tables[t], rank),
                                          own->tensor.data, bytes));
    }
    if (!m->slot_bytes[0])
        return NULL;
    return weft_comm_all_gather(group, contribution(executor, &(table_merge){0}, rank),
                                executor->scratch, m->slot_bytes);
}

static weft_status run_sum(const weft_executor *executor, weft_executor *sum, void *result) {
    sum->outputs[0].tensor.data = result;
    sum->scratch = (char *)executor->scratch + ((const merge *)executor->state)->inner_scratch;
    sum->origin = executor->origin;
    return sum->kernel->run(sum);
}

/* Gives the output the united ids, with this rank's rows and zeros for the others. */
static weft_status spread(const weft_executor *executor, int t, weft_span *values) {
    const weft_worker *worker = executor->context;
    const merge *m = executor->state;
    table_merge *table = &m->tables[t];
    weft_operand *terms = table->spread.inputs;
    terms[0].tensor.data = executor->inputs[t].tensor.data;
    terms[1].tensor.data = (char *)executor->scratch + m->zeros;
    weft_rows zeros = weft_operand_rows(&terms[1]);
    WEFT_TRY(run_sum(executor, &table->unite, terms[1].tensor.data));
    WEFT_TRY(worker->device.driver->clear(executor->stream, zeros.values,
                                          (size_t)zeros.capacity * weft_row_bytes(&zeros)));
    *values =
        (weft_span){weft_operand_rows(&executor->outputs[t]).values, zeros.capacity * zeros.width};
    return run_sum(executor, &table->spread, executor->outputs[t].tensor.data);
}

static weft_status start(weft_executor *executor) {
    const merge *m = executor->state;
    int reduced = 0;
    WEFT_TRY(gather(executor));
    for (int t = 0; t < executor->output_count; t++) {
        table_merge *table = &m->tables[t];
        if (is_empty(&executor->outputs[t]))
            continue;
        for (int r = 0; r < table->unite.input_count; r++)
            table->unite.inputs[r].tensor.data = contribution(executor, table, r);
        WEFT_TRY(table->is_reduced
                     ? spread(executor, t, &m->spans[reduced++])
                     : run_sum(executor, &table->unite, executor->outputs[t].tensor.data));
    }
    executor->completion = 0;
    return reduced
               ? weft_comm_all_reduce_start(group_of(executor), m->spans, reduced,
                                            executor->inputs[0].tensor.dtype, &executor->completion)
               : NULL;
}

static weft_status wait_for_sum(weft_executor *executor) {
    return weft_comm_wait(group_of(executor), executor->completion);
}

const weft_kernel_def weft_planned_merge_kernel = {
    .op = &weft_op_all_reduce,
    .on_rows = true,
    .supports = has_planned_sizes,
    .prepare = prepare,
    .run = start,
    .wait = wait_for_sum,
};
