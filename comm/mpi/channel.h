/* Messages between the ranks of a group, for one thread. Two channels never mix their messages. */
#ifndef WEFT_COMM_MPI_CHANNEL_H
#define WEFT_COMM_MPI_CHANNEL_H

#include "comm/bucket.h"
#include "comm/mpi/watch.h"

enum {
    WEFT_STAGING_BYTES = 2 << 20
};

typedef struct weft_channel {
    MPI_Comm ranks;
    int rank, size;
    weft_waiter *waiter;
    size_t segment_bytes; /* the most in one MPI message; all ranks have the same */
    /* For the collectives on top. */
    char *staging[2];
    weft_bucket *parts;             /* one for each rank */
    weft_message *sends, *receives; /* likewise */
    /* For a transfer. */
    struct weft_peer_stream *streams;
    MPI_Request *requests;
    int *finished;
} weft_channel;

/* Collective over `parent`. The ranks that give the same colour get a channel, in their order. */
WEFT_CHECKED weft_status weft_channel_open(weft_arena *arena, MPI_Comm parent, int colour,
                                           weft_waiter *waiter, weft_channel **channel);

/* Says that all its ranks share a node, where long messages are the fastest. */
void weft_channel_set_local(weft_channel *channel);

/* As weft_comm_transfer and weft_comm_broadcast. */
WEFT_CHECKED weft_status weft_channel_transfer(weft_channel *channel, const weft_message *sends,
                                               int send_count, const weft_message *receives,
                                               int receive_count);
WEFT_CHECKED weft_status weft_channel_broadcast(weft_channel *channel, char *data, size_t bytes);

#endif
