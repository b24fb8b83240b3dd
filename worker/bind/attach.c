/* The cache of prepared kernels. Equal layers of one plan share an entry, and so do the nodes of
 * plans for other shapes wherever they still fit. */
#include "worker/bind/attach.h"

#include <string.h>

#include "ops/custom.h"
#include "worker/bind/custom.h"

/* The key is all that `prepare` can see, as whole words so that it has no padding. */
typedef struct executor_key {
    uint64_t op, forward, has_backward, input_count, allows_tf32;
} executor_key;

typedef struct operand_key {
    uint64_t dtype, kind, capacity, rank, layout, is_variable, may_prepack, only_for_backward,
        request;
    int64_t dims[WEFT_MAX_RANK];
} operand_key;

static weft_status make_key(weft_arena *scratch, const weft_executor *executor,
                            const weft_bound *forward, weft_bytes *key) {
    int count = executor->input_count + executor->output_count;
    size_t attributes_size = executor->op->attributes_size;
    size_t size = sizeof(executor_key) + (size_t)count * sizeof(operand_key) + attributes_size;
    executor_key *head = weft_arena_alloc(scratch, 1, size);
    WEFT_TRY_POINTER(head);
    *head = (executor_key){(uintptr_t)executor->op, forward ? (uintptr_t)forward->preparation : 0,
                           executor->has_backward, (uint64_t)executor->input_count,
                           executor->allows_tf32};
    operand_key *operands = (operand_key *)(head + 1);
    for (int i = 0; i < count; i++) {
        const weft_operand *operand = weft_executor_operand(executor, i);
        const weft_shape *shape = &operand->tensor.shape;
        operands[i] = (operand_key){operand->tensor.dtype,
                                    operand->kind,
                                    (uint64_t)operand->capacity,
                                    (uint64_t)shape->rank,
                                    (uintptr_t)operand->layout,
                                    operand->is_variable,
                                    operand->may_prepack,
                                    operand->only_for_backward,
                                    operand->request,
                                    {0}};
        memcpy(operands[i].dims, shape->dims, (size_t)shape->rank * sizeof shape->dims[0]);
    }
    if (attributes_size)
        memcpy(operands + count, executor->attributes, attributes_size);
    *key = (weft_bytes){(const uint8_t *)head, size};
    return NULL;
}

static weft_status prepare(weft_worker *worker, const weft_executor *offer, weft_executor **entry) {
    weft_arena *arena = worker->arena;
    weft_executor *made = weft_arena_copy(arena, offer, 1, sizeof *offer);
    WEFT_TRY_POINTER(made);
    made->inputs = weft_arena_copy(arena, offer->inputs, offer->input_count, sizeof(weft_operand));
    made->outputs =
        weft_arena_copy(arena, offer->outputs, offer->output_count, sizeof(weft_operand));
    WEFT_TRY_POINTER(made->inputs && made->outputs);
    *entry = made;
    return weft_device_attach(&worker->device, made, arena);
}

static weft_status attach(weft_worker *worker, weft_arena *scratch, weft_bound *bound,
                          const weft_bound *forward) {
    weft_executor *executor = &bound->executor;
    weft_bytes key;
    executor->forward = forward ? &forward->executor : NULL;
    executor->allows_tf32 = executor->op->factors && bound->node && bound->node->allows_tf32;
    if (weft_as_custom(executor->op))
        return weft_attach_custom(worker, bound);
    WEFT_TRY(make_key(scratch, executor, forward, &key));
    weft_executor *entry = weft_table_get(&worker->preparations, key.data, key.size);
    if (!entry) {
        WEFT_TRY(prepare(worker, executor, &entry));
        /* An asynchronous kernel uses its state from its run to its wait, so it shares none. */
        if (!entry->kernel->wait)
            WEFT_TRY(
                weft_table_put(worker->arena, &worker->preparations, key.data, key.size, entry));
    }
    for (int i = 0; i < executor->input_count; i++)
        executor->inputs[i] = entry->inputs[i];
    for (int i = 0; i < executor->output_count; i++)
        executor->outputs[i] = entry->outputs[i];
    executor->threads = entry->threads;
    executor->stream = entry->stream;
    executor->origin = bound->node ? bound->node->origin : "a copy";
    executor->kernel = entry->kernel;
    executor->context = entry->context;
    executor->state = entry->state;
    executor->scratch_bytes = entry->scratch_bytes;
    bound->preparation = entry;
    return NULL;
}

weft_status weft_worker_attach(weft_worker *worker, weft_bound *bound, const weft_bound *forward) {
    weft_arena scratch = {0};
    weft_status status = attach(worker, &scratch, bound, forward);
    weft_arena_release(&scratch);
    return status;
}

weft_status weft_copy_operand(weft_worker *worker, weft_arena *scratch, const weft_operand *from,
                              const weft_operand *to) {
    weft_operand input = {.tensor = from->tensor, .layout = from->layout};
    weft_operand output = {.tensor = to->tensor, .layout = to->layout};
    weft_bound copy = {.executor = weft_conversion(&input, &output)};
    if (weft_shape_count(&from->tensor.shape) == 0)
        return NULL;
    input.tensor.data = output.tensor.data = NULL;
    WEFT_TRY(weft_worker_attach(worker, &copy, NULL));
    WEFT_TRY(worker->device.allocate(scratch, copy.executor.scratch_bytes, &copy.executor.scratch));
    input.tensor.data = from->tensor.data;
    output.tensor.data = to->tensor.data;
    return copy.executor.kernel->run(&copy.executor);
}
