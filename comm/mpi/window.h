/* Collectives among the ranks of one node, through a small window of shared memory, for one thread.
 * The order of the terms depends only on the sizes, and all ranks get the same bits. */
#ifndef WEFT_COMM_MPI_WINDOW_H
#define WEFT_COMM_MPI_WINDOW_H

#include "comm/bucket.h"
#include "comm/mpi/watch.h"

typedef struct weft_window {
    MPI_Comm ranks;
    int rank, size;
    weft_waiter *waiter;      /* the caller's to set */
    weft_bucket *parts;       /* one for each rank, for the caller */
    struct weft_slots *slots; /* NULL if this rank could not have them, or is alone */
    size_t slot_bytes, mapped_bytes;
    unsigned long long due; /* the arrivals that complete the latest barrier */
    int set;                /* of slots, 0 or 1 */
} weft_window;

/* Collective over `parent`, whose ranks get one window on each node. They must meet again before
 * they use it. */
WEFT_CHECKED weft_status weft_window_open(weft_arena *arena, MPI_Comm parent, weft_waiter *waiter,
                                          weft_window **window);

/* Gives the memory back, where some rank could not have it. Not collective. */
void weft_window_unmap(weft_window *window);

/* As those of comm/mpi/ring.h. */
WEFT_CHECKED weft_status weft_window_gather(weft_window *window, weft_bucket *parts);
WEFT_CHECKED weft_status weft_window_reduce_scatter(weft_window *window, weft_bucket *parts,
                                                    weft_bucket own);
WEFT_CHECKED weft_status weft_window_sum(weft_window *window, weft_bucket bucket);

/* As weft_comm_sum_and_gather. `parts` are the ranks' slices of `terms`, each in one piece. */
WEFT_CHECKED weft_status weft_window_sum_and_gather(weft_window *window, weft_bucket *parts,
                                                    char *terms, weft_piece_calls calls);

#endif
