/* A worker's place in the mesh, and the groups of ranks that it exchanges with. */
#include "worker/groups.h"

#include "comm/transport.h"
#include "graph/unroll.h"
#include "ops/exchange.h"
#include "worker/bind/sharded_update.h"
#include "worker/run/streams.h"

static weft_status drain(void *streams) {
    return weft_streams_drain(streams);
}

weft_status weft_worker_use_transport(weft_worker *worker, weft_device_transport *transport) {
    weft_comm_device device = {worker->device.driver, worker->device.stream, drain,
                               worker->streams};
    worker->transport = transport;
    for (weft_mesh_axis axis = 0; axis < WEFT_MESH_AXES; axis++)
        if (worker->groups[axis])
            WEFT_TRY(weft_comm_on_device(worker->arena, worker->groups[axis], &device, transport,
                                         &worker->device_groups[axis]));
    return NULL;
}

static weft_status pause_transport(void *context, bool first_of_wait) {
    weft_device_transport *transport = context;
    return transport->pause(transport, first_of_wait);
}

weft_status weft_worker_connect_groups(weft_worker *worker) {
    for (weft_mesh_axis axis = 0; axis < WEFT_MESH_AXES; axis++)
        if (worker->device_groups[axis])
            WEFT_TRY(weft_comm_agree(
                worker->comm, weft_comm_connect(worker->arena, worker->device_groups[axis])));
    if (worker->transport->pause) {
        worker->streams->pause = pause_transport;
        worker->streams->pause_context = worker->transport;
    }
    return NULL;
}

weft_comm *weft_worker_exchange_group(const weft_worker *worker, const weft_executor *exchange) {
    const weft_exchange_attributes *a = exchange->attributes;
    int64_t axis = exchange->op == &weft_op_transfer ? WEFT_PIPELINE_AXIS : a->mesh_axis;
    return worker->streams ? worker->device_groups[axis] : worker->groups[axis];
}

weft_status weft_worker_join(weft_worker *worker, const weft_mesh *mesh) {
    int rank = weft_comm_rank(worker->comm), ranks = weft_comm_size(worker->comm);
    if (weft_mesh_ranks(mesh) != ranks)
        return weft_refuse("the plan is for %d ranks, but the job has %d", weft_mesh_ranks(mesh),
                           ranks);
    worker->mesh = *mesh;
    worker->position = weft_mesh_position(mesh, rank);
    for (weft_mesh_axis axis = 0; axis < WEFT_MESH_AXES; axis++) {
        int first = rank - worker->position.on[axis] * weft_mesh_stride(mesh, axis);
        worker->groups[axis] = mesh->sizes[axis] == ranks ? worker->comm : NULL;
        /* On the data axis even a group of one is needed, for a micro-batch's statistics. */
        if (!worker->groups[axis] && (mesh->sizes[axis] > 1 || axis == WEFT_DATA_AXIS))
            WEFT_TRY(weft_comm_split(worker->comm, first, &worker->groups[axis]));
    }
    return worker->streams
               ? weft_worker_use_transport(worker, worker->transport)
               : weft_device_add_backend(&worker->device, &weft_sharded_update_backend, worker);
}

weft_status weft_worker_compare_layouts(const weft_worker *worker, const weft_program *program,
                                        bool *agree) {
    bool here = true, equal;
    for (weft_mesh_axis axis = 0; axis < WEFT_PLACED_AXES; axis++) {
        if (!worker->groups[axis])
            continue;
        WEFT_TRY(weft_comm_all_equal(worker->groups[axis], program->exchange_fingerprints[axis],
                                     &equal));
        here = here && equal;
    }
    WEFT_TRY(weft_comm_all_equal(worker->comm, here, agree));
    *agree = *agree && here;
    return NULL;
}
