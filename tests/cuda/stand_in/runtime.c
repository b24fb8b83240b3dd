/* The stand-in's CUDA runtime. */
#include <cuda.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/clock.h"
#include "tests/cuda/stand_in/listing.h"
#include "tests/cuda/stand_in/stand_in.h"

typedef struct task {
    struct task *next;
    void (*work)(const void *);
    _Alignas(16) char argument[];
} task;

struct CUstream_st {
    task *first, **last; /* `last` is set during a capture */
};

struct CUevent_st {
    bool is_timer;
    double time; /* 0 until a timer has been recorded */
};

typedef struct allocation {
    struct allocation *next;
    char *start;
    size_t bytes;
} allocation;

stand_in_counts counted;
static allocation *allocations;
static size_t allocated;
static bool capturing;

void stand_in_abort(const char *condition, const char *file, int line) {
    (void)fprintf(stderr, "%s:%d: the GPU's stand-in requires %s\n", file, line, condition);
    abort();
}

__attribute__((destructor)) static void report(void) {
    if (getenv("STAND_IN_REPORT"))
        (void)fprintf(stderr,
                      "stand-in: compiled=%" PRId64 " chains=%" PRId64 " products=%" PRId64
                      " convolutions=%" PRId64 " attention_plans=%" PRId64 " attentions=%" PRId64
                      " replays=%" PRId64 "\n",
                      counted.compiled, counted.chains, counted.products, counted.convolutions,
                      counted.attention_plans, counted.attentions, counted.replays);
}

bool declines(const char *what) {
    const char *declined = getenv("STAND_IN_DECLINES");
    return declined && (!strcmp(declined, what) || !strcmp(declined, "all"));
}

double read_element(const void *memory, weft_dtype dtype, int64_t at) {
    if (dtype == WEFT_BF16)
        return weft_widen_bf16(((const uint16_t *)memory)[at]);
    return dtype == WEFT_F32 ? ((const float *)memory)[at] : ((const double *)memory)[at];
}

void blend_element(void *memory, weft_dtype dtype, int64_t at, double number, double keep) {
    number += keep != 0 ? keep * read_element(memory, dtype, at) : 0;
    weft_convert((char *)memory + (size_t)at * weft_dtype_size(dtype), dtype, &number, WEFT_F64, 1);
}

void submit(cudaStream_t stream, void (*work)(const void *), const void *argument, size_t size) {
    REQUIRE(stream != NULL);
    require_current();
    if (getenv("STAND_IN_IDLE"))
        return;
    if (stream == cudaStreamPerThread || !stream->last) { // NOLINT(performance-no-int-to-ptr)
        work(argument);
        return;
    }
    task *made = calloc(1, sizeof *made + size);
    REQUIRE(made);
    made->work = work;
    memcpy(made->argument, argument, size);
    *stream->last = made;
    stream->last = &made->next;
}

static const allocation *allocation_of(const void *memory) {
    const allocation *a = allocations;
    while (a && (uintptr_t)memory - (uintptr_t)a->start >= a->bytes)
        a = a->next;
    return a;
}

void require_on_device(const void *memory, size_t bytes) {
    const allocation *a = allocation_of(memory);
    REQUIRE(!bytes || (a && (const char *)memory + bytes <= a->start + a->bytes));
}

static size_t total_memory(void) {
    const char *bytes = getenv("STAND_IN_MEMORY");
    return bytes ? strtoull(bytes, NULL, 10) : (size_t)80 << 30;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are abbreviated

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "an error of the stand-in";
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return cudaSuccess;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    *uuid = (CUuuid){"stand-in"};
    return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int index) {
    *properties =
        (struct cudaDeviceProp){.name = "stand-in", .totalGlobalMem = total_memory(), .major = 9};
    return index ? cudaErrorInvalidDevice : cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    require_current();
    REQUIRE(!capturing);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *left, size_t *total) {
    require_current();
    *total = total_memory();
    *left = *total - allocated;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *found, const void *memory) {
    *found = (struct cudaPointerAttributes){
        .type = allocation_of(memory) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered};
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    require_current();
    REQUIRE(!capturing && bytes > 0);
    if (bytes > total_memory() - allocated || posix_memalign(memory, WEFT_CUDA_ALIGNMENT, bytes))
        return cudaErrorMemoryAllocation;
    allocation *made = malloc(sizeof *made);
    REQUIRE(made);
    *made = (allocation){allocations, *memory, bytes};
    allocations = made;
    allocated += bytes;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    allocation **link = &allocations;
    while (*link && (*link)->start != memory)
        link = &(*link)->next;
    allocation *found = *link;
    REQUIRE(found);
    *link = found->next;
    allocated -= found->bytes;
    free(found);
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags) {
    require_current();
    REQUIRE(!capturing && flags == cudaHostAllocMapped);
    if (posix_memalign(memory, WEFT_CUDA_ALIGNMENT, bytes))
        return cudaErrorMemoryAllocation;
    memset(*memory, 0, bytes);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory) {
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -1;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    require_current();
    REQUIRE(flags == cudaStreamNonBlocking && priority >= -1 && priority <= 0);
    return (*stream = calloc(1, sizeof **stream)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    free(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    REQUIRE(stream);
    return cudaDeviceSynchronize();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    require_current();
    REQUIRE(flags == cudaEventDisableTiming || flags == cudaEventDefault);
    REQUIRE((*event = calloc(1, sizeof **event)) != NULL);
    (*event)->is_timer = flags == cudaEventDefault;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    require_current();
    REQUIRE(event && !event->is_timer && (stream || !capturing));
    return cudaSuccess;
}

static void note_time(const void *timer) {
    (*(const cudaEvent_t *)timer)->time = weft_now();
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    require_current();
    REQUIRE(event->is_timer);
    REQUIRE(flags == (stream->last ? cudaEventRecordExternal : cudaEventRecordDefault));
    if (stream->last && !getenv("STAND_IN_IDLE"))
        submit(stream, note_time, &event, sizeof(cudaEvent_t));
    else
        note_time(&event);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    REQUIRE(start->time > 0 && end->time > 0);
    *milliseconds = (float)(1e3 * (end->time - start->time));
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return flags || !stream ? cudaErrorInvalidValue : cudaEventRecord(event, stream);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = stream->last ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    REQUIRE(event);
    return cudaDeviceSynchronize();
}

/* Without `from`, it clears. */
static void copy_runs(const void *argument) {
    const weft_copy_runs *c = argument;
    for (size_t run = 0; run < c->runs; run++) {
        char *to = (char *)c->to + run * c->to_stride;
        if (c->from)
            memcpy(to, (const char *)c->from + run * c->from_stride, c->length);
        else
            memset(to, 0, c->length);
    }
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_stride, const void *from, size_t from_stride,
                              size_t length, size_t runs, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    REQUIRE(kind == cudaMemcpyDefault && length <= to_stride && length <= from_stride);
    weft_copy_runs copy = {to, from, length, runs, to_stride, from_stride};
    if (getenv("STAND_IN_IDLE") && !allocation_of(to)) /* all that the host reads is zeros */
        copy_runs(&(weft_copy_runs){to, NULL, length, runs, to_stride, 0});
    if (allocation_of(to) && (!from || allocation_of(from))) { /* uploads have their own engine */
        list_array(from, runs * length);
        list_array(to, runs * length);
        list_launch(from ? "cudaMemcpy" : "cudaMemset", 0);
    }
    submit(stream, copy_runs, &copy, sizeof copy);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void *memory, int byte, size_t bytes, cudaStream_t stream) {
    REQUIRE(byte == 0);
    require_on_device(memory, bytes);
    return cudaMemcpyAsync(memory, NULL, bytes, cudaMemcpyDefault, stream);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    REQUIRE(!capturing && mode == cudaStreamCaptureModeThreadLocal);
    end_list(allocated);
    capturing = true;
    *stream = (struct CUstream_st){NULL, &stream->first};
    return cudaSuccess;
}

/* A graph, and what is made of it, is its first task. */
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    REQUIRE(stream->last);
    capturing = false;
    stream->last = NULL;
    *graph = (cudaGraph_t)stream->first;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *made, cudaGraph_t graph,
                                          unsigned long long flags) {
    REQUIRE(flags == cudaGraphInstantiateFlagUseNodePriority);
    *made = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    (void)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t recording) {
    for (task *t = (task *)recording, *next; t; t = next) {
        next = t->next;
        free(t);
    }
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t recording, cudaStream_t stream) {
    require_current();
    REQUIRE(!stream->last);
    counted.replays++;
    for (const task *t = (task *)recording; t; t = t->next)
        t->work(t->argument);
    return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
