/* Collectives on GPU memory, through NCCL. MPI only introduces the ranks to each other.
 *
 * A call appends to the group's stream and returns. The ranks of a group make the same calls in the
 * same order. Each rank must have a GPU of its own, which is the calling thread's current one. */
#ifndef WEFT_COMM_NCCL_H
#define WEFT_COMM_NCCL_H

#include "comm/comm.h"
#include "core/arena.h"

#define WEFT_NCCL_FILE "libnccl.so.2"

typedef struct weft_nccl weft_nccl; /* a group of ranks */

typedef struct weft_nccl_library {
    /* `stream` is a cudaStream_t. Graphs that captured calls must be released before the arena. */
    weft_status (*join)(const struct weft_nccl_library *library, weft_arena *arena, weft_comm *comm,
                        void *stream, weft_nccl **group);

    /* Sums a bucket in place. */
    weft_status (*all_reduce)(weft_nccl *group, const weft_span *spans, int count,
                              weft_dtype dtype);

    /* In these two, rank r has the elements [bounds[r] unit, bounds[r + 1] unit) of the whole. */
    weft_status (*all_gather)(weft_nccl *group, const void *own, void *whole, const int64_t *bounds,
                              int64_t unit, weft_dtype dtype);
    weft_status (*reduce_scatter)(weft_nccl *group, const void *terms, void *own,
                                  const int64_t *bounds, int64_t unit, weft_dtype dtype);

    /* As weft_comm_transfer. */
    weft_status (*transfer)(weft_nccl *group, const weft_message *sends, int send_count,
                            const weft_message *receives, int receive_count);

    /* Not collective. Call it between two polls of a stream that may depend on these groups, of
     * which some may be NULL. It asks NCCL for errors, and keeps the deadline of comm/mpi/watch.h.
     * A failure has stopped the groups for good. */
    weft_status (*pause)(weft_nccl *const *groups, int count, bool first_of_wait);
} weft_nccl_library;

/* Not collective. `file` is as for dlopen. A refusal says why NCCL cannot be used. */
WEFT_CHECKED weft_status weft_nccl_load(weft_arena *arena, const char *file,
                                        const weft_nccl_library **library);

#endif
