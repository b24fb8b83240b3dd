/* Kernels that hand a plan's collectives to comm/. */
#include <string.h>

#include "comm/merge.h"
#include "ops/exchange.h"
#include "worker/internal.h"

/* A sum does not care about the order of elements, so long as all ranks have the same: see
 * weft_program.exchange_fingerprint. */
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
    return weft_comm_all_reduce_start(executor->context, spans, executor->output_count, dtype,
                                      &executor->completion);
}

static weft_status wait_all_reduce(weft_executor *executor) {
    return weft_comm_wait(executor->context, executor->completion);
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
        weft_merge_scratch_bytes(executor->context, executor->output_count, capacity);
    return NULL;
}

static weft_status start_merge(weft_executor *executor) {
    int count = executor->output_count;
    weft_rows *own = executor->scratch, *merged = own + count;
    for (int i = 0; i < count; i++) {
        own[i] = weft_operand_rows(&executor->inputs[i]);
        merged[i] = weft_operand_rows(&executor->outputs[i]);
    }
    return weft_merge_start(executor->context, own, merged, count, merged + count,
                            &executor->completion);
}

static const weft_kernel_def merge = {
    .op = &weft_op_all_reduce,
    .on_rows = true,
    .prepare = prepare_merge,
    .run = start_merge,
    .wait = wait_all_reduce,
};

/* Scratch holds two sizes for each rank, then the ranks' shares one after another. */
static weft_status prepare_all_gather(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    size_t ranks = (size_t)weft_comm_size(executor->context);
    executor->scratch_bytes = 2 * ranks * sizeof(size_t) + weft_operand_bytes(executor->outputs);
    return NULL;
}

static weft_status run_all_gather(weft_executor *executor) {
    weft_comm *comm = executor->context;
    int ranks = weft_comm_size(comm);
    size_t runs = (size_t)((const weft_exchange_attributes *)executor->attributes)->runs;
    size_t own = weft_operand_bytes(executor->inputs),
           whole = weft_operand_bytes(executor->outputs);
    size_t *words = executor->scratch, *shares = words + ranks;
    char *from = (char *)(shares + ranks), *to = executor->outputs[0].tensor.data;
    if (whole == 0)
        return NULL;
    for (int r = 0; r < ranks; r++)
        words[r] = sizeof own;
    WEFT_TRY(weft_comm_all_gather(comm, &own, shares, words));
    WEFT_TRY(weft_comm_all_gather(comm, executor->inputs[0].tensor.data, from, shares));
    for (int r = 0; r < ranks; r++) {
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

static const weft_kernel_def *const kernels[] = {&all_reduce, &merge, &all_gather, NULL};

const weft_backend weft_exchange_backend = {.name = "exchange", .kernels = kernels};
