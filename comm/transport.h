/* The one interface behind comm.h, which gives the meaning of each call.
 *
 *     single.c        one rank
 *     mpi/mpi.c       `shared` on one node, and `mpi` across nodes; see mpi_module.h
 *     nccl.c          GPUs
 *     host_staging.c  any device, by way of one of the host's transports
 *
 * A new transport is a file that fills a weft_transport_def. comm.c chooses the host's, in
 * open_transport, and trainer/session/devices.c chooses a device's. */
#ifndef WEFT_COMM_TRANSPORT_H
#define WEFT_COMM_TRANSPORT_H

#include "comm/bucket.h"
#include "comm/mpi_module.h"
#include "core/arena.h"

/* `parts` has a bucket for each rank, and is used up. comm.c checks the arguments, and counts bytes
 * and seconds. */
typedef struct weft_transport_def {
    const char *name;
    /* A transport that is done when this returns leaves the ticket at 0, and needs no `wait`. */
    weft_status (*all_reduce_start)(weft_comm *comm, weft_bucket bucket, uint64_t *ticket);
    weft_status (*wait)(weft_comm *comm, uint64_t ticket);
    /* In place: this rank's part is already filled. */
    weft_status (*all_gather)(weft_comm *comm, weft_bucket *parts);
    weft_status (*reduce_scatter)(weft_comm *comm, weft_bucket *parts, weft_bucket own);
    weft_status (*transfer)(weft_comm *comm, const weft_message *sends, int send_count,
                            const weft_message *receives, int receive_count);

    /* A transport whose exchanges run on a stream has these in place of the three above. */
    const struct weft_stream_exchanges *on_stream;

    /* The rest is for the host's transports alone. */
    weft_status (*broadcast)(weft_comm *comm, void *data, size_t bytes);
    /* Sets the group's transport, rank and size. */
    weft_status (*split)(weft_comm *comm, int colour, weft_comm *group);
    /* NULL where traffic is not worth saving. */
    weft_status (*gather_parts_start)(weft_comm *comm, weft_bucket *parts, uint64_t *ticket);
    /* NULL unless the ranks share memory. */
    weft_status (*sum_and_gather)(weft_comm *comm, weft_bucket *parts, char *terms,
                                  weft_piece_calls calls);
} weft_transport_def;

/* Each appends an exchange to the transport's stream, and gives a ticket for its `wait`. */
typedef struct weft_stream_exchanges {
    weft_status (*all_gather)(weft_comm *comm, weft_bucket *parts, uint64_t *ticket);
    weft_status (*reduce_scatter)(weft_comm *comm, weft_bucket *parts, weft_bucket own,
                                  uint64_t *ticket);
    weft_status (*transfer)(weft_comm *comm, const weft_message *sends, int send_count,
                            const weft_message *receives, int receive_count, uint64_t *ticket);
} weft_stream_exchanges;

/* The first member of a device transport's own state. Its `parts` are each in one piece, and follow
 * each other in memory. */
struct weft_device_transport {
    const weft_transport_def *def;
    bool needs_host; /* see weft_comm_needs_host */
    /* Collective. Sets comm->state. May be NULL. */
    weft_status (*connect)(weft_arena *arena, weft_comm *comm);
    /* For a transport whose exchanges run on streams, so that the host's wait for a stream may
     * depend on other ranks. Called between two polls of that wait, to keep the deadline. After a
     * failure the transport is stopped for good. Otherwise NULL. */
    weft_status (*pause)(weft_device_transport *transport, bool first_of_wait);
    weft_stream *stream; /* where such a transport's exchanges run, once it is connected */
};

struct weft_comm {
    const weft_transport_def *transport;
    void *state; /* the transport's, for this group */
    int rank, size;
    weft_comm *root; /* the job's, of which all others are groups */
    /* For each rank, so that no collective needs memory, not even agreeing on a failure. */
    uint64_t *numbers;
    weft_bucket *parts;
    weft_message *sends, *receives;

    /* Of a group on a device. */
    weft_comm *host;
    weft_comm_device device;
    weft_device_transport *device_transport; /* NULL if the group has one rank */

    /* Of the root. */
    weft_arena arena; /* releasing it closes the transports, newest first */
    weft_comm_options options;
    size_t exchanged_bytes;
    double seconds, called_at; /* in the transports' calls, and when the latest began */
    /* Both are NULL without MPI. */
    const weft_mpi_module *mpi;
    weft_mpi_job *job;
};

#endif
