/* Opening a worker, and branches of it. */
#include "worker/worker.h"

#include "comm/host_staging.h"
#include "worker/bind/exchange.h"
#include "worker/passes/rows/leading.h"
#include "worker/run/streams.h"

static weft_status add_exchanges(weft_worker *worker) {
    weft_device_transport *staging;
    if (worker->streams) {
        WEFT_TRY(weft_host_staging_open(worker->arena, &staging));
        WEFT_TRY(weft_worker_use_transport(worker, staging));
    }
    return weft_device_add_backend(&worker->device, &weft_exchange_backend, worker);
}

weft_status weft_worker_open(weft_arena *arena, const weft_device *device, weft_comm *comm,
                             weft_worker **worker) {
    WEFT_TRY_NEW(arena, *worker, 1);
    **worker = (weft_worker){.arena = arena, .device = *device, .comm = comm, .mesh = {{1, 1, 1}}};
    if (comm)
        (*worker)->mesh.sizes[WEFT_DATA_AXIS] = weft_comm_size(comm);
    (*worker)->position.on[WEFT_DATA_AXIS] = comm ? weft_comm_rank(comm) : 0;
    (*worker)->groups[WEFT_DATA_AXIS] = comm;
    if (device->driver)
        WEFT_TRY(weft_streams_open(arena, device, &(*worker)->streams));
    else
        WEFT_TRY(
            weft_device_add_backend(&(*worker)->device, &weft_leading_backend, &(*worker)->device));
    return comm ? add_exchanges(*worker) : NULL;
}

weft_status weft_worker_branch(weft_arena *arena, weft_worker *parent, weft_worker **branch) {
    weft_worker *made = *branch = weft_arena_copy(arena, parent, 1, sizeof *parent);
    WEFT_TRY_POINTER(made);
    made->arena = arena;
    made->parent = parent;
    made->preparations = made->variables_by_name = (weft_table){0};
    made->operator_staging = (weft_carver){0};
    made->variables = NULL;
    made->programs = NULL;
    made->variable_count = made->program_count = 0;
    for (int i = 0; i < parent->variable_count; i++)
        parent->variables[i]->layout_chosen = true; /* also where this rank had no reader */
    return NULL;
}

void weft_worker_borrow_inputs(weft_worker *worker) {
    worker->borrows_inputs = true;
}
