/* The transport for ranks on one node: sums go through a small window of shared memory, and the
 * rest through `mpi`. The calling thread does the work at once, since no core is spare to overlap
 * it on. Terms are added in rank order, so every rank gets the same bits.
 *
 * The window has two sets of slots, one slot for each rank. Chunks alternate between the sets, so a
 * rank may fill its next slot while slower ones still read the last: it cannot get further ahead
 * than that without passing a barrier. */
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "comm/world.h"

enum {
    LINE_BYTES = 128, /* processors fetch cache lines in pairs */
    WINDOW_BYTES = 4 << 20,
    SLOT_BYTES = 128 << 10, /* at most: a chunk stays in the L2 cache from its copy to its sum */
    TINY_BYTES = 32 << 10, /* over all ranks: below it a barrier costs more than adding all terms */
    SPINS = 2000,
    YIELDS = 8000,
    SLEEP_NANOSECONDS = 50000
};

_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "atomics must work between processes");

typedef struct window {
    _Alignas(LINE_BYTES) atomic_ullong arrivals; /* at all barriers so far */
    _Alignas(LINE_BYTES) char slots[];
} window;

typedef struct weft_shared {
    MPI_Win handle;
    window *window;
    size_t slot_bytes;
    unsigned long long due; /* the arrivals that complete the latest barrier */
    int set;                /* of slots, 0 or 1 */
} weft_shared;

/* Spins for a rank that is about to arrive, yields to one that needs this core, and sleeps for one
 * that is far behind. */
static void barrier(const weft_comm *comm) {
    weft_shared *shared = comm->shared;
    atomic_ullong *arrivals = &shared->window->arrivals;
    shared->due += (unsigned)comm->size;
    atomic_fetch_add_explicit(arrivals, 1, memory_order_release);
    for (int64_t tries = 0; atomic_load_explicit(arrivals, memory_order_acquire) < shared->due;
         tries++) {
        if (tries >= SPINS + YIELDS) {
            /* The late rank may be waiting for a message that MPI still holds back on this one. */
            int found;
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, weft_mpi_world(comm), &found,
                       MPI_STATUS_IGNORE);
            nanosleep(&(struct timespec){.tv_nsec = SLEEP_NANOSECONDS}, NULL);
        } else if (tries >= SPINS) {
            sched_yield();
        }
    }
}

static char *slot_of(const weft_comm *comm, int rank) {
    const weft_shared *shared = comm->shared;
    return shared->window->slots + (size_t)(shared->set * comm->size + rank) * shared->slot_bytes;
}

#define ADD(type)                                                                                  \
    for (size_t i = 0; i < bytes / sizeof(type); i++) {                                            \
        ((type *)sum)[i] += ((const type *)term)[i];                                               \
    }

/* Unsigned sums have the bits of signed ones, and may overflow. */
static void add(weft_dtype dtype, void *restrict sum, const void *restrict term, size_t bytes) {
    if (dtype == WEFT_F32) {
        ADD(float)
    } else if (dtype == WEFT_F64) {
        ADD(double)
    } else if (weft_dtype_size(dtype) == sizeof(uint32_t)) {
        ADD(uint32_t)
    } else {
        ADD(uint64_t)
    }
}

/* One barrier: every rank shows its whole bucket, and adds up all of them. */
static void sum_tiny(const weft_comm *comm, weft_bucket *bucket) {
    weft_bucket source = *bucket;
    weft_bucket_pack(&source, slot_of(comm, comm->rank), bucket->left);
    barrier(comm);
    for (size_t at = 0, size; bucket->left; at += size) {
        char *piece;
        size = weft_bucket_take(bucket, bucket->left, &piece);
        memcpy(piece, slot_of(comm, 0) + at, size);
        for (int rank = 1; rank < comm->size; rank++)
            add(bucket->dtype, piece, slot_of(comm, rank) + at, size);
    }
}

/* Where a rank's slice of a chunk starts. No two slices share a cache line. */
static size_t slice_start(const weft_comm *comm, int rank, size_t bytes) {
    return rank == comm->size ? bytes
                              : bytes / LINE_BYTES * (size_t)rank / (size_t)comm->size * LINE_BYTES;
}

/* A slice's sum overwrites the first term that came from another rank. Those cache lines have just
 * crossed between cores, and fresh ones would have to cross too. */
static int holder_of_sum(int rank) {
    return rank == 0 ? 1 : 0;
}

/* Sums bytes [at, end) of the chunk. This rank's own term comes straight from its bucket. */
static void sum_slice(const weft_comm *comm, weft_bucket own, size_t at, size_t end) {
    int holder = holder_of_sum(comm->rank);
    for (size_t size; at < end; at += size) {
        char *piece, *sum = slot_of(comm, holder) + at;
        size = weft_bucket_take(&own, end - at, &piece);
        for (int rank = 0; rank < comm->size; rank++)
            if (rank != holder)
                add(own.dtype, sum, rank == comm->rank ? piece : slot_of(comm, rank) + at, size);
        memcpy(piece, sum, size);
    }
}

/* Two barriers: every rank shows the others their slices, sums its own, and fetches theirs. */
static void sum_chunk(const weft_comm *comm, weft_bucket *bucket, size_t bytes) {
    size_t start = slice_start(comm, comm->rank, bytes);
    size_t end = slice_start(comm, comm->rank + 1, bytes);
    char *slot = slot_of(comm, comm->rank);
    weft_bucket source = *bucket;
    weft_bucket_pack(&source, slot, start);
    weft_bucket own = source;
    weft_bucket_skip(&source, end - start);
    weft_bucket_pack(&source, slot + end, bytes - end);
    barrier(comm);
    sum_slice(comm, own, start, end);
    barrier(comm);
    for (int rank = 0; rank < comm->size; rank++) {
        size_t at = slice_start(comm, rank, bytes), size = slice_start(comm, rank + 1, bytes) - at;
        if (rank == comm->rank)
            weft_bucket_skip(bucket, size);
        else
            weft_bucket_unpack(bucket, slot_of(comm, holder_of_sum(rank)) + at, size);
    }
}

static weft_status all_reduce_start(weft_comm *comm, weft_bucket bucket, uint64_t *ticket) {
    (void)ticket;
    weft_shared *shared = comm->shared;
    for (; bucket.left; shared->set ^= 1) {
        if (bucket.left * (size_t)comm->size <= TINY_BYTES)
            sum_tiny(comm, &bucket);
        else
            sum_chunk(comm, &bucket,
                      bucket.left < shared->slot_bytes ? bucket.left : shared->slot_bytes);
    }
    return NULL;
}

static const weft_transport_def transport = {.name = "shared",
                                             .broadcast = weft_mpi_broadcast,
                                             .all_gather = weft_mpi_all_gather,
                                             .all_reduce_start = all_reduce_start,
                                             .abort = weft_mpi_abort};

static weft_status count_ranks_on_node(MPI_Comm world, int *count) {
    MPI_Comm node;
    WEFT_TRY(
        weft_mpi_status(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node),
                        "find the ranks on this node"));
    MPI_Comm_size(node, count);
    MPI_Comm_free(&node);
    return NULL;
}

/* Rank 0 owns the whole window. False if this rank cannot have it. */
static bool map_window(const weft_comm *comm, weft_shared *shared) {
    size_t slots = 2 * (size_t)comm->size, fair = WINDOW_BYTES / slots / LINE_BYTES * LINE_BYTES;
    shared->slot_bytes = fair < SLOT_BYTES ? fair : SLOT_BYTES;
    MPI_Aint bytes = (MPI_Aint)(LINE_BYTES + sizeof(window) + slots * shared->slot_bytes);
    char *base;
    int unit;
    if (!shared->slot_bytes ||
        MPI_Win_allocate_shared(comm->rank ? 0 : bytes, 1, MPI_INFO_NULL, weft_mpi_world(comm),
                                &base, &shared->handle) != MPI_SUCCESS ||
        MPI_Win_shared_query(shared->handle, 0, &bytes, &unit, &base) != MPI_SUCCESS)
        return false;
    /* Mappings start on a page, so all ranks skip the same bytes. */
    shared->window = (window *)(base + -(uintptr_t)base % LINE_BYTES);
    if (comm->rank == 0)
        atomic_store(&shared->window->arrivals, 0);
    return true;
}

static void free_window(void *handle) {
    MPI_Win_free(handle);
}

weft_status weft_shared_open(weft_comm *comm) {
    int on_node;
    WEFT_TRY(count_ranks_on_node(weft_mpi_world(comm), &on_node));
    if (on_node != comm->size)
        return NULL;
    WEFT_TRY_NEW(&comm->arena, comm->shared, 1);
    bool mapped = map_window(comm, comm->shared), unanimous;
    WEFT_TRY(weft_comm_all_equal(comm, mapped, &unanimous));
    /* Freeing is collective, so a window that only some ranks have stays until the end. */
    if (!mapped || !unanimous)
        return NULL;
    comm->transport = &transport;
    return weft_arena_defer(&comm->arena, free_window, &comm->shared->handle);
}
