/* The transport over MPI's collectives. Nonblocking ones advance only inside MPI calls, so blocking
 * ones are made on a thread of their own, which lets a sum overlap the caller's work. */
#include "comm/launcher.h"
#include "comm/queue.h"
#include "comm/world.h"

enum {
    /* The most in one call. Counts are ints, and MPI takes scratch memory in proportion. */
    CALL_BYTES = 16 << 20,
    /* Below this, copying a span in with its neighbours costs less than a call of its own. */
    SMALL_BYTES = 256 << 10,
    STAGING_BYTES = 1 << 20
};

typedef struct weft_mpi {
    MPI_Comm world;
    weft_queue *queue;
    int *counts, *offsets; /* one for each rank */
    char *staging;
} weft_mpi;

weft_status weft_mpi_status(int code, const char *action) {
    if (code == MPI_SUCCESS)
        return NULL;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return weft_fail("MPI could not %s: %s", action, text);
}

MPI_Comm weft_mpi_world(const weft_comm *comm) {
    return comm->mpi->world;
}

/* ---- On the queue's thread ---- */

static weft_status broadcast_from(const weft_mpi *mpi, int root, char *data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += CALL_BYTES) {
        int count = bytes - done < CALL_BYTES ? (int)(bytes - done) : CALL_BYTES;
        WEFT_TRY(weft_mpi_status(MPI_Bcast(data + done, count, MPI_BYTE, root, mpi->world),
                                 "broadcast"));
    }
    return NULL;
}

static weft_status run_broadcast(weft_comm *comm, const weft_call *call) {
    return broadcast_from(comm->mpi, 0, call->data, *call->bytes);
}

static weft_status run_all_gather(weft_comm *comm, const weft_call *call) {
    const weft_mpi *mpi = comm->mpi;
    size_t total = 0;
    for (int rank = 0; rank < comm->size; total += call->bytes[rank++]) {
        mpi->offsets[rank] = (int)total;
        mpi->counts[rank] = (int)call->bytes[rank];
    }
    if (total == 0)
        return NULL;
    if (total <= CALL_BYTES)
        return weft_mpi_status(MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, call->data, mpi->counts,
                                              mpi->offsets, MPI_BYTE, mpi->world),
                               "gather");
    char *share = call->data;
    for (int rank = 0; rank < comm->size; share += call->bytes[rank++])
        WEFT_TRY(broadcast_from(mpi, rank, share, call->bytes[rank]));
    return NULL;
}

static weft_status sum_in_place(const weft_mpi *mpi, void *data, size_t bytes, weft_dtype dtype) {
    size_t size = weft_dtype_size(dtype);
    /* Unsigned sums have the bits of signed ones, and their overflow is defined. */
    MPI_Datatype type = dtype == WEFT_F32          ? MPI_FLOAT
                        : dtype == WEFT_F64        ? MPI_DOUBLE
                        : size == sizeof(uint32_t) ? MPI_UINT32_T
                                                   : MPI_UINT64_T;
    return weft_mpi_status(
        MPI_Allreduce(MPI_IN_PLACE, data, (int)(bytes / size), type, MPI_SUM, mpi->world), "sum");
}

/* The bytes of the small spans that come next, as far as they fit in the staging buffer. */
static size_t small_run(weft_bucket bucket) {
    size_t bytes = 0;
    char *piece;
    while (bucket.left) {
        size_t size = weft_bucket_take(&bucket, SMALL_BYTES, &piece);
        if (size == SMALL_BYTES || bytes + size > STAGING_BYTES)
            break;
        bytes += size;
    }
    return bytes;
}

static weft_status run_all_reduce(weft_comm *comm, const weft_call *call) {
    const weft_mpi *mpi = comm->mpi;
    for (weft_bucket bucket = call->bucket; bucket.left;) {
        size_t bytes = small_run(bucket);
        if (bytes) {
            weft_bucket source = bucket;
            weft_bucket_pack(&source, mpi->staging, bytes);
            WEFT_TRY(sum_in_place(mpi, mpi->staging, bytes, bucket.dtype));
            weft_bucket_unpack(&bucket, mpi->staging, bytes);
        } else {
            char *piece;
            bytes = weft_bucket_take(&bucket, CALL_BYTES, &piece);
            WEFT_TRY(sum_in_place(mpi, piece, bytes, bucket.dtype));
        }
    }
    return NULL;
}

/* ---- On the caller's thread ---- */

static weft_status wait_for(weft_comm *comm, uint64_t ticket) {
    return weft_queue_wait(comm->mpi->queue, ticket);
}

weft_status weft_mpi_broadcast(weft_comm *comm, void *data, size_t bytes) {
    weft_call call = {.run = run_broadcast, .data = data, .bytes = &bytes};
    return wait_for(comm, weft_queue_post(comm->mpi->queue, call));
}

weft_status weft_mpi_all_gather(weft_comm *comm, void *all, const size_t *bytes) {
    weft_call call = {.run = run_all_gather, .data = all, .bytes = bytes};
    return wait_for(comm, weft_queue_post(comm->mpi->queue, call));
}

static weft_status all_reduce_start(weft_comm *comm, weft_bucket bucket, uint64_t *ticket) {
    *ticket =
        weft_queue_post(comm->mpi->queue, (weft_call){.run = run_all_reduce, .bucket = bucket});
    return NULL;
}

/* Not through the queue, whose thread may be waiting for a rank that will never come. */
void weft_mpi_abort(weft_comm *comm, int exit_status) {
    (void)comm;
    MPI_Abort(MPI_COMM_WORLD, exit_status);
}

static const weft_transport_def transport = {.name = "mpi",
                                             .broadcast = weft_mpi_broadcast,
                                             .all_gather = weft_mpi_all_gather,
                                             .all_reduce_start = all_reduce_start,
                                             .wait = wait_for,
                                             .abort = weft_mpi_abort};

static void finalize(void *unused) {
    (void)unused;
    MPI_Finalize();
}

static void free_world(void *world) {
    MPI_Comm_free(world);
}

/* A program that has started MPI itself also ends it. */
static weft_status start_mpi(weft_arena *arena) {
    int started, ended, threading;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (ended)
        return weft_refuse("MPI has ended and cannot start again; keep one job open for the life "
                           "of the process");
    if (!started) {
        WEFT_TRY(weft_launcher_set_defaults());
        if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading) != MPI_SUCCESS)
            return weft_fail("MPI could not start");
        WEFT_TRY(weft_arena_defer(arena, finalize, NULL));
    }
    MPI_Query_thread(&threading);
    if (threading < MPI_THREAD_SERIALIZED)
        return weft_refuse("MPI allows calls from only one thread; start it with "
                           "MPI_THREAD_SERIALIZED or more");
    return NULL;
}

weft_status weft_mpi_open(weft_comm *comm) {
    weft_arena *arena = &comm->arena;
    WEFT_TRY(start_mpi(arena));
    WEFT_TRY_NEW(arena, comm->mpi, 1);
    weft_mpi *mpi = comm->mpi;
    WEFT_TRY(weft_mpi_status(MPI_Comm_dup(MPI_COMM_WORLD, &mpi->world), "join the ranks"));
    WEFT_TRY(weft_arena_defer(arena, free_world, &mpi->world));
    MPI_Comm_set_errhandler(mpi->world, MPI_ERRORS_RETURN);
    MPI_Comm_rank(mpi->world, &comm->rank);
    MPI_Comm_size(mpi->world, &comm->size);
    WEFT_TRY(weft_launcher_check_world(comm->size));
    WEFT_TRY_NEW(arena, mpi->counts, comm->size);
    WEFT_TRY_NEW(arena, mpi->offsets, comm->size);
    WEFT_TRY_NEW(arena, mpi->staging, STAGING_BYTES);
    comm->transport = &transport;
    return weft_queue_start(arena, comm, &mpi->queue);
}
