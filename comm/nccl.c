/* The calls to NCCL, which is loaded at run time so that weft starts without it. */
#include "comm/nccl.h"

#ifdef WEFT_WITH_NCCL

#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "comm/mpi/job.h"
#include "comm/transport.h"

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclCommDestroy) X(ncclCommAbort)                     \
    X(ncclCommGetAsyncError) X(ncclGetErrorString) X(ncclGetLastError)                             \
    X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllReduce) X(ncclAllGather) X(ncclBroadcast)           \
    X(ncclReduceScatter) X(ncclReduce) X(ncclSend) X(ncclRecv)
// clang-format on

#define DECLARE(name) __typeof__(name) *(name);
typedef struct loaded {
    weft_nccl_library calls; /* first, so that a pointer to it is one to this */
    FUNCTIONS(DECLARE)
} loaded;

struct weft_nccl {
    const loaded *library;
    weft_comm *comm;
    ncclComm_t handle;
    cudaStream_t stream;
    weft_waiter waiter;
    bool aborted;
};

static weft_status outcome(const weft_nccl *group, ncclResult_t result) {
    if (result == ncclSuccess)
        return NULL;
    const char *detail = group->library->ncclGetLastError(group->handle);
    return weft_fail("NCCL: %s%s%s", group->library->ncclGetErrorString(result),
                     *detail ? ": " : "", detail);
}

static void leave(void *object) {
    weft_nccl *group = object;
    weft_comm_guard(group->comm, "ending NCCL");
    if (!group->aborted)
        (void)group->library->ncclCommDestroy(group->handle);
    weft_comm_guard(group->comm, NULL);
}

static weft_status join(const weft_nccl_library *calls, weft_arena *arena, weft_comm *comm,
                        void *stream, weft_nccl **group) {
    const loaded *library = (const loaded *)calls;
    weft_nccl *made;
    ncclUniqueId id = {{0}};
    int rank = weft_comm_rank(comm);
    WEFT_TRY_NEW(arena, made, 1);
    *made = (weft_nccl){library, comm, .stream = stream, .waiter.watch = comm->root->job->watch};
    *group = made;
    WEFT_TRY(weft_comm_agree(comm, rank ? NULL : outcome(made, library->ncclGetUniqueId(&id))));
    WEFT_TRY(weft_comm_broadcast(comm, &id, sizeof id));
    weft_comm_guard(comm, "starting NCCL");
    ncclResult_t result = library->ncclCommInitRank(&made->handle, weft_comm_size(comm), id, rank);
    weft_comm_guard(comm, NULL);
    WEFT_TRY(outcome(made, result));
    return weft_arena_defer(arena, leave, made);
}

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

/* A group of calls is ended even if one of them failed. The first of its kind blocks there until
 * the ranks have connected. */
static weft_status end_calls(const weft_nccl *group, ncclResult_t result) {
    weft_comm_guard(group->comm, "waiting in NCCL");
    ncclResult_t ending = group->library->ncclGroupEnd();
    weft_comm_guard(group->comm, NULL);
    return outcome(group, result ? result : ending);
}

static weft_status all_reduce(weft_nccl *group, const weft_span *spans, int count,
                              weft_dtype dtype) {
    ncclDataType_t type;
    ncclResult_t result = ncclSuccess;
    WEFT_TRY(summed_type(dtype, &type));
    WEFT_TRY(outcome(group, group->library->ncclGroupStart()));
    for (const weft_span *span = spans; !result && span < spans + count; span++) {
        if (span->count)
            result = group->library->ncclAllReduce(span->data, span->data, (size_t)span->count,
                                                   type, ncclSum, group->handle, group->stream);
        weft_comm_count_bytes(group->comm, (size_t)span->count * weft_dtype_size(dtype));
    }
    return end_calls(group, result);
}

static bool is_even(const int64_t *bounds, int parts) {
    for (int r = 0; r <= parts; r++)
        if (bounds[r] != r * bounds[1])
            return false;
    return true;
}

/* NCCL's own gather and scatter take equal parts only. Otherwise each rank is a root in turn. */
static weft_status all_gather(weft_nccl *group, const void *own, void *whole, const int64_t *bounds,
                              int64_t unit, weft_dtype dtype) {
    const loaded *library = group->library;
    int ranks = weft_comm_size(group->comm), rank = weft_comm_rank(group->comm);
    ncclResult_t result = ncclSuccess;
    unit *= (int64_t)weft_dtype_size(dtype);
    if (bounds[ranks] * unit == 0)
        return NULL;
    weft_comm_count_bytes(group->comm, (size_t)(bounds[ranks] * unit));
    WEFT_TRY(outcome(group, library->ncclGroupStart()));
    if (is_even(bounds, ranks))
        return end_calls(group, library->ncclAllGather(own, whole, (size_t)(bounds[1] * unit),
                                                       ncclUint8, group->handle, group->stream));
    for (int root = 0; !result && root < ranks; root++) {
        char *part = (char *)whole + bounds[root] * unit;
        size_t bytes = (size_t)((bounds[root + 1] - bounds[root]) * unit);
        if (bytes)
            result = library->ncclBroadcast(root == rank ? own : part, part, bytes, ncclUint8, root,
                                            group->handle, group->stream);
    }
    return end_calls(group, result);
}

static weft_status reduce_scatter(weft_nccl *group, const void *terms, void *own,
                                  const int64_t *bounds, int64_t unit, weft_dtype dtype) {
    const loaded *library = group->library;
    int ranks = weft_comm_size(group->comm), rank = weft_comm_rank(group->comm);
    int64_t unit_bytes = unit * (int64_t)weft_dtype_size(dtype);
    ncclDataType_t type;
    ncclResult_t result = ncclSuccess;
    WEFT_TRY(summed_type(dtype, &type));
    if (bounds[ranks] * unit == 0)
        return NULL;
    weft_comm_count_bytes(group->comm, (size_t)(bounds[ranks] * unit_bytes));
    WEFT_TRY(outcome(group, library->ncclGroupStart()));
    if (is_even(bounds, ranks))
        return end_calls(group,
                         library->ncclReduceScatter(terms, own, (size_t)(bounds[1] * unit), type,
                                                    ncclSum, group->handle, group->stream));
    for (int root = 0; !result && root < ranks; root++) {
        size_t count = (size_t)((bounds[root + 1] - bounds[root]) * unit);
        if (count)
            result = library->ncclReduce((const char *)terms + bounds[root] * unit_bytes,
                                         root == rank ? own : NULL, count, type, ncclSum, root,
                                         group->handle, group->stream);
    }
    return end_calls(group, result);
}

static weft_status transfer(weft_nccl *group, const weft_message *sends, int send_count,
                            const weft_message *receives, int receive_count) {
    const loaded *library = group->library;
    ncclResult_t result = ncclSuccess;
    WEFT_TRY(outcome(group, library->ncclGroupStart()));
    for (const weft_message *m = sends; !result && m < sends + send_count; m++) {
        if (m->bytes)
            result = library->ncclSend(m->data, m->bytes, ncclUint8, m->peer, group->handle,
                                       group->stream);
        weft_comm_count_bytes(group->comm, m->bytes);
    }
    for (const weft_message *m = receives; !result && m < receives + receive_count; m++)
        if (m->bytes)
            result = library->ncclRecv(m->data, m->bytes, ncclUint8, m->peer, group->handle,
                                       group->stream);
    return end_calls(group, result);
}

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
static void abort_group(weft_nccl *group) {
    abort_job *job = malloc(sizeof *job);
    pthread_t thread;
    group->aborted = true;
    if (job)
        *job = (abort_job){group->library->ncclCommAbort, group->handle};
    if (!job || pthread_create(&thread, NULL, call_abort, job)) {
        free(job);
        return;
    }
    if (pthread_timedjoin_np(thread, NULL, &(struct timespec){.tv_sec = time(NULL) + 3}))
        (void)pthread_detach(thread);
}

static weft_status pending_error(const weft_nccl *group) {
    ncclResult_t pending = ncclSuccess;
    if (group->aborted)
        return weft_fail("NCCL has been stopped");
    WEFT_TRY(outcome(group, group->library->ncclCommGetAsyncError(group->handle, &pending)));
    return pending == ncclInProgress ? NULL : outcome(group, pending);
}

static weft_status pause_between_polls(weft_nccl *const *groups, int count, bool first_of_wait) {
    weft_status status = NULL;
    weft_waiter *waiter = NULL;
    for (int i = 0; i < count && !status; i++)
        if (groups[i]) {
            status = pending_error(groups[i]);
            waiter = &groups[i]->waiter;
        }
    if (waiter && first_of_wait)
        weft_waiter_reset(waiter);
    if (waiter && !status)
        status = weft_waiter_pause(waiter, false);
    for (int i = 0; status && i < count; i++)
        if (groups[i] && !groups[i]->aborted)
            abort_group(groups[i]);
    return status;
}

/* It is never unloaded, since NCCL keeps threads of its own. */
weft_status weft_nccl_load(weft_arena *arena, const char *file, const weft_nccl_library **library) {
#define LOCATE(name) {#name, offsetof(loaded, name)},
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {FUNCTIONS(LOCATE)};
    loaded *made;
    WEFT_TRY_NEW(arena, made, 1);
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    for (int i = 0; i < WEFT_COUNT_OF(functions); i++) {
        void *address = handle ? dlsym(handle, functions[i].name) : NULL;
        if (!address)
            return weft_refuse("NCCL cannot be loaded (%s)", dlerror());
        memcpy((char *)made + functions[i].offset, &address, sizeof address);
    }
    made->calls = (weft_nccl_library){join,           all_reduce, all_gather,
                                      reduce_scatter, transfer,   pause_between_polls};
    *library = &made->calls;
    return NULL;
}

#else

weft_status weft_nccl_load(weft_arena *arena, const char *file, const weft_nccl_library **library) {
    (void)arena, (void)file, (void)library;
    return weft_refuse("this weft was built without NCCL");
}

#endif
