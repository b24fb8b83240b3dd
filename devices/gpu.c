/* Loading the CUDA module. */
#include "devices/gpu.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "ops/fused/chain.h"
#include "ops/fused/cross_entropy.h"
#include "ops/fused/joined_norm.h"
#include "ops/fused/matmul_gelu.h"
#include "ops/fused/residual_norm.h"
#include "ops/fused/space_to_depth.h"
#include "ops/fused/squared_norm.h"
#include "ops/fused/tables.h"
#include "ops/fused/views.h"
#include "ops/ops.h"

#define MODULE_FILE "libweft-cuda.so"

/* It is never unloaded, since CUDA keeps threads of its own. The driver is the first library that
 * it needs, so a host without one fails before it maps the large ones. */
static weft_status load(const weft_gpu_module **module) {
    const char *chosen = getenv("WEFT_CUDA_MODULE");
    void *library = dlopen(chosen ? chosen : MODULE_FILE, RTLD_NOW | RTLD_LOCAL);
    *module = library ? dlsym(library, "weft_cuda_module") : NULL;
    if (*module)
        return NULL;
    const char *reason = dlerror();
    if (strstr(reason, "libcuda.so") == reason)
        return weft_refuse("this host has no NVIDIA driver (%s)", reason);
    if (strstr(reason, MODULE_FILE ": cannot open") == reason)
        return weft_refuse("this weft was built without CUDA (there is no " MODULE_FILE ")");
    return weft_refuse("the CUDA back end cannot be loaded (%s)", reason);
}

weft_status weft_gpu_count(int *count) {
    const weft_gpu_module *module;
    WEFT_TRY(load(&module));
    return module->count(count);
}

weft_status weft_gpu_describe(int index, weft_gpu *gpu) {
    const weft_gpu_module *module;
    WEFT_TRY(load(&module));
    return module->describe(index, gpu);
}

weft_status weft_gpu_free_memory(int index, size_t *bytes) {
    const weft_gpu_module *module;
    WEFT_TRY(load(&module));
    return module->free_memory(index, bytes);
}

const char *weft_gpu_libraries(weft_arena *arena) {
    const weft_gpu_module *module;
    weft_status_free(load(&module));
    return module ? module->libraries(arena) : NULL;
}

/* The ops that only a worker makes, by the names that a module's tables give them. */
static const struct {
    const char *name;
    const weft_op_def *op;
} fused_ops[] = {
    {"chain", &weft_op_chain},
    {"summed_chain", &weft_op_summed_chain},
    {"residual_norm", &weft_op_residual_norm},
    {"residual_norm_grad", &weft_op_residual_norm_grad},
    {"fused_cross_entropy", &weft_op_fused_cross_entropy},
    {"matmul_gelu", &weft_op_matmul_gelu},
    {"squared_norm", &weft_op_squared_norm},
    {"concat_lookups", &weft_op_concat_lookups},
    {"scatter_tables", &weft_op_scatter_tables},
    {"gather_share", &weft_op_gather_share},
    {"space_to_depth", &weft_op_space_to_depth},
    {"depth_to_space", &weft_op_depth_to_space},
    {"joined_norm", &weft_op_joined_norm},
    {"joined_norm_grad", &weft_op_joined_norm_grad},
    {"masking_norm", &weft_op_masking_norm},
    {"joined_statistics", &weft_op_joined_statistics},
    {"norm_grad_sums", &weft_op_norm_grad_sums},
    {"restoring_norm_grad", &weft_op_restoring_norm_grad},
    {"norm_grad_input", &weft_op_norm_grad_input},
    {"attention_in_views", &weft_op_attention_in_views},
    {"attention_grad_in_views", &weft_op_attention_grad_in_views},
    {"flash_attention", &weft_op_flash_attention},
    {"flash_attention_grad", &weft_op_flash_attention_grad},
};

static const weft_op_def *find_op(const char *name) {
    for (int i = 0; i < WEFT_COUNT_OF(fused_ops); i++)
        if (strcmp(name, fused_ops[i].name) == 0)
            return fused_ops[i].op;
    return weft_op_named(name);
}

static weft_status list_kernels(weft_arena *arena, const weft_gpu_module *module,
                                weft_backend *backend) {
    const weft_kernel_def **kernels = NULL;
    int count = 0;
    for (const weft_named_kernel *const *table = module->tables; *table; table++) {
        for (const weft_named_kernel *named = *table; named->op; named++) {
            weft_kernel_def *kernel = weft_arena_copy(arena, &named->kernel, 1, sizeof *kernel);
            WEFT_TRY_POINTER(kernel);
            kernel->op = find_op(named->op);
            if (!kernel->op)
                return weft_refuse(MODULE_FILE " is of another version of weft: it has a kernel "
                                               "for \"%s\"",
                                   named->op);
            WEFT_TRY_APPEND(arena, kernels, count, kernel);
        }
    }
    WEFT_TRY_APPEND(arena, kernels, count, NULL);
    *backend = (weft_backend){.name = "cuda", .kernels = kernels, .describe = module->libraries};
    return NULL;
}

weft_status weft_gpu_device_open(weft_arena *arena, const weft_gpu_options *options,
                                 weft_device *device) {
    const weft_gpu_module *module;
    weft_backend *backend;
    WEFT_TRY(load(&module));
    WEFT_TRY_NEW(arena, backend, 1);
    WEFT_TRY(list_kernels(arena, module, backend));
    WEFT_TRY(module->open(arena, options, device));
    return weft_device_add_backend(device, backend, device->driver_context);
}
