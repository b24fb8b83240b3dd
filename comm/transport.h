/* What a transport implements. comm.h gives the meaning of each call. */
#ifndef WEFT_COMM_TRANSPORT_H
#define WEFT_COMM_TRANSPORT_H

#include "comm/bucket.h"
#include "core/arena.h"

typedef struct weft_transport_def {
    const char *name;
    weft_status (*broadcast)(weft_comm *comm, void *data, size_t bytes);
    /* In place: this rank's bytes are already where they belong in `all`. */
    weft_status (*all_gather)(weft_comm *comm, void *all, const size_t *bytes);
    /* A transport that has the sum by the time it returns leaves the ticket at 0, and needs no
     * `wait`. */
    weft_status (*all_reduce_start)(weft_comm *comm, weft_bucket bucket, uint64_t *ticket);
    weft_status (*wait)(weft_comm *comm, uint64_t ticket);
    void (*abort)(weft_comm *comm, int exit_status);
} weft_transport_def;

struct weft_comm {
    weft_arena arena; /* releasing it closes the transports, newest first */
    const weft_transport_def *transport;
    int rank, size;
    size_t exchanged_bytes;
    struct weft_mpi *mpi;
    struct weft_shared *shared;
    /* One for each rank, so that agreeing on a failure needs no memory. */
    uint64_t *numbers;
    size_t *sizes;
};

/* Each sets the transport, and the first two the rank and size. */
void weft_single_open(weft_comm *comm);
WEFT_CHECKED weft_status weft_mpi_open(weft_comm *comm);
/* On top of `mpi`, which it leaves in place where the ranks cannot all share memory. */
WEFT_CHECKED weft_status weft_shared_open(weft_comm *comm);

#endif
