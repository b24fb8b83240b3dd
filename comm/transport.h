/* What a transport implements. comm.h gives the meaning of each call. */
#ifndef WEFT_COMM_TRANSPORT_H
#define WEFT_COMM_TRANSPORT_H

#include "comm/bucket.h"
#include "core/arena.h"

/* `parts` has a bucket for each rank, and is used up. A transport that is done by the time that a
 * start returns leaves the ticket at 0, and needs no `wait`. */
typedef struct weft_transport_def {
    const char *name;
    weft_status (*broadcast)(weft_comm *comm, void *data, size_t bytes);
    /* In place: this rank's part is already filled. */
    weft_status (*all_gather)(weft_comm *comm, weft_bucket *parts);
    weft_status (*reduce_scatter)(weft_comm *comm, weft_bucket *parts, weft_bucket own);
    weft_status (*all_reduce_start)(weft_comm *comm, weft_bucket bucket, uint64_t *ticket);
    /* NULL where traffic is not worth saving. Waiting for a ticket finishes all before it. */
    weft_status (*all_gather_start)(weft_comm *comm, weft_bucket *parts, uint64_t *ticket);
    /* NULL unless the ranks share memory. */
    weft_status (*sum_into)(weft_comm *comm, weft_bucket *parts, char *terms, char *values,
                            weft_slice_rule rule);
    weft_status (*wait)(weft_comm *comm, uint64_t ticket);
    weft_status (*transfer)(weft_comm *comm, const weft_message *sends, int send_count,
                            const weft_message *receives, int receive_count);
    /* Sets the group's transport, rank and size. */
    weft_status (*split)(weft_comm *comm, int colour, weft_comm *group);
} weft_transport_def;

struct weft_comm {
    weft_comm *root;  /* the job's, of which all others are groups */
    weft_arena arena; /* the root's holds all; releasing it closes the transports, newest first */
    weft_comm_options options;
    size_t exchanged_bytes;
    double seconds, called_at; /* in the transports' calls, and when the latest began */
    struct weft_mpi_job *job;  /* NULL without MPI */

    const weft_transport_def *transport;
    int rank, size;
    struct weft_mpi_group *mpi;
    /* For each rank, so that no collective needs memory, not even agreeing on a failure. */
    uint64_t *numbers;
    weft_bucket *parts;
    weft_message *sends, *receives;
};

/* For comm/'s own use: as the transport's, but counted. `parts` is in use until the wait. */
WEFT_CHECKED weft_status weft_comm_all_gather_start(weft_comm *comm, weft_bucket *parts,
                                                    uint64_t *ticket);

/* Each sets the transport, the rank and the size. */
void weft_single_open(weft_comm *comm);
WEFT_CHECKED weft_status weft_mpi_open(weft_comm *comm);

#endif
