/* Errors, scratch and launches. */
#include "devices/cuda/backend.h"

static weft_status failure(const char *call, const char *reason, bool exhausted) {
    return weft_fail("%.*s failed: %s%s", (int)strcspn(call, "("), call, reason,
                     exhausted ? "; " WEFT_MEMORY_ADVICE : "");
}

weft_status weft_cuda_check(cudaError_t result, const char *call) {
    return result ? failure(call, cudaGetErrorString(result), result == cudaErrorMemoryAllocation)
                  : NULL;
}

weft_status weft_driver_check(CUresult result, const char *call) {
    const char *reason = NULL;
    if (result)
        (void)cuGetErrorString(result, &reason);
    return result ? weft_fail("%s failed: %s", call, reason ? reason : "an unknown error") : NULL;
}

weft_status weft_cublas_check(cublasStatus_t result, const char *call) {
    return result ? failure(call, cublasLtGetStatusString(result),
                            result == CUBLAS_STATUS_ALLOC_FAILED)
                  : NULL;
}

weft_status weft_cudnn_check(cudnnStatus_t result, const char *call) {
    return result ? failure(call, cudnnGetErrorString(result),
                            result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
                  : NULL;
}

bool weft_cuda_computes(const weft_executor *executor) {
    for (int i = 0; i < executor->input_count; i++)
        if (weft_in_dtype(executor, i) == WEFT_F16 || weft_in_dtype(executor, i) == WEFT_BF16)
            return false;
    return true;
}

weft_status weft_cuda_rehearse(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    bool has_work = false;
    for (int i = 0; i < executor->output_count; i++)
        has_work = has_work || weft_count_of(&executor->outputs[i]) > 0;
    weft_cuda_of(executor)->rehearsing = true;
    weft_status status = has_work ? executor->kernel->run(executor) : NULL;
    weft_cuda_of(executor)->rehearsing = false;
    return status;
}

void *weft_cuda_take(weft_scratch *scratch, int64_t count, size_t size) {
    weft_executor *executor = scratch->executor;
    size_t start = scratch->used, bytes = (size_t)count * size;
    scratch->used += (bytes + WEFT_CUDA_ALIGNMENT - 1) / WEFT_CUDA_ALIGNMENT * WEFT_CUDA_ALIGNMENT;
    if (!weft_cuda_of(executor)->rehearsing)
        return (char *)executor->scratch +
               (0 - (uintptr_t)executor->scratch) % WEFT_CUDA_ALIGNMENT + start;
    executor->scratch_bytes = scratch->used + WEFT_CUDA_ALIGNMENT;
    return NULL;
}

int weft_cuda_lanes(int64_t length) {
    return length < WEFT_WARP / 2 ? WEFT_ALONE : length < 8 * WEFT_BLOCK ? WEFT_WARP : WEFT_BLOCK;
}

weft_status weft_cuda_clear(const weft_executor *executor, void *memory, size_t bytes) {
    if (!bytes || weft_cuda_of(executor)->rehearsing)
        return NULL;
    return WEFT_CUDART(cudaMemsetAsync(memory, 0, bytes, weft_cuda_stream(executor)));
}

weft_status weft_cuda_launch(const weft_executor *executor, weft_kernel_number kernel,
                             const void *arguments, size_t size, int64_t items, int lanes) {
    if (!items || weft_cuda_of(executor)->rehearsing)
        return NULL;
    return weft_cuda_check(
        weft_cuda_enqueue(kernel, arguments, size, items, lanes, weft_cuda_stream(executor)),
        "a kernel's launch");
}
