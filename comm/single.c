/* The transport of one process, for which every collective is already done. */
#include <stdlib.h>

#include "comm/transport.h"

static weft_status broadcast(weft_comm *comm, void *data, size_t bytes) {
    (void)comm, (void)data, (void)bytes;
    return NULL;
}

static weft_status all_gather(weft_comm *comm, void *all, const size_t *bytes) {
    (void)comm, (void)all, (void)bytes;
    return NULL;
}

static weft_status all_reduce_start(weft_comm *comm, weft_bucket bucket, uint64_t *ticket) {
    (void)comm, (void)bucket, (void)ticket;
    return NULL;
}

static void abort_job(weft_comm *comm, int exit_status) {
    (void)comm;
    _Exit(exit_status);
}

static const weft_transport_def single = {.name = "single",
                                          .broadcast = broadcast,
                                          .all_gather = all_gather,
                                          .all_reduce_start = all_reduce_start,
                                          .abort = abort_job};

void weft_single_open(weft_comm *comm) {
    comm->transport = &single;
    comm->rank = 0;
    comm->size = 1;
}
