/* The variables that all of a worker's programs share: their memory, and the host's view of it. */
#include <string.h>

#include "ops/movement.h"
#include "worker/internal.h"

weft_status weft_worker_variable(weft_worker *worker, const weft_held *held,
                                 const weft_shape *local, weft_stored **variable) {
    weft_stored *stored = weft_table_find(&worker->variables_by_name, held->name);
    if (!stored && worker->parent)
        stored = weft_table_find(&worker->parent->variables_by_name, held->name);
    if (!stored) {
        WEFT_TRY_NEW(worker->arena, stored, 1);
        stored->held = *held;
        stored->arena = worker->arena;
        stored->operand.tensor = (weft_tensor){NULL, held->dtype, *local, worker->device.id};
        WEFT_TRY(weft_table_name(worker->arena, &worker->variables_by_name, held->name, stored));
        WEFT_TRY_APPEND(worker->arena, worker->variables, worker->variable_count, stored);
    }
    if (stored->held.dtype != held->dtype || !weft_shape_equal(&stored->held.shape, &held->shape))
        return weft_refuse("two different tensors are named \"%s\"", held->name);
    if (memcmp(&stored->held.share, &held->share, sizeof held->share) != 0)
        return weft_fail("two plans split \"%s\" differently", held->name);
    *variable = stored;
    return NULL;
}

int weft_worker_variable_count(const weft_worker *worker) {
    return worker->variable_count;
}

const weft_held *weft_worker_variable_at(const weft_worker *worker, int index) {
    return &worker->variables[index]->held;
}

const weft_held *weft_worker_find_variable(const weft_worker *worker, const char *name) {
    return weft_table_find(&worker->variables_by_name, name);
}

static size_t aligned_bytes(const weft_stored *variable) {
    size_t mask = WEFT_BUFFER_ALIGNMENT - 1;
    return (weft_operand_bytes(&variable->operand) + mask) & ~mask;
}

weft_status weft_worker_allocate_variables(weft_worker *worker) {
    size_t total = 0;
    void *memory;
    for (int i = 0; i < worker->variable_count; i++)
        total += aligned_bytes(worker->variables[i]);
    WEFT_TRY(weft_within(worker->device.allocate(worker->arena, total, &memory),
                         "weights and optimizer state"));
    for (int i = 0; i < worker->variable_count; i++) {
        worker->variables[i]->operand.tensor.data = memory;
        memory = (char *)memory + aligned_bytes(worker->variables[i]);
    }
    return NULL;
}

weft_status weft_copy_operand(weft_worker *worker, weft_arena *scratch, const weft_operand *from,
                              const weft_operand *to) {
    weft_operand input = {.tensor = from->tensor, .layout = from->layout};
    weft_operand output = {.tensor = to->tensor, .layout = to->layout};
    weft_bound copy = {.executor = {.op = &weft_op_copy,
                                    .inputs = &input,
                                    .outputs = &output,
                                    .input_count = 1,
                                    .output_count = 1}};
    if (weft_shape_count(&from->tensor.shape) == 0)
        return NULL;
    input.tensor.data = output.tensor.data = NULL;
    WEFT_TRY(weft_worker_attach(worker, &copy, NULL));
    WEFT_TRY(worker->device.allocate(scratch, copy.executor.scratch_bytes, &copy.executor.scratch));
    input.tensor.data = from->tensor.data;
    output.tensor.data = to->tensor.data;
    return copy.executor.kernel->run(&copy.executor);
}

static weft_operand row_major(const weft_stored *variable, void *data) {
    weft_operand operand = {.tensor = variable->operand.tensor};
    operand.tensor.data = data;
    return operand;
}

/* Row-major, in the device's memory. */
static weft_status view_on_device(weft_worker *worker, weft_arena *scratch, const weft_held *held,
                                  bool read, void **contents) {
    const weft_stored *variable = (const weft_stored *)held;
    *contents = variable->operand.tensor.data;
    if (!variable->operand.layout)
        return NULL;
    WEFT_TRY(
        worker->device.allocate(scratch, weft_tensor_bytes(&variable->operand.tensor), contents));
    weft_operand plain = row_major(variable, *contents);
    return read ? weft_copy_operand(worker, scratch, &variable->operand, &plain) : NULL;
}

weft_status weft_variable_view(weft_worker *worker, weft_arena *scratch, const weft_held *held,
                               bool read, void **contents) {
    size_t bytes = weft_tensor_bytes(&((const weft_stored *)held)->operand.tensor);
    void *on_device;
    if (read && ((const weft_stored *)held)->is_sliced)
        return weft_fail("\"%s\" is read before the ranks have settled it", held->name);
    if (!worker->streams)
        return view_on_device(worker, scratch, held, read, contents);
    WEFT_TRY_POINTER(*contents = weft_arena_alloc(scratch, 1, bytes));
    if (!read)
        return NULL;
    WEFT_TRY(view_on_device(worker, scratch, held, true, &on_device));
    return weft_streams_read(worker->streams, *contents, on_device, bytes);
}

weft_status weft_variable_store(weft_worker *worker, weft_arena *scratch, const weft_held *held,
                                void *contents) {
    const weft_stored *variable = (const weft_stored *)held;
    weft_operand plain = row_major(variable, contents);
    if (worker->streams) {
        WEFT_TRY(view_on_device(worker, scratch, held, false, &plain.tensor.data));
        WEFT_TRY(weft_streams_write(worker->streams, plain.tensor.data, contents,
                                    weft_tensor_bytes(&plain.tensor)));
    }
    if (variable->operand.layout)
        WEFT_TRY(weft_copy_operand(worker, scratch, &plain, &variable->operand));
    return weft_refresh_packed_copies(worker, variable);
}
