/* The stand-in's contexts: which GPU each thread has made its current one. A thread starts with
 * none, and the stand-in never chooses for it, as CUDA would choose GPU 0. */
#include "tests/cuda/stand_in/stand_in.h"

static struct CUctx_st { bool is_retained; } primary;

static _Thread_local CUcontext current;

void require_current(void) {
    REQUIRE(current == &primary && primary.is_retained);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are abbreviated

CUresult cuInit(unsigned flags) {
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index) {
    *device = index;
    return index ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    primary.is_retained = true;
    *context = &primary;
    return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

/* Tests find this with dlsym, as they would the driver's. */
WEFT_API CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return CUDA_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
