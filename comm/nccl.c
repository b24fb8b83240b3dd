/* NCCL, which is loaded at run time so that weft starts without it.
 *
 * All of a rank's groups share one exchange stream, so every GPU meets the exchanges in the
 * program's order. Events order that stream with the compute stream. */
#include "comm/nccl.h"

#ifdef WEFT_WITH_NCCL

#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "comm/comm.h"
#include "comm/transport.h"

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclCommDestroy) X(ncclCommAbort)                     \
    X(ncclCommGetAsyncError) X(ncclGetErrorString) X(ncclGetLastError)                             \
    X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllReduce) X(ncclAllGather) X(ncclBroadcast)           \
    X(ncclReduceScatter) X(ncclReduce) X(ncclSend) X(ncclRecv)
// clang-format on

/* Events are reused in a ring. Past this many pending exchanges, a wait can block on a newer
 * exchange than its own: slower, but still correct. */
enum {
    EVENTS = 1024
};

#define DECLARE(name) __typeof__(name) *(name);
typedef struct nccl_transport {
    weft_device_transport base;
    FUNCTIONS(DECLARE)
    weft_event *inputs_ready, *finished[EVENTS];
    uint64_t started;          /* exchanges so far */
    struct nccl_group *groups; /* those that are connected */
} nccl_transport;

typedef struct nccl_group {
    nccl_transport *nccl;
    weft_comm *comm;
    ncclComm_t handle;
    cudaStream_t stream;
    bool aborted;
    struct nccl_group *next;
} nccl_group;

static weft_status outcome(const nccl_group *group, ncclResult_t result) {
    if (result == ncclSuccess)
        return NULL;
    const char *detail = group->nccl->ncclGetLastError(group->handle);
    return weft_fail("NCCL: %s%s%s", group->nccl->ncclGetErrorString(result), *detail ? ": " : "",
                     detail);
}

/* ---- Connecting ---- */

static void leave(void *object) {
    nccl_group *group = object;
    weft_comm_guard(group->comm, "ending NCCL");
    if (!group->aborted)
        (void)group->nccl->ncclCommDestroy(group->handle);
    weft_comm_guard(group->comm, NULL);
}

static weft_status open_stream(weft_arena *arena, const weft_comm *comm, nccl_transport *nccl) {
    const weft_driver *driver = comm->device.driver;
    WEFT_TRY(driver->new_stream(arena, &nccl->base.stream));
    for (int i = 0; i < EVENTS; i++)
        WEFT_TRY(driver->new_event(arena, &nccl->finished[i]));
    return driver->new_event(arena, &nccl->inputs_ready);
}

/* Gives the group its handle. `status` is this rank's outcome so far, and is consumed. */
static weft_status join(nccl_group *group, weft_status status) {
    const nccl_transport *nccl = group->nccl;
    weft_comm *host = weft_comm_host(group->comm);
    ncclUniqueId id = {{0}};
    if (!status && host->rank == 0)
        status = outcome(group, nccl->ncclGetUniqueId(&id));
    WEFT_TRY(weft_comm_agree(host, status));
    WEFT_TRY(weft_comm_broadcast(host, &id, sizeof id));
    weft_comm_guard(host, "starting NCCL");
    ncclResult_t result = nccl->ncclCommInitRank(&group->handle, host->size, id, host->rank);
    weft_comm_guard(host, NULL);
    return outcome(group, result);
}

static weft_status connect_group(weft_arena *arena, weft_comm *comm) {
    nccl_transport *nccl = (nccl_transport *)comm->device_transport;
    nccl_group *group;
    WEFT_TRY_NEW(arena, group, 1);
    weft_status status = nccl->base.stream ? NULL : open_stream(arena, comm, nccl);
    *group =
        (nccl_group){nccl, comm, .stream = (cudaStream_t)nccl->base.stream, .next = nccl->groups};
    WEFT_TRY(join(group, status));
    comm->state = nccl->groups = group;
    return weft_arena_defer(arena, leave, group);
}

weft_status weft_nccl_try_ranks(weft_device_transport *transport, weft_comm *ranks) {
    nccl_group group = {(nccl_transport *)transport, .comm = ranks};
    WEFT_TRY(join(&group, NULL));
    leave(&group);
    return NULL;
}

/* ---- Exchanges ---- */

static weft_status summed_type(weft_dtype dtype, ncclDataType_t *type) {
    static const struct {
        weft_dtype dtype;
        ncclDataType_t type;
    } types[] = {{WEFT_F32, ncclFloat32},  {WEFT_F64, ncclFloat64}, {WEFT_I32, ncclInt32},
                 {WEFT_I64, ncclInt64},    {WEFT_U32, ncclUint32},  {WEFT_U64, ncclUint64},
                 {WEFT_BF16, ncclBfloat16}};
    for (int i = 0; i < WEFT_COUNT_OF(types); i++)
        if (types[i].dtype == dtype) {
            *type = types[i].type;
            return NULL;
        }
    return weft_fail("%s cannot be summed over ranks", weft_dtype_name(dtype));
}

/* Opens a batch of NCCL's calls, which follows all that the compute stream has been given. */
static weft_status begin_calls(const nccl_group *group) {
    const weft_comm_device *device = &group->comm->device;
    const nccl_transport *nccl = group->nccl;
    WEFT_TRY(device->driver->record(device->compute, nccl->inputs_ready));
    WEFT_TRY(device->driver->await(nccl->base.stream, nccl->inputs_ready));
    return outcome(group, nccl->ncclGroupStart());
}

/* Closes the batch, even if `result` says that a call failed. The first batch of its kind blocks
 * here until the ranks have connected. */
static weft_status end_calls(const nccl_group *group, ncclResult_t result, uint64_t *ticket) {
    nccl_transport *nccl = group->nccl;
    weft_comm_guard(group->comm, "waiting in NCCL");
    ncclResult_t ending = nccl->ncclGroupEnd();
    weft_comm_guard(group->comm, NULL);
    WEFT_TRY(outcome(group, result ? result : ending));
    *ticket = ++nccl->started;
    return group->comm->device.driver->record(nccl->base.stream, nccl->finished[*ticket % EVENTS]);
}

/* The compute stream waits, and the host does not. */
static weft_status wait_for(weft_comm *comm, uint64_t ticket) {
    const nccl_group *group = comm->state;
    return comm->device.driver->await(comm->device.compute, group->nccl->finished[ticket % EVENTS]);
}

static weft_status all_reduce_start(weft_comm *comm, weft_bucket bucket, uint64_t *ticket) {
    const nccl_group *group = comm->state;
    ncclDataType_t type;
    ncclResult_t result = ncclSuccess;
    WEFT_TRY(summed_type(bucket.dtype, &type));
    WEFT_TRY(begin_calls(group));
    while (!result && bucket.left) {
        char *span;
        size_t count =
            weft_bucket_take(&bucket, bucket.left, &span) / weft_dtype_size(bucket.dtype);
        result = group->nccl->ncclAllReduce(span, span, count, type, ncclSum, group->handle,
                                            group->stream);
    }
    return end_calls(group, result, ticket);
}

/* NCCL's own gather and scatter take equal parts only. Otherwise each rank is a root in turn. */
static bool are_equal(const weft_bucket *parts, int count) {
    for (int r = 1; r < count; r++)
        if (parts[r].left != parts[0].left)
            return false;
    return parts[0].left > 0;
}

static weft_status all_gather(weft_comm *comm, weft_bucket *parts, uint64_t *ticket) {
    const nccl_group *group = comm->state;
    ncclResult_t result = ncclSuccess;
    WEFT_TRY(begin_calls(group));
    if (are_equal(parts, comm->size)) {
        result = group->nccl->ncclAllGather(parts[comm->rank].at, parts->at, parts->left, ncclUint8,
                                            group->handle, group->stream);
        return end_calls(group, result, ticket);
    }
    for (int root = 0; !result && root < comm->size; root++)
        if (parts[root].left)
            result = group->nccl->ncclBroadcast(parts[root].at, parts[root].at, parts[root].left,
                                                ncclUint8, root, group->handle, group->stream);
    return end_calls(group, result, ticket);
}

static weft_status reduce_scatter(weft_comm *comm, weft_bucket *parts, weft_bucket own,
                                  uint64_t *ticket) {
    const nccl_group *group = comm->state;
    size_t size = weft_dtype_size(parts->dtype);
    ncclDataType_t type;
    ncclResult_t result = ncclSuccess;
    WEFT_TRY(summed_type(parts->dtype, &type));
    WEFT_TRY(begin_calls(group));
    if (are_equal(parts, comm->size)) {
        result = group->nccl->ncclReduceScatter(parts->at, own.at, own.left / size, type, ncclSum,
                                                group->handle, group->stream);
        return end_calls(group, result, ticket);
    }
    for (int root = 0; !result && root < comm->size; root++)
        if (parts[root].left)
            result = group->nccl->ncclReduce(parts[root].at, root == comm->rank ? own.at : NULL,
                                             parts[root].left / size, type, ncclSum, root,
                                             group->handle, group->stream);
    return end_calls(group, result, ticket);
}

static weft_status transfer(weft_comm *comm, const weft_message *sends, int send_count,
                            const weft_message *receives, int receive_count, uint64_t *ticket) {
    const nccl_group *group = comm->state;
    ncclResult_t result = ncclSuccess;
    WEFT_TRY(begin_calls(group));
    for (const weft_message *m = sends; !result && m < sends + send_count; m++)
        if (m->bytes)
            result = group->nccl->ncclSend(m->data, m->bytes, ncclUint8, m->peer, group->handle,
                                           group->stream);
    for (const weft_message *m = receives; !result && m < receives + receive_count; m++)
        if (m->bytes)
            result = group->nccl->ncclRecv(m->data, m->bytes, ncclUint8, m->peer, group->handle,
                                           group->stream);
    return end_calls(group, result, ticket);
}

static const weft_stream_exchanges exchanges = {all_gather, reduce_scatter, transfer};
static const weft_transport_def nccl_def = {.name = "nccl",
                                            .all_reduce_start = all_reduce_start,
                                            .wait = wait_for,
                                            .on_stream = &exchanges};

/* ---- Failure ---- */

typedef struct abort_job {
    __typeof__(ncclCommAbort) *call;
    ncclComm_t handle;
} abort_job;

static void *call_abort(void *object) {
    abort_job job = *(abort_job *)object;
    free(object);
    (void)job.call(job.handle);
    return NULL;
}

/* The abort stops the GPU's work at once, but may not return while a graph holds captured calls. It
 * must not keep the failure from being reported, so it gets a thread, and a few seconds. */
static void abort_group(nccl_group *group) {
    abort_job *job = malloc(sizeof *job);
    pthread_t thread;
    group->aborted = true;
    if (job)
        *job = (abort_job){group->nccl->ncclCommAbort, group->handle};
    if (!job || pthread_create(&thread, NULL, call_abort, job)) {
        free(job);
        return;
    }
    if (pthread_timedjoin_np(thread, NULL, &(struct timespec){.tv_sec = time(NULL) + 3}))
        (void)pthread_detach(thread);
}

static weft_status pending_error(const nccl_group *group) {
    ncclResult_t pending = ncclSuccess;
    if (group->aborted)
        return weft_fail("NCCL has been stopped");
    WEFT_TRY(outcome(group, group->nccl->ncclCommGetAsyncError(group->handle, &pending)));
    return pending == ncclInProgress ? NULL : outcome(group, pending);
}

static weft_status pause_between_polls(weft_device_transport *transport, bool first_of_wait) {
    nccl_transport *nccl = (nccl_transport *)transport;
    weft_status status = NULL;
    for (const nccl_group *group = nccl->groups; group && !status; group = group->next)
        status = pending_error(group);
    if (nccl->groups && !status) {
        const weft_comm *root = nccl->groups->comm->root;
        status = root->mpi->pause(root->job, first_of_wait);
    }
    for (nccl_group *group = nccl->groups; group && status; group = group->next)
        if (!group->aborted)
            abort_group(group);
    return status;
}

/* The library is never unloaded, since NCCL keeps threads of its own. */
weft_status weft_nccl_open(weft_arena *arena, const char *file, weft_device_transport **transport) {
#define LOCATE(name) {#name, offsetof(nccl_transport, name)},
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {FUNCTIONS(LOCATE)};
    nccl_transport *made;
    WEFT_TRY_NEW(arena, made, 1);
    /* NCCL would register the buffers of captured calls, which has hung jobs across hosts. */
    if (setenv("NCCL_GRAPH_REGISTER", "0", 0) != 0)
        return weft_out_of_memory();
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    for (int i = 0; i < WEFT_COUNT_OF(functions); i++) {
        void *address = handle ? dlsym(handle, functions[i].name) : NULL;
        if (!address)
            return weft_refuse("NCCL cannot be loaded (%s)", dlerror());
        memcpy((char *)made + functions[i].offset, &address, sizeof address);
    }
    made->base =
        (weft_device_transport){&nccl_def, .connect = connect_group, .pause = pause_between_polls};
    *transport = &made->base;
    return NULL;
}

#else

weft_status weft_nccl_open(weft_arena *arena, const char *file, weft_device_transport **transport) {
    (void)arena, (void)file, (void)transport;
    return weft_refuse("this weft was built without NCCL");
}

weft_status weft_nccl_try_ranks(weft_device_transport *transport, weft_comm *ranks) {
    (void)transport, (void)ranks;
    return weft_refuse("this weft was built without NCCL");
}

#endif
