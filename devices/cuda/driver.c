/* Memory, streams, events and graphs. */
#include "devices/cuda/driver.h"

#define GIB ((double)(1 << 30))

/* The runtime and the libraries work in the thread's current context. cudaSetDevice could not put
 * back "none": it would make a context on GPU 0, with some hundred megabytes of that GPU's. */
static weft_status enter(void *context) {
    weft_cuda *cuda = context;
    if (cuda->is_entered)
        return NULL;
    WEFT_TRY(weft_driver_check(cuCtxGetCurrent(&cuda->displaced), "cuCtxGetCurrent"));
    WEFT_TRY(weft_driver_check(cuCtxSetCurrent(cuda->primary), "cuCtxSetCurrent"));
    cuda->is_entered = true;
    return NULL;
}

static void leave(void *context) {
    weft_cuda *cuda = context;
    if (cuda->is_entered)
        (void)cuCtxSetCurrent(cuda->displaced);
    cuda->is_entered = false;
}

/* The context is never released, since the runtime and the libraries keep their state in it. */
weft_status weft_cuda_start(weft_cuda *cuda) {
    CUdevice gpu;
    WEFT_TRY(weft_arena_defer(cuda->arena, leave, cuda));
    WEFT_TRY(weft_driver_check(cuInit(0), "cuInit"));
    WEFT_TRY(weft_driver_check(cuDeviceGet(&gpu, cuda->index), "cuDeviceGet"));
    WEFT_TRY(weft_driver_check(cuDevicePrimaryCtxRetain(&cuda->primary, gpu),
                               "cuDevicePrimaryCtxRetain"));
    return enter(cuda);
}

static bool holds_byte(const weft_cuda *cuda, const char *byte) {
    struct cudaPointerAttributes found;
    return cudaPointerGetAttributes(&found, byte) == cudaSuccess &&
           (found.type == cudaMemoryTypeManaged ||
            (found.type == cudaMemoryTypeDevice && found.device == cuda->index));
}

static bool holds(void *context, const void *memory, size_t bytes) {
    return holds_byte(context, memory) && holds_byte(context, (const char *)memory + bytes - 1);
}

static void finish_work(void *unused) {
    (void)unused;
    (void)cudaDeviceSynchronize();
}

weft_status weft_cuda_defer(weft_arena *arena, void (*release)(void *), void *object) {
    WEFT_TRY(weft_arena_defer(arena, release, object));
    return weft_arena_defer(arena, finish_work, NULL);
}

static void free_memory(void *memory) {
    (void)cudaFree(memory);
}

static weft_status out_of_memory(size_t bytes) {
    size_t left, total;
    WEFT_TRY(WEFT_CUDART(cudaMemGetInfo(&left, &total)));
    return weft_fail("out of GPU memory: %zu bytes (%.2f GiB) are needed, and %.2f of %.2f GiB are "
                     "free; " WEFT_MEMORY_ADVICE,
                     bytes, (double)bytes / GIB, (double)left / GIB, (double)total / GIB);
}

weft_status weft_cuda_reserve(weft_arena *arena, size_t bytes, void **memory) {
    cudaError_t result = cudaMalloc(memory, bytes ? bytes : 1); /* so that it has an address */
    if (result == cudaErrorMemoryAllocation)
        return out_of_memory(bytes);
    WEFT_TRY(weft_cuda_check(result, "cudaMalloc"));
    return weft_cuda_defer(arena, free_memory, *memory);
}

weft_status weft_cuda_allocate(weft_arena *arena, size_t bytes, void **memory) {
    WEFT_TRY(weft_cuda_reserve(arena, bytes, memory));
    WEFT_TRY(WEFT_CUDART(cudaMemsetAsync(*memory, 0, bytes, cudaStreamPerThread)));
    return WEFT_CUDART(cudaStreamSynchronize(cudaStreamPerThread));
}

static void free_pinned(void *memory) {
    (void)cudaFreeHost(memory);
}

/* With unified addressing, kernels can use the same pointer. */
static weft_status allocate_pinned(weft_arena *arena, size_t bytes, void **memory) {
    cudaError_t result = cudaHostAlloc(memory, bytes ? bytes : 1, cudaHostAllocMapped);
    WEFT_TRY(weft_within(weft_cuda_check(result, "cudaHostAlloc"), "pinning %zu bytes", bytes));
    return weft_cuda_defer(arena, free_pinned, *memory);
}

static void destroy_stream(void *stream) {
    (void)cudaStreamDestroy(stream);
}

weft_status weft_cuda_new_stream(weft_arena *arena, bool urgent, weft_stream **stream) {
    int least, greatest;
    cudaStream_t made;
    WEFT_TRY(WEFT_CUDART(cudaDeviceGetStreamPriorityRange(&least, &greatest)));
    WEFT_TRY(WEFT_CUDART(
        cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, urgent ? greatest : least)));
    *stream = (weft_stream *)made;
    return weft_cuda_defer(arena, destroy_stream, made);
}

static weft_status new_stream(weft_arena *arena, weft_stream **stream) {
    return weft_cuda_new_stream(arena, true, stream);
}

static void destroy_event(void *event) {
    (void)cudaEventDestroy(event);
}

static weft_status make_event(weft_arena *arena, unsigned flags, weft_event **event) {
    cudaEvent_t made;
    WEFT_TRY(WEFT_CUDART(cudaEventCreateWithFlags(&made, flags)));
    *event = (weft_event *)made;
    return weft_cuda_defer(arena, destroy_event, made);
}

static weft_status new_event(weft_arena *arena, weft_event **event) {
    return make_event(arena, cudaEventDisableTiming, event);
}

static weft_status new_timer(weft_arena *arena, weft_event **timer) {
    return make_event(arena, cudaEventDefault, timer);
}

/* A two-dimensional copy takes strides below 2^31 only. */
static weft_status copy(weft_stream *stream, const weft_copy_runs *c) {
    cudaStream_t queue = (cudaStream_t)stream;
    if (c->runs > 1 && c->to_stride <= INT32_MAX && c->from_stride <= INT32_MAX &&
        c->length <= c->to_stride && c->length <= c->from_stride)
        return WEFT_CUDART(cudaMemcpy2DAsync(c->to, c->to_stride, c->from, c->from_stride,
                                             c->length, c->runs, cudaMemcpyDefault, queue));
    for (size_t run = 0; run < c->runs; run++)
        WEFT_TRY(WEFT_CUDART(cudaMemcpyAsync((char *)c->to + run * c->to_stride,
                                             (const char *)c->from + run * c->from_stride,
                                             c->length, cudaMemcpyDefault, queue)));
    return NULL;
}

static weft_status clear(weft_stream *stream, void *memory, size_t bytes) {
    return WEFT_CUDART(cudaMemsetAsync(memory, 0, bytes, (cudaStream_t)stream));
}

static weft_status record(weft_stream *stream, weft_event *event) {
    return WEFT_CUDART(cudaEventRecord((cudaEvent_t)event, (cudaStream_t)stream));
}

/* A capture turns a plain record into an edge of its graph, and an external one into a node.
 * Outside a capture, that flag is an error. */
static weft_status stamp(weft_stream *stream, weft_event *timer) {
    enum cudaStreamCaptureStatus capture;
    WEFT_TRY(WEFT_CUDART(cudaStreamIsCapturing((cudaStream_t)stream, &capture)));
    unsigned flags =
        capture == cudaStreamCaptureStatusNone ? cudaEventRecordDefault : cudaEventRecordExternal;
    return WEFT_CUDART(cudaEventRecordWithFlags((cudaEvent_t)timer, (cudaStream_t)stream, flags));
}

static weft_status await(weft_stream *stream, weft_event *event) {
    return WEFT_CUDART(cudaStreamWaitEvent((cudaStream_t)stream, (cudaEvent_t)event, 0));
}

static weft_status reached(weft_event *event, bool *done) {
    cudaError_t result = cudaEventQuery((cudaEvent_t)event);
    *done = result == cudaSuccess;
    return result == cudaErrorNotReady ? NULL : weft_cuda_check(result, "work on the GPU");
}

static weft_status seconds_between(weft_event *from, weft_event *to, double *seconds) {
    float milliseconds;
    WEFT_TRY(WEFT_CUDART(cudaEventElapsedTime(&milliseconds, (cudaEvent_t)from, (cudaEvent_t)to)));
    *seconds = (double)milliseconds / 1e3;
    return NULL;
}

static weft_status begin_capture(weft_stream *stream) {
    return WEFT_CUDART(
        cudaStreamBeginCapture((cudaStream_t)stream, cudaStreamCaptureModeThreadLocal));
}

static void destroy_recording(void *recording) {
    (void)cudaGraphExecDestroy(recording);
}

/* Nodes keep their streams' priorities, so that collectives still overtake the backward pass. */
static weft_status end_capture(weft_stream *stream, weft_arena *arena, weft_recording **recording) {
    cudaGraph_t graph;
    cudaGraphExec_t made;
    WEFT_TRY(WEFT_CUDART(cudaStreamEndCapture((cudaStream_t)stream, &graph)));
    weft_status status = WEFT_CUDART(
        cudaGraphInstantiateWithFlags(&made, graph, cudaGraphInstantiateFlagUseNodePriority));
    (void)cudaGraphDestroy(graph);
    WEFT_TRY(status);
    *recording = (weft_recording *)made;
    return weft_cuda_defer(arena, destroy_recording, made);
}

static weft_status replay(weft_stream *stream, weft_recording *recording) {
    return WEFT_CUDART(cudaGraphLaunch((cudaGraphExec_t)recording, (cudaStream_t)stream));
}

static weft_status explain(const weft_fault *fault) {
    long long first = fault->numbers[0], second = fault->numbers[1], third = fault->numbers[2];
    switch (fault->kind) {
    case WEFT_BAD_ID:
        return weft_refuse(WEFT_BAD_ID_MESSAGE, first, second);
    case WEFT_BAD_LABEL:
        return weft_refuse(WEFT_BAD_LABEL_MESSAGE, first, second - 1, WEFT_IGNORED_LABEL);
    case WEFT_BAD_BAG:
        return weft_refuse(WEFT_BAD_BAG_MESSAGE, first, second, third);
    default:
        return weft_refuse(WEFT_BAD_DIVISOR_MESSAGE, first);
    }
}

static weft_status take_fault(void *context) {
    weft_fault *fault = ((weft_cuda *)context)->fault;
    if (!__atomic_load_n(&fault->kind, __ATOMIC_ACQUIRE))
        return NULL;
    weft_status status = explain(fault);
    status = fault->origin ? weft_within(status, "%s", fault->origin) : status;
    fault->kind = WEFT_NO_FAULT;
    __atomic_store_n(&fault->claimed, 0, __ATOMIC_RELEASE);
    return status;
}

const weft_driver weft_cuda_driver = {
    .enter = enter,
    .leave = leave,
    .holds = holds,
    .allocate_pinned = allocate_pinned,
    .new_stream = new_stream,
    .new_event = new_event,
    .new_timer = new_timer,
    .copy = copy,
    .clear = clear,
    .record = record,
    .stamp = stamp,
    .await = await,
    .replay = replay,
    .reached = reached,
    .seconds_between = seconds_between,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .take_fault = take_fault,
    .mark = weft_cuda_mark,
};
