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

int64_t weft_flat_shard_start(const weft_worker *worker, const weft_operand *weight,
                              int coordinate) {
    size_t count = weft_operand_bytes(weight) / weft_dtype_size(weight->tensor.dtype);
    return weft_flat_start((int64_t)count, worker->mesh.sizes[WEFT_DATA_AXIS], coordinate);
}

/* Only now is the weight's layout, and so the padding in a shard, final. */
static void size_flat_shard(const weft_worker *worker, weft_local_variable *state) {
    const weft_operand *weight = &state->flat_shard_of->operand;
    int rank = worker->position.on[WEFT_DATA_AXIS];
    state->operand.tensor.shape = WEFT_SHAPE(weft_flat_shard_start(worker, weight, rank + 1) -
                                             weft_flat_shard_start(worker, weight, rank));
}

static size_t aligned_bytes(const weft_local_variable *variable) {
    size_t mask = WEFT_BUFFER_ALIGNMENT - 1;
    return (weft_operand_bytes(&variable->operand) + mask) & ~mask;
}

weft_status weft_worker_allocate_variables(weft_worker *worker) {
    size_t total = 0;
    void *memory;
    for (int i = 0; i < worker->variable_count; i++) {
        if (worker->variables[i]->flat_shard_of)
            size_flat_shard(worker, worker->variables[i]);
        total += aligned_bytes(worker->variables[i]);
    }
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

/* A flat shard of a weight in a layout is no range of the row-major tensor, so its view is the
 * whole tensor. Only the fused update allows such a weight, so all of this is in host memory. */
static bool is_shard_in_layout(const weft_local_variable *variable) {
    return variable->flat_shard_of && variable->flat_shard_of->operand.layout;
}

weft_element_range weft_variable_range(const weft_worker *worker,
                                       const weft_local_variable *variable) {
    if (!variable->flat_shard_of || is_shard_in_layout(variable))
        return (weft_element_range){0, weft_share_count(&variable->share)};
    const weft_operand *weight = &variable->flat_shard_of->operand;
    int rank = worker->position.on[WEFT_DATA_AXIS];
    return (weft_element_range){weft_flat_shard_start(worker, weight, rank),
                                weft_flat_shard_start(worker, weight, rank + 1)};
}

/* Where a rank's flat shard lies in `whole`, which has the size and the layout of the weight. */
static char *shard_within(const weft_worker *worker, const weft_operand *whole, int rank) {
    return (char *)whole->tensor.data + (size_t)weft_flat_shard_start(worker, whole, rank) *
                                            weft_dtype_size(whole->tensor.dtype);
}

/* Collective over the data axis. Gives `whole` host memory that has every rank's shard. */
static weft_status join_shards(weft_worker *worker, weft_arena *scratch, const void *own,
                               weft_operand *whole) {
    int ranks = worker->mesh.sizes[WEFT_DATA_AXIS];
    size_t *bytes;
    WEFT_TRY_POINTER(whole->tensor.data = weft_arena_alloc(scratch, 1, weft_operand_bytes(whole)));
    WEFT_TRY_NEW(scratch, bytes, ranks);
    for (int r = 0; r < ranks; r++)
        bytes[r] = (size_t)(shard_within(worker, whole, r + 1) - shard_within(worker, whole, r));
    return weft_comm_all_gather(worker->groups[WEFT_DATA_AXIS], own, whole->tensor.data, bytes);
}

/* Joins the ranks' shards in the weight's layout, and converts that to row-major. */
static weft_status view_shard_in_layout(weft_worker *worker, weft_arena *scratch,
                                        const weft_local_variable *state, bool read,
                                        void **contents) {
    weft_operand whole = state->flat_shard_of->operand;
    WEFT_TRY_POINTER(*contents = weft_arena_alloc(scratch, 1, weft_tensor_bytes(&whole.tensor)));
    if (!read)
        return NULL;
    WEFT_TRY(join_shards(worker, scratch, state->operand.tensor.data, &whole));
    weft_operand plain = row_major(state->flat_shard_of, *contents);
    return weft_copy_operand(worker, scratch, &whole, &plain);
}

static weft_status store_shard_in_layout(weft_worker *worker, weft_arena *scratch,
                                         const weft_local_variable *state, void *contents) {
    weft_operand whole = state->flat_shard_of->operand;
    weft_operand plain = row_major(state->flat_shard_of, contents);
    const weft_tensor *shard = &state->operand.tensor;
    WEFT_TRY_POINTER(whole.tensor.data = weft_arena_alloc(scratch, 1, weft_operand_bytes(&whole)));
    WEFT_TRY(weft_copy_operand(worker, scratch, &plain, &whole));
    memcpy(shard->data, shard_within(worker, &whole, worker->position.on[WEFT_DATA_AXIS]),
           weft_tensor_bytes(shard));
    return NULL;
}

weft_status weft_variable_view(weft_worker *worker, weft_arena *scratch,
                               const weft_local_variable *variable, bool read, void **contents) {
    size_t bytes = weft_tensor_bytes(&variable->operand.tensor);
    void *on_device;
    if (is_shard_in_layout(variable))
        return view_shard_in_layout(worker, scratch, variable, read, contents);
    if (!worker->streams)
        return view_on_device(worker, scratch, variable, read, contents);
    WEFT_TRY_POINTER(*contents = weft_arena_alloc(scratch, 1, bytes));
    if (!read)
        return NULL;
    WEFT_TRY(view_on_device(worker, scratch, variable, true, &on_device));
    return weft_streams_read(worker->streams, *contents, on_device, bytes);
}

weft_status weft_variable_view_share(weft_worker *worker, weft_arena *scratch,
                                     const weft_local_variable *variable, void **contents) {
    WEFT_TRY(weft_variable_view(worker, scratch, variable, true, contents));
    if (!variable->flat_shard_of || is_shard_in_layout(variable))
        return NULL;
    weft_operand whole = variable->flat_shard_of->operand;
    WEFT_TRY(join_shards(worker, scratch, *contents, &whole));
    *contents = whole.tensor.data;
    return NULL;
}

weft_status weft_variable_view_on_device(weft_worker *worker, weft_arena *scratch,
                                         const weft_local_variable *variable, void **contents) {
    WEFT_TRY(view_on_device(worker, scratch, variable, true, contents));
    return weft_streams_drain(worker->streams);
}

weft_status weft_variable_store(weft_worker *worker, weft_arena *scratch,
                                const weft_local_variable *variable, void *contents) {
    weft_operand plain = row_major(variable, contents);
    if (is_shard_in_layout(variable))
        return store_shard_in_layout(worker, scratch, variable, contents);
    if (worker->streams) {
        WEFT_TRY(view_on_device(worker, scratch, variable, false, &plain.tensor.data));
        WEFT_TRY(weft_streams_write(worker->streams, plain.tensor.data, contents,
                                    weft_tensor_bytes(&plain.tensor)));
    }
    if (variable->operand.layout)
        WEFT_TRY(weft_copy_operand(worker, scratch, &plain, &variable->operand));
    return weft_refresh_packed_copies(worker, variable);
}
