/* The kernels that exchange dense tensors. Each hands its operands to a group of comm/, whose
 * transport knows whether they are the host's memory or a device's.
 *
 * A sum is always waited for at its first reader. Each other exchange has two kernels: one that is
 * waited for likewise, where the group overlaps, and one that is done when it returns. */
#include "worker/bind/exchange.h"

#include "graph/unroll.h"
#include "ops/exchange.h"
#include "worker/bind/exchange_rows.h"
#include "worker/bind/planned_merge.h"
#include "worker/groups.h"

static weft_comm *group_of(const weft_executor *executor) {
    return weft_worker_exchange_group(executor->context, executor);
}

static bool overlaps(const weft_executor *executor) {
    return weft_comm_overlaps(group_of(executor));
}

static weft_status wait_for_exchange(weft_executor *executor) {
    return weft_comm_wait(group_of(executor), executor->completion);
}

/* ---- All-reduce ---- */

/* A sum does not care about the order of elements, so long as all ranks have the same: see
 * weft_program.exchange_fingerprints. */
static weft_status prepare_all_reduce(weft_executor *executor, weft_arena *arena) {
    for (int i = 0; i < executor->output_count; i++) {
        executor->outputs[i].layout = executor->inputs[i].layout;
        executor->outputs[i].overwrites = i < 32 ? 1U << i : 0;
    }
    WEFT_TRY_POINTER(executor->state =
                         weft_arena_alloc(arena, executor->output_count, sizeof(weft_span)));
    return NULL;
}

/* The inputs' memory may be reused as soon as this returns, so the sum works in the outputs. */
static weft_status start_all_reduce(weft_executor *executor) {
    weft_comm *group = group_of(executor);
    weft_span *spans = executor->state;
    weft_dtype dtype = executor->inputs[0].tensor.dtype;
    for (int i = 0; i < executor->output_count; i++) {
        size_t bytes = weft_operand_bytes(&executor->outputs[i]);
        spans[i] = (weft_span){executor->outputs[i].tensor.data,
                               (int64_t)(bytes / weft_dtype_size(dtype))};
        WEFT_TRY(
            weft_comm_copy_bytes(group, spans[i].data, executor->inputs[i].tensor.data, bytes));
    }
    return weft_comm_all_reduce_start(group, spans, executor->output_count, dtype,
                                      &executor->completion);
}

static const weft_kernel_def all_reduce = {
    .op = &weft_op_all_reduce,
    .takes_layouts = true,
    .prepare = prepare_all_reduce,
    .run = start_all_reduce,
    .wait = wait_for_exchange,
};

/* ---- All-gather and reduce-scatter ----
 *
 * The whole tensor is [runs, bounds[ranks], unit]. With several runs a rank's share is not in one
 * piece there, so the shares are packed in the scratch, one after another. */

static const weft_operand *whole_of(const weft_executor *executor) {
    return executor->op == &weft_op_all_gather ? executor->outputs : executor->inputs;
}

/* Packs the shares before a reduce-scatter, or unpacks them after an all-gather. */
static weft_status repack(const weft_executor *executor) {
    const weft_exchange_attributes *a = executor->attributes;
    const weft_tensor *whole = &whole_of(executor)->tensor;
    size_t runs = (size_t)a->runs, unit = (size_t)a->unit * weft_dtype_size(whole->dtype);
    int ranks = weft_comm_size(group_of(executor));
    for (int r = 0; r < ranks; r++) {
        size_t start = (size_t)a->bounds[r] * unit, stride = (size_t)a->bounds[ranks] * unit;
        size_t length = (size_t)a->bounds[r + 1] * unit - start;
        char *strided = (char *)whole->data + start,
             *packed = (char *)executor->scratch + start * runs;
        weft_copy_runs pack = {packed, strided, length, runs, length, stride};
        weft_copy_runs unpack = {strided, packed, length, runs, stride, length};
        WEFT_TRY(weft_comm_copy(group_of(executor),
                                executor->op == &weft_op_all_gather ? unpack : pack));
    }
    return NULL;
}

/* The state is the size of each rank's share. */
static weft_status prepare_all_gather(weft_executor *executor, weft_arena *arena) {
    const weft_exchange_attributes *a = executor->attributes;
    size_t unit = (size_t)a->unit * weft_dtype_size(executor->inputs[0].tensor.dtype), *shares;
    int ranks = weft_comm_size(group_of(executor));
    WEFT_TRY_NEW(arena, shares, ranks);
    for (int r = 0; r < ranks; r++)
        shares[r] = (size_t)(a->runs * (a->bounds[r + 1] - a->bounds[r])) * unit;
    executor->state = shares;
    executor->scratch_bytes = a->runs > 1 ? weft_operand_bytes(executor->outputs) : 0;
    return NULL;
}

static weft_status start_all_gather(weft_executor *executor) {
    void *all = executor->scratch_bytes ? executor->scratch : executor->outputs[0].tensor.data;
    if (weft_operand_bytes(executor->outputs) == 0)
        return NULL;
    return weft_comm_all_gather_start(group_of(executor), executor->inputs[0].tensor.data, all,
                                      executor->state, &executor->completion);
}

static weft_status finish_all_gather(weft_executor *executor) {
    WEFT_TRY(wait_for_exchange(executor));
    return executor->scratch_bytes ? repack(executor) : NULL;
}

static weft_status run_all_gather(weft_executor *executor) {
    WEFT_TRY(start_all_gather(executor));
    return finish_all_gather(executor);
}

static const weft_kernel_def overlapped_all_gather = {.op = &weft_op_all_gather,
                                                      .supports = overlaps,
                                                      .prepare = prepare_all_gather,
                                                      .run = start_all_gather,
                                                      .wait = finish_all_gather};
static const weft_kernel_def all_gather = {
    .op = &weft_op_all_gather, .prepare = prepare_all_gather, .run = run_all_gather};

/* The host's transports read the runs where they lie, so only a device packs them. */
static weft_status prepare_reduce_scatter(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    const weft_exchange_attributes *a = executor->attributes;
    executor->scratch_bytes =
        executor->stream && a->runs > 1 ? weft_operand_bytes(executor->inputs) : 0;
    return NULL;
}

static weft_status start_reduce_scatter(weft_executor *executor) {
    const weft_exchange_attributes *a = executor->attributes;
    const weft_tensor *terms = &executor->inputs[0].tensor;
    void *own = executor->outputs[0].tensor.data;
    if (!executor->scratch_bytes)
        return weft_comm_reduce_scatter_start(group_of(executor), terms->data, own, a->runs,
                                              a->bounds, a->unit, terms->dtype,
                                              &executor->completion);
    WEFT_TRY(repack(executor));
    return weft_comm_reduce_scatter_start(group_of(executor), executor->scratch, own, 1, a->bounds,
                                          a->runs * a->unit, terms->dtype, &executor->completion);
}

static const weft_kernel_def overlapped_reduce_scatter = {.op = &weft_op_reduce_scatter,
                                                          .supports = overlaps,
                                                          .prepare = prepare_reduce_scatter,
                                                          .run = start_reduce_scatter,
                                                          .wait = wait_for_exchange};
static const weft_kernel_def reduce_scatter = {
    .op = &weft_op_reduce_scatter, .prepare = prepare_reduce_scatter, .run = start_reduce_scatter};

/* ---- Transfers between pipeline stages ---- */

static weft_status prepare_transfer(weft_executor *executor, weft_arena *arena) {
    int count = executor->input_count + executor->output_count;
    WEFT_TRY_POINTER(executor->state = weft_arena_alloc(arena, count, sizeof(weft_message)));
    return NULL;
}

static weft_status start_transfer(weft_executor *executor) {
    const int64_t *peers = ((const weft_transfer_attributes *)executor->attributes)->peers;
    weft_message *messages = executor->state;
    int sends = executor->input_count;
    for (int i = 0; i < sends + executor->output_count; i++) {
        const weft_operand *x = weft_executor_operand(executor, i);
        messages[i] = (weft_message){(int)peers[i], x->tensor.data, weft_operand_bytes(x)};
    }
    return weft_comm_transfer_start(group_of(executor), messages, sends, messages + sends,
                                    executor->output_count, &executor->completion);
}

static const weft_kernel_def overlapped_transfer = {.op = &weft_op_transfer,
                                                    .supports = overlaps,
                                                    .prepare = prepare_transfer,
                                                    .run = start_transfer,
                                                    .wait = wait_for_exchange};
static const weft_kernel_def overlapped_transfer_rows = {.op = &weft_op_transfer,
                                                         .on_rows = true,
                                                         .supports = overlaps,
                                                         .prepare = prepare_transfer,
                                                         .run = start_transfer,
                                                         .wait = wait_for_exchange};
static const weft_kernel_def transfer = {
    .op = &weft_op_transfer, .prepare = prepare_transfer, .run = start_transfer};
static const weft_kernel_def transfer_rows = {
    .op = &weft_op_transfer, .on_rows = true, .prepare = prepare_transfer, .run = start_transfer};

static const weft_kernel_def *const kernels[] = {&all_reduce,
                                                 &overlapped_all_gather,
                                                 &all_gather,
                                                 &overlapped_reduce_scatter,
                                                 &reduce_scatter,
                                                 &overlapped_transfer,
                                                 &transfer,
                                                 &overlapped_transfer_rows,
                                                 &transfer_rows,
                                                 &weft_planned_merge_kernel,
                                                 &weft_merge_rows_kernel,
                                                 &weft_fetch_rows_kernel,
                                                 &weft_deliver_rows_kernel,
                                                 NULL};

const weft_backend weft_exchange_backend = {.name = "exchange", .kernels = kernels};

bool weft_exchange_holds_inputs(const weft_executor *executor) {
    const weft_kernel_def *kernel = executor->kernel;
    return kernel == &overlapped_transfer || kernel == &overlapped_transfer_rows ||
           (kernel == &overlapped_reduce_scatter && !executor->scratch_bytes);
}

bool weft_exchange_holds_memory(const weft_executor *executor) {
    const weft_kernel_def *kernel = executor->kernel;
    return weft_exchange_holds_inputs(executor) ||
           (executor->scratch_bytes &&
            (kernel == &overlapped_all_gather || kernel == &overlapped_reduce_scatter));
}
