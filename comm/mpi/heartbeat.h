/* Asking all ranks whether they are alive, and naming the one that a wait is stuck on. Every call
 * needs the MPI lock. */
#ifndef WEFT_COMM_MPI_HEARTBEAT_H
#define WEFT_COMM_MPI_HEARTBEAT_H

#include "comm/mpi/runtime.h"
#include "comm/types.h"
#include "core/arena.h"

typedef struct weft_heartbeats {
    MPI_Comm ranks;
    int rank, size;
    bool guest; /* ranks answer only while they wait */
    double timeout;
    double waited_at; /* when this rank last paused in a wait that had grown long */
    double checked_at;
    int unanswered;
    struct weft_peer *peers;
    char (*hosts)[WEFT_HOST_BYTES];
} weft_heartbeats;

/* Collective, and blocks. The caller frees beats->ranks, which is a copy. */
WEFT_CHECKED weft_status weft_heartbeats_open(weft_arena *arena, MPI_Comm ranks, double timeout,
                                              weft_heartbeats *beats);

/* Answers the questions that have come, and notes the answers. This also lets MPI send what it has
 * held back. */
void weft_heartbeats_poll(weft_heartbeats *beats);

/* For a wait without progress for `waited` seconds: asks the other ranks whether they are alive, or
 * fails and names the rank at fault. */
WEFT_CHECKED weft_status weft_heartbeats_check(weft_heartbeats *beats, double waited);

#endif
