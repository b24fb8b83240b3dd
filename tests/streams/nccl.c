/* A stand-in for NCCL, over MPI, on the test device's streams. Before any data moves the ranks
 * compare each launch: its calls, their order, counts, types and roots, and whether it was
 * captured. It is stricter than NCCL in one way: what two ranks send each other must be in one
 * group on both.
 *
 * Like NCCL 2.28, it refuses two ranks that have one card and one NCCL_HOSTID, and logs its calls
 * to NCCL_DEBUG_FILE. TEST_NCCL_MISHAP="error N" or "stop N" has rank 1's launch N report an error,
 * or stop the process. */
#include <mpi.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <nccl.h>
/* The header gives these no prototypes. */
ncclResult_t ncclGroupStart(void); // NOLINT(readability-redundant-declaration)
ncclResult_t ncclGroupEnd(void);   // NOLINT(readability-redundant-declaration)
#pragma GCC visibility pop

#include "core/checksum.h"
#include "core/dtype.h"
#include "tests/streams/device/device.h"
#include "tests/streams/nccl.h"

enum {
    MAX_CALLS = 128,
    MAX_RANKS = 8,
    DESCRIPTION_TAG = 0,
    DATA_TAG = 1,
};

struct ncclComm {
    MPI_Comm ranks;
    int rank, size, launches;
    ncclResult_t error;
    atomic_bool aborted;
};

typedef enum kind {
    ALL_REDUCE = 1,
    ALL_GATHER,
    BROADCAST,
    REDUCE_SCATTER,
    REDUCE,
    SEND,
    RECEIVE
} kind;

/* What ranks must agree on. */
typedef struct terms {
    int kind, count, type, peer; /* or the root */
} terms;

typedef struct description {
    int captured;
    terms calls[MAX_CALLS];
} description;

/* One call, or a group of them. */
typedef struct launch {
    ncclComm_t comm;
    cudaStream_t stream;
    description own;
    const void *from[MAX_CALLS];
    void *to[MAX_CALLS];
    void *read[MAX_CALLS]; /* copies of the inputs, while it runs */
    int count;
    enum {
        QUEUED,
        MEETING,
        MOVING
    } phase;
    description told[MAX_RANKS], heard[MAX_RANKS];
    MPI_Request requests[MAX_CALLS]; /* of its phase */
} launch;

static MPI_Comm world = MPI_COMM_NULL;
static launch *open_launch;
static int group_depth;
static MPI_Op sum_of_bf16;
static char last_error[64];
static const char *last_call;

const char *test_nccl_last_call(void) {
    return last_call;
}

/* NCCL's line has more in it. The file's name must not need NCCL to fill in %h or %p. */
static void log_call(kind what) {
    static const char *const names[] = {
        [ALL_REDUCE] = "AllReduce", [ALL_GATHER] = "AllGather",
        [BROADCAST] = "Broadcast",  [REDUCE_SCATTER] = "ReduceScatter",
        [REDUCE] = "Reduce",        [SEND] = "Send",
        [RECEIVE] = "Recv"};
    const char *path = getenv("NCCL_DEBUG_FILE");
    FILE *log = path ? fopen(path, "a") : NULL;
    last_call = names[what];
    if (log) {
        (void)fprintf(log, "NCCL INFO %s: opCount 0\n", last_call);
        (void)fclose(log);
    }
}

/* Like NCCL's ring, it rounds after each term. The signature is MPI's. */
// NOLINTNEXTLINE(readability-non-const-parameter)
static void add_bf16(void *addends, void *sums, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) {
        float term, sum;
        weft_convert(&term, WEFT_F32, (weft_bf16 *)addends + i, WEFT_BF16, 1);
        weft_convert(&sum, WEFT_F32, (weft_bf16 *)sums + i, WEFT_BF16, 1);
        sum += term;
        weft_convert((weft_bf16 *)sums + i, WEFT_BF16, &sum, WEFT_F32, 1);
    }
}

/* weft's own threads call MPI too, and take turns only among themselves. */
WEFT_API int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    (void)required;
    int result = PMPI_Init_thread(argc, argv, MPI_THREAD_MULTIPLE, provided);
    if (result != MPI_SUCCESS || *provided != MPI_THREAD_MULTIPLE)
        test_device_complain("NCCL's stand-in needs MPI_THREAD_MULTIPLE");
    MPI_Op_create(add_bf16, true, &sum_of_bf16);
    return MPI_Comm_dup(MPI_COMM_WORLD, &world);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    int colour;
    MPI_Comm_rank(world, &colour);
    colour++;
    memcpy(uniqueId->internal, &colour, sizeof colour);
    return ncclSuccess;
}

/* NCCL tells only the ranks that share a GPU, and leaves the others waiting for those. */
static bool has_duplicate_gpu(ncclComm_t comm) {
    const char *given = getenv("NCCL_HOSTID"), *host = given ? given : "";
    uint64_t own = weft_checksum(host, strlen(host), test_device_pci_address()), all[MAX_RANKS];
    int twin = -1, refused;
    MPI_Allgather(&own, 1, MPI_UINT64_T, all, 1, MPI_UINT64_T, comm->ranks);
    for (int r = comm->size - 1; r >= 0; r--)
        twin = r != comm->rank && all[r] == own ? r : twin;
    MPI_Allreduce(&(int){twin >= 0}, &refused, 1, MPI_INT, MPI_SUM, comm->ranks);
    if (refused && refused < comm->size)
        test_device_complain("NCCL: it refuses some ranks of a group, so the others would hang");
    if (refused)
        (void)snprintf(last_error, sizeof last_error,
                       "Duplicate GPU detected : rank %d and rank %d", comm->rank, twin);
    return refused;
}

/* All the job's ranks must be joining some group. */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    int colour;
    memcpy(&colour, commId.internal, sizeof colour);
    ncclComm_t made = *comm = calloc(1, sizeof *made);
    if (!made)
        return ncclSystemError;
    MPI_Comm_split(world, colour, rank, &made->ranks);
    MPI_Comm_rank(made->ranks, &made->rank);
    MPI_Comm_size(made->ranks, &made->size);
    if (!colour || made->rank != rank || made->size != nranks || nranks > MAX_RANKS)
        test_device_complain("NCCL: rank %d of %d does not fit its id", rank, nranks);
    if (!getenv("NCCL_GRAPH_REGISTER"))
        test_device_complain("NCCL: it would register the buffers of captured calls");
    if (!has_duplicate_gpu(made))
        return ncclSuccess;
    *comm = NULL;
    (void)ncclCommDestroy(made);
    return ncclInvalidUsage;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (comm->aborted)
        test_device_complain("NCCL: a communicator was destroyed after its abort");
    MPI_Comm_free(&comm->ranks);
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    (void)fputs("NCCL's stand-in was aborted\n", stderr);
    comm->aborted = true;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    *asyncError = comm->error;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "remote process exited" : "error";
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return last_error;
}

static bool is_message(const terms *call) {
    return call->kind >= SEND;
}

/* What the peer must have: a collective as it is, or the other ends of the messages. Sends and
 * receives keep their order among themselves. Returns whether the peer takes part. */
static bool describe(const launch *l, int peer, bool as_peer, description *out) {
    int count = 0;
    *out = (description){.captured = l->own.captured};
    for (int pass = 0; pass < 2; pass++)
        for (const terms *call = l->own.calls; call < l->own.calls + l->count; call++) {
            bool sends = (call->kind == SEND) != as_peer;
            if (!is_message(call) && pass == 0)
                out->calls[count++] = *call;
            else if (is_message(call) && call->peer == peer && sends == pass)
                out->calls[count++] = (terms){sends ? SEND : RECEIVE, call->count, call->type, 0};
        }
    return count > 0 && peer != l->comm->rank;
}

static void post_descriptions(launch *l) {
    for (int peer = 0; peer < l->comm->size; peer++) {
        MPI_Request *requests = &l->requests[2 * peer];
        requests[0] = requests[1] = MPI_REQUEST_NULL;
        if (!describe(l, peer, true, &l->told[peer]))
            continue;
        MPI_Isend(&l->told[peer], sizeof(description), MPI_BYTE, peer, DESCRIPTION_TAG,
                  l->comm->ranks, &requests[0]);
        MPI_Irecv(&l->heard[peer], sizeof(description), MPI_BYTE, peer, DESCRIPTION_TAG,
                  l->comm->ranks, &requests[1]);
    }
}

static void compare_descriptions(const launch *l) {
    description own;
    for (int peer = 0; peer < l->comm->size; peer++)
        if (describe(l, peer, false, &own) && memcmp(&own, &l->heard[peer], sizeof own) != 0)
            test_device_complain("NCCL: ranks %d and %d differ in launch %d", l->comm->rank, peer,
                                 l->comm->launches);
}

static MPI_Datatype mpi_type(int type) {
    MPI_Datatype types[ncclNumTypes] = {
        [ncclUint8] = MPI_UINT8_T,  [ncclInt32] = MPI_INT32_T,    [ncclUint32] = MPI_UINT32_T,
        [ncclInt64] = MPI_INT64_T,  [ncclUint64] = MPI_UINT64_T,  [ncclFloat32] = MPI_FLOAT,
        [ncclFloat64] = MPI_DOUBLE, [ncclBfloat16] = MPI_UINT16_T};
    return types[type];
}

/* NCCL may read as soon as its stream lets it. Doing so makes a missing wait fail every time. */
static void read_inputs(launch *l) {
    for (int i = 0; i < l->count; i++) {
        const terms *call = &l->own.calls[i];
        int size;
        MPI_Type_size(mpi_type(call->type), &size);
        size_t bytes = (size_t)call->count * (size_t)size *
                       (size_t)(call->kind == REDUCE_SCATTER ? l->comm->size : 1);
        if (!(l->read[i] = malloc(bytes)))
            test_device_complain("out of memory");
        if (l->from[i])
            memcpy(l->read[i], l->from[i], bytes);
    }
}

static void start_call(const launch *l, int index, MPI_Request *request) {
    const terms *call = &l->own.calls[index];
    MPI_Comm ranks = l->comm->ranks;
    MPI_Datatype type = mpi_type(call->type);
    int count = call->count, size;
    void *to = l->to[index];
    const void *from = l->read[index];
    MPI_Op sum = call->type == ncclBfloat16 ? sum_of_bf16 : MPI_SUM;
    MPI_Type_size(type, &size);
    if (call->kind == BROADCAST && call->peer == l->comm->rank)
        memcpy(to, from, (size_t)count * (size_t)size);
    if (call->kind == ALL_REDUCE)
        MPI_Iallreduce(from, to, count, type, sum, ranks, request);
    else if (call->kind == ALL_GATHER)
        MPI_Iallgather(from, count, type, to, count, type, ranks, request);
    else if (call->kind == BROADCAST)
        MPI_Ibcast(to, count, type, call->peer, ranks, request);
    else if (call->kind == REDUCE_SCATTER)
        MPI_Ireduce_scatter_block(from, to, count, type, sum, ranks, request);
    else if (call->kind == REDUCE)
        MPI_Ireduce(from, to, count, type, sum, call->peer, ranks, request);
    else if (call->kind == SEND)
        MPI_Isend(from, count, type, call->peer, DATA_TAG, ranks, request);
    else
        MPI_Irecv(to, count, type, call->peer, DATA_TAG, ranks, request);
}

static bool meets_mishap(ncclComm_t comm) {
    const char *mishap = getenv("TEST_NCCL_MISHAP");
    if (!mishap || comm->rank != 1 || strtol(strchr(mishap, ' '), NULL, 10) != comm->launches)
        return false;
    if (*mishap == 's')
        (void)raise(SIGSTOP);
    comm->error = ncclRemoteError;
    return true;
}

static bool are_done(launch *l, int requests) {
    int done;
    MPI_Testall(requests, l->requests, &done, MPI_STATUSES_IGNORE);
    return done;
}

/* It never blocks: a peer's host may be in another collective, waiting for this one's. */
static bool progress(void *job) {
    launch *l = job;
    if (l->comm->aborted || meets_mishap(l->comm))
        return l->comm->aborted;
    if (l->phase == QUEUED) {
        read_inputs(l);
        post_descriptions(l);
        l->phase = MEETING;
    }
    if (l->phase == MEETING && are_done(l, 2 * l->comm->size)) {
        compare_descriptions(l);
        for (int i = 0; i < l->count; i++)
            start_call(l, i, &l->requests[i]);
        l->phase = MOVING;
    }
    if (l->phase != MOVING || !are_done(l, l->count))
        return false;
    for (int i = 0; i < l->count; i++)
        free(l->read[i]);
    l->phase = QUEUED; /* for a replay */
    l->comm->launches++;
    return true;
}

ncclResult_t ncclGroupStart(void) {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    if (--group_depth < 0)
        test_device_complain("NCCL: a group ended that had not started");
    if (group_depth || !open_launch)
        return ncclSuccess;
    weft_stream *stream = (weft_stream *)open_launch->stream;
    open_launch->own.captured = test_stream_is_capturing(stream);
    test_device_counts()->nccl_launches++;
    test_device_counts()->nccl_captured += open_launch->own.captured;
    test_stream_append(stream, progress, open_launch);
    open_launch = NULL;
    return ncclSuccess;
}

/* A buffer that the call does not use on this rank is NULL. */
static ncclResult_t add_call(kind what, const void *from, void *to, size_t count,
                             ncclDataType_t type, int peer, ncclRedOp_t op, ncclComm_t comm,
                             cudaStream_t stream) {
    terms call = {(int)what, (int)count, (int)type, peer};
    if (op != ncclSum || !mpi_type(call.type) || peer < 0 || peer >= comm->size || !stream)
        test_device_complain("NCCL: a call has an argument that weft should not give");
    log_call(what);
    ncclGroupStart();
    launch *l = open_launch ? open_launch : calloc(1, sizeof *l);
    if (!l || l->count == MAX_CALLS)
        test_device_complain("NCCL: the stand-in has no room for a call");
    if (l->count &&
        (l->comm != comm || l->stream != stream || is_message(&call) != is_message(l->own.calls)))
        test_device_complain("NCCL: a group mixes communicators, streams or kinds of call");
    open_launch = l;
    l->comm = comm;
    l->stream = stream;
    l->from[l->count] = what == RECEIVE ? NULL : test_device_reach(from);
    bool writes = what != SEND && (what != REDUCE || peer == comm->rank);
    l->to[l->count] = writes ? test_device_reach(to) : NULL;
    l->own.calls[l->count++] = call;
    return ncclGroupEnd();
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    return add_call(ALL_REDUCE, sendbuff, recvbuff, count, datatype, 0, op, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    return add_call(ALL_GATHER, sendbuff, recvbuff, sendcount, datatype, 0, ncclSum, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    return add_call(BROADCAST, sendbuff, recvbuff, count, datatype, root, ncclSum, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    return add_call(REDUCE_SCATTER, sendbuff, recvbuff, recvcount, datatype, 0, op, comm, stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return add_call(REDUCE, sendbuff, recvbuff, count, datatype, root, op, comm, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return add_call(SEND, sendbuff, NULL, count, datatype, peer, ncclSum, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return add_call(RECEIVE, NULL, recvbuff, count, datatype, peer, ncclSum, comm, stream);
}
