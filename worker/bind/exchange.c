/* Kernels that hand a plan's collectives to comm/. */
#include "worker/bind/exchange.h"

#include <string.h>

#include "comm/rows/merge.h"
#include "ops/exchange.h"
#include "worker/state.h"

static const weft_exchange_attributes *attributes_of(const weft_executor *executor) {
    return executor->attributes;
}

static weft_comm *group_of(const weft_executor *executor) {
    return ((weft_comm *const *)executor->context)[attributes_of(executor)->mesh_axis];
}

/* A sum does not care about the order of elements, so long as all ranks have the same: see
 * weft_program.exchange_fingerprints. */
static weft_status prepare_all_reduce(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    for (int i = 0; i < executor->output_count; i++) {
        executor->outputs[i].layout = executor->inputs[i].layout;
        executor->outputs[i].overwrites = i < 32 ? 1U << i : 0;
    }
    executor->scratch_bytes = (size_t)executor->output_count * sizeof(weft_span);
    return NULL;
}

static weft_status start_all_reduce(weft_executor *executor) {
    weft_span *spans = executor->scratch;
    weft_dtype dtype = executor->inputs[0].tensor.dtype;
    for (int i = 0; i < executor->output_count; i++) {
        const weft_operand *output = &executor->outputs[i];
        size_t bytes = weft_operand_bytes(output);
        if (output->request != WEFT_IN_PLACE)
            memcpy(output->tensor.data, executor->inputs[i].tensor.data, bytes);
        spans[i] = (weft_span){output->tensor.data, (int64_t)(bytes / weft_dtype_size(dtype))};
    }
    return weft_comm_all_reduce_start(group_of(executor), spans, executor->output_count, dtype,
                                      &executor->completion);
}

static weft_status wait_all_reduce(weft_executor *executor) {
    return weft_comm_wait(group_of(executor), executor->completion);
}

static const weft_kernel_def all_reduce = {
    .op = &weft_op_all_reduce,
    .takes_layouts = true,
    .prepare = prepare_all_reduce,
    .run = start_all_reduce,
    .wait = wait_all_reduce,
};

/* Scratch holds views of the inputs and of the outputs, then what the merge needs. */
static weft_status prepare_merge(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    int64_t capacity = 0;
    for (int i = 0; i < executor->output_count; i++)
        capacity += executor->outputs[i].capacity;
    executor->scratch_bytes =
        2 * (size_t)executor->output_count * sizeof(weft_rows) +
        weft_merge_scratch_bytes(group_of(executor), executor->output_count, capacity);
    return NULL;
}

static weft_status start_merge(weft_executor *executor) {
    int count = executor->output_count;
    weft_rows *own = executor->scratch, *merged = own + count;
    for (int i = 0; i < count; i++) {
        own[i] = weft_operand_rows(&executor->inputs[i]);
        merged[i] = weft_operand_rows(&executor->outputs[i]);
    }
    return weft_merge_start(group_of(executor), own, merged, count, merged + count,
                            &executor->completion);
}

static const weft_kernel_def merge = {
    .op = &weft_op_all_reduce,
    .on_rows = true,
    .prepare = prepare_merge,
    .run = start_merge,
    .wait = wait_all_reduce,
};

/* Scratch holds a size for each rank and, unless they lie so in the result, the ranks' shares one
 * after another. */
static weft_status prepare_all_gather(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->scratch_bytes =
        (size_t)weft_comm_size(group_of(executor)) * sizeof(size_t) +
        (attributes_of(executor)->runs > 1 ? weft_operand_bytes(executor->outputs) : 0);
    return NULL;
}

static weft_status run_all_gather(weft_executor *executor) {
    const weft_exchange_attributes *a = attributes_of(executor);
    int ranks = weft_comm_size(group_of(executor));
    size_t runs = (size_t)a->runs, whole = weft_operand_bytes(executor->outputs);
    size_t unit = (size_t)a->unit * weft_dtype_size(executor->inputs[0].tensor.dtype);
    size_t *shares = executor->scratch;
    char *to = executor->outputs[0].tensor.data, *from = runs > 1 ? (char *)(shares + ranks) : to;
    if (whole == 0)
        return NULL;
    for (int r = 0; r < ranks; r++)
        shares[r] = runs * (size_t)(a->bounds[r + 1] - a->bounds[r]) * unit;
    WEFT_TRY(
        weft_comm_all_gather(group_of(executor), executor->inputs[0].tensor.data, from, shares));
    for (int r = 0; r < ranks && runs > 1; r++) {
        size_t length = shares[r] / runs;
        for (size_t run = 0; run < runs; run++, from += length)
            memcpy(to + run * (whole / runs), from, length);
        to += length;
    }
    return NULL;
}

static const weft_kernel_def all_gather = {
    .op = &weft_op_all_gather,
    .prepare = prepare_all_gather,
    .run = run_all_gather,
};

static weft_status run_reduce_scatter(weft_executor *executor) {
    const weft_exchange_attributes *a = attributes_of(executor);
    const weft_tensor *terms = &executor->inputs[0].tensor;
    return weft_comm_reduce_scatter(group_of(executor), terms->data,
                                    executor->outputs[0].tensor.data, a->runs, a->bounds, a->unit,
                                    terms->dtype);
}

static const weft_kernel_def reduce_scatter = {.op = &weft_op_reduce_scatter,
                                               .run = run_reduce_scatter};

weft_table_exchange weft_table_exchange_of(const weft_executor *executor, weft_comm *group) {
    const weft_exchange_attributes *a = attributes_of(executor);
    int64_t ranks = weft_comm_size(group), rank = weft_comm_rank(group);
    int64_t height = a->bounds[rank + 1] - a->bounds[rank];
    bool fetches = executor->op == &weft_op_fetch_rows;
    int64_t own = fetches ? weft_shape_count(&executor->inputs[1].tensor.shape) : 0;
    /* Ids that are not split come from every rank. A full capacity says nothing of their number. */
    int64_t most = own == a->runs ? ranks * own : a->runs;
    if (most > ranks * height || (!fetches && a->runs == a->bounds[ranks]))
        most = ranks * height;
    size_t row_bytes = (size_t)a->unit * weft_dtype_size(executor->inputs[0].tensor.dtype);
    return (weft_table_exchange){group, a->bounds, row_bytes, own, most};
}

static weft_status prepare_table(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    weft_table_exchange exchange = weft_table_exchange_of(executor, group_of(executor));
    executor->scratch_bytes = weft_tables_scratch_bytes(&exchange);
    return NULL;
}

static weft_status run_fetch_rows(weft_executor *executor) {
    weft_table_exchange exchange = weft_table_exchange_of(executor, group_of(executor));
    return weft_tables_fetch(&exchange, executor->inputs[0].tensor.data,
                             executor->inputs[1].tensor.data, executor->outputs[0].tensor.data,
                             executor->scratch);
}

static const weft_kernel_def fetch_rows = {
    .op = &weft_op_fetch_rows, .prepare = prepare_table, .run = run_fetch_rows};

static weft_status run_route_rows(weft_executor *executor) {
    weft_table_exchange exchange = weft_table_exchange_of(executor, group_of(executor));
    weft_rows own = weft_operand_rows(executor->inputs), sum = weft_operand_rows(executor->outputs);
    return weft_tables_route(&exchange, attributes_of(executor)->silent ? NULL : &own, &sum,
                             executor->scratch);
}

static const weft_kernel_def route_rows = {.op = &weft_op_reduce_scatter,
                                           .on_rows = true,
                                           .prepare = prepare_table,
                                           .run = run_route_rows};

static weft_status prepare_transfer(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->scratch_bytes =
        (size_t)(executor->input_count + executor->output_count) * sizeof(weft_message);
    return NULL;
}

static weft_status run_transfer(weft_executor *executor) {
    const int64_t *peers = ((const weft_transfer_attributes *)executor->attributes)->peers;
    weft_comm *const *groups = executor->context;
    weft_message *messages = executor->scratch;
    int sends = executor->input_count;
    for (int i = 0; i < sends + executor->output_count; i++) {
        const weft_operand *x = i < sends ? &executor->inputs[i] : &executor->outputs[i - sends];
        messages[i] = (weft_message){(int)peers[i], x->tensor.data, weft_operand_bytes(x)};
    }
    return weft_comm_transfer(groups[WEFT_PIPELINE_AXIS], messages, sends, messages + sends,
                              executor->output_count);
}

static const weft_kernel_def transfer = {
    .op = &weft_op_transfer, .prepare = prepare_transfer, .run = run_transfer};
static const weft_kernel_def transfer_rows = {
    .op = &weft_op_transfer, .on_rows = true, .prepare = prepare_transfer, .run = run_transfer};

static const weft_kernel_def *const kernels[] = {&all_reduce,     &merge,         &all_gather,
                                                 &reduce_scatter, &fetch_rows,    &route_rows,
                                                 &transfer,       &transfer_rows, NULL};

const weft_backend weft_exchange_backend = {.name = "exchange", .kernels = kernels};
