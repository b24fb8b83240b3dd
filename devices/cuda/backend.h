/* What the host side of the CUDA kernels shares. Every operand is aligned to 16 bytes or more.
 *
 * The module has no op definitions of its own to compare `executor->op` with, so each op has its
 * own functions. A `run` works out its launches anew from the executor, which a captured step does
 * only once. */
#ifndef WEFT_DEVICES_CUDA_BACKEND_H
#define WEFT_DEVICES_CUDA_BACKEND_H

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>

#include "core/table.h"
#include "devices/cuda/kernels/list.h"
#include "devices/gpu_module.h"

enum {
    /* What cuBLAS recommends for Hopper, and the alignment that it demands. */
    WEFT_CUDA_WORKSPACE = 32 << 20,
    WEFT_CUDA_ALIGNMENT = 256,
};

#define WEFT_MEMORY_ADVICE                                                                         \
    "lower --batch, raise --micro-batches, or spread the model with --shard all"

/* The kernels' context. They all run on one stream, so they can share its device memory. */
typedef struct weft_cuda {
    weft_arena *arena;
    weft_gpu gpu;
    int index;
    CUcontext primary, displaced; /* the GPU's, and the thread's own while that is current */
    bool is_entered;
    bool libraries; /* otherwise the next three are NULL */
    cublasLtHandle_t blas;
    void *workspace; /* cuBLAS's, from the first product on */
    cudnnHandle_t dnn;
    void *step; /* the optimizer's */
    weft_fault *fault;
    weft_table layouts;
    struct weft_compiled *compiled; /* a list of the chains that plans use */
    weft_table attention_plans;     /* by weft_sdpa_form */
    bool rehearsing;
} weft_cuda;

extern const weft_named_kernel weft_cuda_chains[], weft_cuda_elementwise[], weft_cuda_movement[],
    weft_cuda_lines[], weft_cuda_reductions[], weft_cuda_rows[], weft_cuda_norms[],
    weft_cuda_layer_norms[], weft_cuda_softmax[], weft_cuda_pooling[], weft_cuda_space_to_depth[],
    weft_cuda_convolutions[], weft_cuda_products[], weft_cuda_attention[],
    weft_cuda_fused_attention[], weft_cuda_rotary[], weft_cuda_updates[], weft_cuda_lookups[];

static inline weft_cuda *weft_cuda_of(const weft_executor *executor) {
    return executor->context;
}

static inline cudaStream_t weft_cuda_stream(const weft_executor *executor) {
    return (cudaStream_t)executor->stream;
}

static inline weft_alarm weft_cuda_alarm(const weft_executor *executor) {
    return (weft_alarm){weft_cuda_of(executor)->fault, executor->origin};
}

static inline int64_t weft_count_of(const weft_operand *operand) {
    return weft_shape_count(&operand->tensor.shape);
}

static inline bool weft_is_bf16(const weft_operand *operand) {
    return operand->tensor.dtype == WEFT_BF16;
}

static inline weft_array weft_array_of(const weft_operand *operand) {
    return (weft_array){operand->tensor.data, weft_is_bf16(operand)};
}

static inline bool weft_is_wanted(const weft_executor *executor, int output) {
    return executor->outputs[output].request != WEFT_SKIP;
}

/* These turn a library's result into a status, which names the function that `call` starts with. */
WEFT_CHECKED weft_status weft_cuda_check(cudaError_t result, const char *call);
WEFT_CHECKED weft_status weft_driver_check(CUresult result, const char *call);
WEFT_CHECKED weft_status weft_cublas_check(cublasStatus_t result, const char *call);
WEFT_CHECKED weft_status weft_cudnn_check(cudnnStatus_t result, const char *call);
#define WEFT_CUDART(call) weft_cuda_check(call, #call)
#define WEFT_CUBLAS(call) weft_cublas_check(call, #call)
#define WEFT_CUDNN(call) weft_cudnn_check(call, #call)

/* A `supports` for arithmetic in float32 or float64, on inputs of no other floating type. */
bool weft_cuda_computes(const weft_executor *executor);

/* A `prepare`, or the end of one, that finds `scratch_bytes` by running the kernel with nothing
 * launched. Operands have no data then, so a kernel tells a skipped output by its request. */
WEFT_CHECKED weft_status weft_cuda_rehearse(weft_executor *executor, weft_arena *arena);

/* Hands out an executor's scratch, piece by piece. Starts as {executor}. */
typedef struct weft_scratch {
    weft_executor *executor;
    size_t used;
} weft_scratch;

void *weft_cuda_take(weft_scratch *scratch, int64_t count, size_t size);

/* `memory` plus so many bytes, or NULL in a simulation. */
static inline void *weft_cuda_offset(const void *memory, int64_t bytes) {
    return memory ? (char *)memory + bytes : NULL;
}

/* The team for a line of this length, whose elements lie side by side. */
int weft_cuda_lanes(int64_t length);

WEFT_CHECKED weft_status weft_cuda_clear(const weft_executor *executor, void *memory, size_t bytes);

/* Each kernel has its launcher, such as weft_launch_draw, and a typed one takes the dtype.
 * For bfloat16 it launches the float32 kernel, whose arguments say which arrays are rounded. */
WEFT_CHECKED weft_status weft_cuda_launch(const weft_executor *executor, weft_kernel_number kernel,
                                          const void *arguments, size_t size, int64_t items,
                                          int lanes);

#define WEFT_UNTYPED_LAUNCHER(name, type)                                                          \
    static inline WEFT_CHECKED weft_status weft_launch_##name(                                     \
        const weft_executor *executor, const type *arguments, int64_t items, int lanes) {          \
        return weft_cuda_launch(executor, weft_number_of_##name, arguments, sizeof *arguments,     \
                                items, lanes);                                                     \
    }
#define WEFT_TYPED_LAUNCHER(name, type)                                                            \
    static inline WEFT_CHECKED weft_status weft_launch_##name(                                     \
        const weft_executor *executor, weft_dtype dtype, const type *arguments, int64_t items,     \
        int lanes) {                                                                               \
        return weft_cuda_launch(executor,                                                          \
                                dtype == WEFT_F64 ? weft_number_of_##name##_f64                    \
                                                  : weft_number_of_##name##_f32,                   \
                                arguments, sizeof *arguments, items, lanes);                       \
    }
WEFT_UNTYPED_KERNELS(WEFT_UNTYPED_LAUNCHER)
WEFT_TYPED_KERNELS(WEFT_TYPED_LAUNCHER)

#endif
