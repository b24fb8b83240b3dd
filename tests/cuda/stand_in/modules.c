/* The stand-in's driver. It cannot run what NVRTC made of a chain, so it has the host's compiler
 * make a library of the same source. */
#include <dlfcn.h>
#include <elf.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/cuda/maps/compile.h"
#include "ops/fused/chain.h"
#include "tests/cuda/stand_in/listing.h"
#include "tests/cuda/stand_in/stand_in.h"

#define CALLER                                                                                     \
    "void run_thread(void *addresses, long number) {\n"                                            \
    "    weft_thread_number = number;\n"                                                           \
    "    " WEFT_CHAIN_ENTRY "(*(operands *)addresses);\n}\n"

struct CUmod_st {
    void *library; /* NULL if the stand-in is idle */
    int file;      /* stays open, as the loader knows a library by its path */
    void (*run_thread)(void *addresses, long number);
};

typedef struct launch {
    CUmodule module;
    long threads;
    void *addresses[WEFT_CHAIN_MAX_INPUTS + WEFT_CHAIN_MAX_OUTPUTS];
} launch;

static const char *last_source;
int stand_in_loaded_modules;

/* The linker sends the module's call here. */
__typeof__(nvrtcCreateProgram) __real_nvrtcCreateProgram, __wrap_nvrtcCreateProgram;

nvrtcResult __wrap_nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                                      int count, const char *const *texts,
                                      const char *const *names) {
    last_source = source;
    return __real_nvrtcCreateProgram(program, source, name, count, texts, names);
}

static void compile_for_host(CUmodule module) {
    char path[64], command[sizeof HOST_COMPILER + sizeof path];
    module->file = memfd_create("chain", 0);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", module->file);
    (void)snprintf(command, sizeof command, "%s%s", HOST_COMPILER, path);
    FILE *compiler = popen(command, "w");
    REQUIRE(compiler && fprintf(compiler, "%s%s", last_source, CALLER) > 0);
    REQUIRE(pclose(compiler) == 0);
    module->library = dlopen(path, RTLD_NOW);
    REQUIRE(module->library);
    *(void **)&module->run_thread = dlsym(module->library, "run_thread");
}

static void run_launch(const void *argument) {
    launch l = *(const launch *)argument;
    for (long thread = l.threads - 1; thread >= 0; thread--)
        l.module->run_thread(l.addresses, thread);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are abbreviated

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error ? "an error of the stand-in" : "no error";
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    REQUIRE(!memcmp(image, ELFMAG, SELFMAG) && ((const Elf64_Ehdr *)image)->e_machine == EM_CUDA);
    *module = calloc(1, sizeof **module);
    REQUIRE(*module);
    counted.compiled++;
    stand_in_loaded_modules++;
    if (!getenv("STAND_IN_IDLE"))
        compile_for_host(*module);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    if (module->library)
        REQUIRE(!dlclose(module->library) && !close(module->file));
    free(module);
    stand_in_loaded_modules--;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = (CUfunction)module;
    return !module->library || dlsym(module->library, name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned columns, unsigned rows, unsigned layers,
                        unsigned width, unsigned height, unsigned depth, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    REQUIRE(columns > 0 && rows * layers * height * depth == 1 && width <= 1024);
    REQUIRE(!shared && !extra);
    launch l = {(CUmodule)function, (long)columns * width, {0}};
    memcpy(l.addresses, parameters[0], sizeof l.addresses);
    for (int i = 0; i < WEFT_COUNT_OF(l.addresses); i++)
        REQUIRE((uintptr_t)l.addresses[i] % 32 == 0);
    counted.chains++;
    list_arguments(l.addresses, sizeof l.addresses);
    list_launch("chain", 0);
    submit(stream, run_launch, &l, sizeof l);
    return CUDA_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
