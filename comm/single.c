/* The transport of one process, for which every collective is already done. */
#include "comm/single.h"

#include "comm/copy.h"
#include "comm/transport.h"

static weft_status broadcast(weft_comm *comm, void *data, size_t bytes) {
    (void)comm, (void)data, (void)bytes;
    return NULL;
}

static weft_status all_gather(weft_comm *comm, weft_bucket *parts) {
    (void)comm, (void)parts;
    return NULL;
}

static weft_status reduce_scatter(weft_comm *comm, weft_bucket *parts, weft_bucket own) {
    /* The only part is the whole, so its runs have no gaps. */
    return weft_comm_copy_bytes(comm, own.at, parts->at, own.left);
}

static weft_status all_reduce_start(weft_comm *comm, weft_bucket bucket, uint64_t *ticket) {
    (void)comm, (void)bucket, (void)ticket;
    return NULL;
}

/* It has no peer, so there are no messages. */
static weft_status transfer(weft_comm *comm, const weft_message *sends, int send_count,
                            const weft_message *receives, int receive_count) {
    (void)comm, (void)sends, (void)send_count, (void)receives, (void)receive_count;
    return NULL;
}

static weft_status split(weft_comm *comm, int colour, weft_comm *group) {
    (void)comm, (void)colour;
    weft_single_open(group);
    return NULL;
}

static const weft_transport_def single = {.name = "single",
                                          .broadcast = broadcast,
                                          .all_gather = all_gather,
                                          .reduce_scatter = reduce_scatter,
                                          .all_reduce_start = all_reduce_start,
                                          .transfer = transfer,
                                          .split = split};

void weft_single_open(weft_comm *comm) {
    comm->transport = &single;
    comm->rank = 0;
    comm->size = 1;
}
