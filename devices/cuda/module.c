/* Finding GPUs, and opening one as a device. */
#include <cuda.h>
#include <stdio.h>

#include "devices/cuda/driver.h"

enum {
    OLDEST_GENERATION = 8, /* Ampere, the first with bfloat16 */
    STEP_BYTES = 256,
};

static const char *libraries(weft_arena *arena) {
    size_t blas = cublasLtGetVersion(), dnn = cudnnGetVersion();
    return weft_arena_printf(arena, "CUDA %d.%d, cuBLAS %zu.%zu.%zu, cuDNN %zu.%zu.%zu",
                             CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, blas / 10000,
                             blas / 100 % 100, blas % 100, dnn / 10000, dnn / 100 % 100, dnn % 100);
}

static weft_status describe_with(int index, weft_gpu *gpu, struct cudaDeviceProp *properties) {
    WEFT_TRY(WEFT_CUDART(cudaGetDeviceProperties(properties, index)));
    *gpu = (weft_gpu){"", properties->totalGlobalMem, properties->major, properties->minor};
    (void)snprintf(gpu->name, sizeof gpu->name, "%s", properties->name);
    return NULL;
}

static weft_status describe(int index, weft_gpu *gpu) {
    struct cudaDeviceProp properties;
    return describe_with(index, gpu, &properties);
}

/* So that `auto` takes the CPU beside a card that is too old. */
static weft_status check_generation(const weft_gpu *gpu) {
    if (gpu->major >= OLDEST_GENERATION)
        return NULL;
    return weft_refuse("the %s has compute capability %d.%d, and weft needs %d.0", gpu->name,
                       gpu->major, gpu->minor, OLDEST_GENERATION);
}

static weft_status count_gpus(int *count) {
    weft_gpu first = {0};
    WEFT_TRY(weft_recode(WEFT_CUDART(cudaGetDeviceCount(count)), WEFT_REFUSED));
    if (*count < 1)
        return weft_refuse("no GPU is visible; see CUDA_VISIBLE_DEVICES");
    WEFT_TRY(weft_recode(describe(0, &first), WEFT_REFUSED));
    return check_generation(&first);
}

static weft_status free_memory(int index, size_t *bytes) {
    size_t total;
    weft_arena visit = {0};
    weft_cuda cuda = {&visit, .index = index};
    weft_status status = weft_cuda_start(&cuda);
    status = status ? status : WEFT_CUDART(cudaMemGetInfo(bytes, &total));
    weft_arena_release(&visit);
    return status;
}

/* The properties may hold the whole card's UUID, where the driver gives a MIG instance its own. */
static weft_status identify(const struct cudaDeviceProp *properties, weft_device *device) {
    CUdevice handle;
    CUuuid uuid;
    if (cuDeviceGet(&handle, device->id.index) || cuDeviceGetUuid_v2(&uuid, handle))
        return weft_fail("the driver does not tell the GPU's UUID");
    memcpy(device->identity, uuid.bytes, sizeof device->identity);
    device->pci_address = (uint64_t)properties->pciDomainID << 32 |
                          (uint64_t)properties->pciBusID << 16 | (uint64_t)properties->pciDeviceID;
    return NULL;
}

static void close_blas(void *handle) {
    (void)cublasLtDestroy(handle);
}

static void close_dnn(void *handle) {
    (void)cudnnDestroy(handle);
}

static weft_status open_libraries(weft_cuda *cuda, weft_stream *stream) {
    WEFT_TRY(WEFT_CUBLAS(cublasLtCreate(&cuda->blas)));
    WEFT_TRY(weft_cuda_defer(cuda->arena, close_blas, cuda->blas));
    WEFT_TRY(WEFT_CUDNN(cudnnCreate(&cuda->dnn)));
    WEFT_TRY(weft_cuda_defer(cuda->arena, close_dnn, cuda->dnn));
    return WEFT_CUDNN(cudnnSetStream(cuda->dnn, (cudaStream_t)stream));
}

static weft_status open_gpu(weft_arena *arena, const weft_gpu_options *options,
                            weft_device *device) {
    weft_cuda *cuda;
    struct cudaDeviceProp properties;
    void *fault;
    WEFT_TRY_NEW(arena, cuda, 1);
    cuda->arena = arena;
    cuda->index = options->index;
    cuda->libraries = !options->portable;
    WEFT_TRY(describe_with(options->index, &cuda->gpu, &properties));
    WEFT_TRY(check_generation(&cuda->gpu));
    *device = (weft_device){.id = {WEFT_CUDA, options->index},
                            .threads = 1,
                            .allocate = weft_cuda_allocate,
                            .driver = &weft_cuda_driver,
                            .driver_context = cuda};
    WEFT_TRY(weft_cuda_start(cuda));
    WEFT_TRY(identify(&properties, device));
    WEFT_TRY(weft_cuda_new_stream(arena, false, &device->stream));
    WEFT_TRY(weft_cuda_allocate(arena, STEP_BYTES, &cuda->step));
    WEFT_TRY(weft_cuda_driver.allocate_pinned(arena, sizeof *cuda->fault, &fault));
    cuda->fault = memset(fault, 0, sizeof *cuda->fault);
    return cuda->libraries ? open_libraries(cuda, device->stream) : NULL;
}

static const weft_named_kernel *const tables[] = {
    weft_cuda_chains,
    weft_cuda_elementwise,
    weft_cuda_movement,
    weft_cuda_lines,
    weft_cuda_reductions,
    weft_cuda_rows,
    weft_cuda_norms,
    weft_cuda_layer_norms,
    weft_cuda_softmax,
    weft_cuda_pooling,
    weft_cuda_space_to_depth,
    weft_cuda_convolutions,
    weft_cuda_products,
    weft_cuda_attention,
    weft_cuda_fused_attention,
    weft_cuda_rotary,
    weft_cuda_updates,
    weft_cuda_lookups,
    NULL,
};

const weft_gpu_module weft_cuda_module = {tables,   libraries, count_gpus,
                                          describe, open_gpu,  free_memory};
