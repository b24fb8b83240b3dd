/* The variables that all of a worker's programs share: their memory, and the host's view of it. */
#include "worker/variables.h"

#include <string.h>

#include "worker/bind/attach.h"
#include "worker/bind/packed_weights.h"
#include "worker/run/streams.h"

weft_status weft_worker_variable(weft_worker *worker, const weft_local_variable *wanted,
                                 const weft_shape *local, weft_local_variable **variable) {
    weft_local_variable *found = weft_table_find(&worker->variables_by_name, wanted->name);
    if (!found && worker->parent)
        found = weft_table_find(&worker->parent->variables_by_name, wanted->name);
    if (!found) {
        WEFT_TRY_NEW(worker->arena, found, 1);
        *found = *wanted;
        found->arena = worker->arena;
        found->operand.tensor = (weft_tensor){NULL, wanted->dtype, *local, worker->device.id};
        WEFT_TRY(weft_table_name(worker->arena, &worker->variables_by_name, wanted->name, found));
        WEFT_TRY_APPEND(worker->arena, worker->variables, worker->variable_count, found);
    }
    if (found->dtype != wanted->dtype || !weft_shape_equal(&found->shape, &wanted->shape))
        return weft_refuse("two different tensors are named \"%s\"", wanted->name);
    if (memcmp(&found->share, &wanted->share, sizeof wanted->share) != 0)
        return weft_fail("two plans split \"%s\" differently", wanted->name);
    *variable = found;
    return NULL;
}

int weft_worker_variable_count(const weft_worker *worker) {
    return worker->variable_count;
}

const weft_local_variable *weft_worker_variable_at(const weft_worker *worker, int index) {
    return worker->variables[index];
}

const weft_local_variable *weft_worker_find_variable(const weft_worker *worker, const char *name) {
    return weft_table_find(&worker->variables_by_name, name);
}

static size_t aligned_bytes(const weft_local_variable *variable) {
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

static weft_operand row_major(const weft_local_variable *variable, void *data) {
    weft_operand operand = {.tensor = variable->operand.tensor};
    operand.tensor.data = data;
    return operand;
}

/* Row-major, in the device's memory. */
static weft_status view_on_device(weft_worker *worker, weft_arena *scratch,
                                  const weft_local_variable *variable, bool read, void **contents) {
    *contents = variable->operand.tensor.data;
    if (!variable->operand.layout)
        return NULL;
    WEFT_TRY(
        worker->device.allocate(scratch, weft_tensor_bytes(&variable->operand.tensor), contents));
    weft_operand plain = row_major(variable, *contents);
    return read ? weft_copy_operand(worker, scratch, &variable->operand, &plain) : NULL;
}

weft_status weft_variable_view(weft_worker *worker, weft_arena *scratch,
                               const weft_local_variable *variable, bool read, void **contents) {
    size_t bytes = weft_tensor_bytes(&variable->operand.tensor);
    void *on_device;
    if (read && variable->is_sliced)
        return weft_fail("\"%s\" is read before the ranks have settled it", variable->name);
    if (!worker->streams)
        return view_on_device(worker, scratch, variable, read, contents);
    WEFT_TRY_POINTER(*contents = weft_arena_alloc(scratch, 1, bytes));
    if (!read)
        return NULL;
    WEFT_TRY(view_on_device(worker, scratch, variable, true, &on_device));
    return weft_streams_read(worker->streams, *contents, on_device, bytes);
}

weft_status weft_variable_store(weft_worker *worker, weft_arena *scratch,
                                const weft_local_variable *variable, void *contents) {
    weft_operand plain = row_major(variable, contents);
    if (worker->streams) {
        WEFT_TRY(view_on_device(worker, scratch, variable, false, &plain.tensor.data));
        WEFT_TRY(weft_streams_write(worker->streams, plain.tensor.data, contents,
                                    weft_tensor_bytes(&plain.tensor)));
    }
    if (variable->operand.layout)
        WEFT_TRY(weft_copy_operand(worker, scratch, &plain, &variable->operand));
    return weft_refresh_packed_copies(worker, variable);
}
