/* A worker's place in the mesh, and the groups of ranks that it exchanges with. */
#include "worker/groups.h"

#include "worker/bind/divided.h"

/* A divided update runs on one thread of each rank, and an undivided one on all threads of each. */
static weft_status choose_to_divide(weft_worker *worker) {
    weft_comm *group = worker->groups[WEFT_DATA_AXIS];
    int ranks = weft_comm_size(group);
    bool gains = ranks > 1 && ranks >= worker->device.threads && !worker->streams &&
                 weft_comm_is_on_one_node(group),
         equal;
    WEFT_TRY(weft_comm_all_equal(group, gains, &equal));
    worker->divides_updates = gains && equal;
    return worker->divides_updates
               ? weft_device_add_backend(&worker->device, &weft_divided_backend, worker)
               : NULL;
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
    return choose_to_divide(worker);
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
