/* cuDNN plans, and compiles its kernels, for a GPU that it knows only from a description. It then
 * loads them through libcuda.so.1, so this library has that name, and pretends to load them. */
#include "tests/cuda/planner.h"

static const char h100[] =
    "{\"deviceVer\":900, \"driverVer\":13000, \"cudaDeviceId\":0, "
    "\"totalGlobalMem\":85029158912, \"maxGridSize\":[2147483647,65535,65535], "
    "\"maxBlockSize\":[1024,1024,64], \"regsPerBlock\":65536, \"multiProcessorCount\":132, "
    "\"warpSize\":32, \"maxSharedMemoryPerBlock\":49152, "
    "\"maxSharedMemoryPerBlockOptin\":232448, \"reservedSharedMemoryPerBlock\":1024, "
    "\"maxRegistersPerSM\":65536, \"maxCtasPerSM\":32, \"maxThreadsPerBlock\":1024, "
    "\"maxThreadsPerSM\":2048, \"pciDeviceId\":0, \"isTccDriver\":0, \"supportCoopLaunch\":1, "
    "\"smClockRateKHz\":1980000, \"memClockRateKHz\":2619000, \"l2CacheSize\":52428800, "
    "\"deviceName\":\"NVIDIA H100 80GB HBM3\"} ";

int64_t planned_workspace(const weft_sdpa_form *form, weft_sdpa_reason *reason) {
    int64_t bytes;
    weft_sdpa_plan *plan =
        weft_sdpa_create(&(weft_sdpa_target){90, .properties = h100}, form, &bytes, reason);
    bytes = plan ? bytes : -1;
    weft_sdpa_destroy(plan);
    return bytes;
}

enum {
    SUCCESS = 0,
    NO_DEVICE = 100,
};

/* The driver's functions that cuDNN looks up. Their other arguments do not matter. */
#define DRIVER(name, parameters)                                                                   \
    PLANNER_API int name parameters;                                                               \
    int name parameters
#define LOADS(name)                                                                                \
    DRIVER(name, (const void **handle)) {                                                          \
        *handle = h100;                                                                            \
        return SUCCESS;                                                                            \
    }
#define ANSWERS(name, result)                                                                      \
    DRIVER(name, (void)) {                                                                         \
        return result;                                                                             \
    }
#define FAILS(name) ANSWERS(name, NO_DEVICE)

DRIVER(cuGetErrorString, (int error, const char **text)) {
    *text = error ? "there is no GPU" : "no error";
    return SUCCESS;
}

// clang-format off
LOADS(cuLibraryLoadData) LOADS(cuLibraryGetKernel) ANSWERS(cuLibraryUnload, SUCCESS)
FAILS(cuInit) FAILS(cuDriverGetVersion) FAILS(cuGetErrorName) FAILS(cuDeviceGet)
FAILS(cuDeviceGetCount) FAILS(cuCtxGetCurrent) FAILS(cuCtxGetLimit) FAILS(cuCtxPopCurrent)
FAILS(cuCtxPushCurrent) FAILS(cuStreamGetCtx) FAILS(cuLinkCreate) FAILS(cuLinkAddData)
FAILS(cuLinkComplete) FAILS(cuLinkDestroy) FAILS(cuLibraryLoadFromFile) FAILS(cuKernelSetAttribute)
FAILS(cuKernelGetAttribute) FAILS(cuOccupancyMaxPotentialClusterSize) FAILS(cuLaunchKernel)
FAILS(cuLaunchKernelEx) FAILS(cuLaunchCooperativeKernel)
    // clang-format on
