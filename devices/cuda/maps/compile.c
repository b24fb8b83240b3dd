/* Compiling source with NVRTC, and loading the result. */
#include "devices/cuda/maps/compile.h"

#include <dlfcn.h>
#include <limits.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/cuda/driver.h"

/* The headers that a chain includes, as text. ../CMakeLists.txt lists them too. */
// clang-format off
#define EMBEDDED(X)                                                                                \
    X(chain, "devices/cuda/kernels/maps/chain.h") X(formulas, "ops/formulas.h")                         \
    X(elementwise, "ops/elementwise.h") X(optimizer, "ops/training/optimizer.h")                   \
    X(public, "weft/weft.h") X(status, "weft/status.h")                                          \
    X(vector, "devices/cuda/kernels/vector.h")
// clang-format on

#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata\nweft_text_of_" #name ": .incbin \"" path "\"\n"                 \
            ".byte 0\n.popsection");                                                               \
    extern const char weft_text_of_##name[] __attribute__((visibility("hidden")));
EMBEDDED(EMBED)

#define NAME(name, path) path,
#define TEXT(name, path) weft_text_of_##name,

/* Those that they include in turn are empty: chain.h declares the little that is used. */
static const char *const header_names[] = {
    EMBEDDED(NAME) "graph/builder.h", "float.h", "math.h", "stdbool.h", "stddef.h", "stdint.h"};
static const char *const header_texts[WEFT_COUNT_OF(header_names)] = {
    EMBEDDED(TEXT) "", "", "", "", "", ""};

/* A kernel, which lives as long as some arena uses it. */
typedef struct weft_compiled {
    struct weft_compiled *next;
    weft_cuda *cuda;
    CUmodule module;
    CUfunction kernel;
    int users;
    char source[];
} weft_compiled;

static weft_status check(nvrtcResult result) {
    return result ? weft_fail("NVRTC failed: %s", nvrtcGetErrorString(result)) : NULL;
}

/* NVRTC opens its builtins by name alone, which fails in a folder that only this module's run path
 * names, such as a pip wheel's. Once they are loaded it finds them. If they are not beside it, it
 * searches as usual, and its log says what is missing. */
static void load_builtins(void) {
    int major, minor;
    char path[PATH_MAX];
    Dl_info nvrtc;
    if (nvrtcVersion(&major, &minor) || !dladdr(nvrtcGetErrorString(NVRTC_SUCCESS), &nvrtc))
        return;
    int folder = (int)(basename(nvrtc.dli_fname) - nvrtc.dli_fname);
    (void)snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d", folder, nvrtc.dli_fname,
                   major, minor);
    (void)dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

static void destroy_program(void *object) {
    nvrtcProgram program = object;
    (void)nvrtcDestroyProgram(&program);
}

static weft_status report(weft_arena *scratch, nvrtcProgram program, nvrtcResult result) {
    size_t size;
    char *log;
    WEFT_TRY(check(nvrtcGetProgramLogSize(program, &size)));
    WEFT_TRY_NEW(scratch, log, (int64_t)size + 1);
    WEFT_TRY(check(nvrtcGetProgramLog(program, log)));
    return weft_fail("NVRTC failed: %s: %.800s; --kernels portable does without it",
                     nvrtcGetErrorString(result), log);
}

static weft_status build(weft_arena *scratch, weft_compiled *compiled) {
    const weft_gpu *gpu = &compiled->cuda->gpu;
    char target[32], *image;
    (void)snprintf(target, sizeof target, "-arch=sm_%d%d", gpu->major, gpu->minor);
    const char *options[] = {target, "-std=c++17", "-default-device"};
    nvrtcProgram program;
    load_builtins();
    WEFT_TRY(check(nvrtcCreateProgram(&program, compiled->source, "chain.cu",
                                      WEFT_COUNT_OF(header_names), header_texts, header_names)));
    WEFT_TRY(weft_arena_defer(scratch, destroy_program, program));
    nvrtcResult result = nvrtcCompileProgram(program, WEFT_COUNT_OF(options), options);
    if (result)
        return report(scratch, program, result);
    size_t size;
    WEFT_TRY(check(nvrtcGetCUBINSize(program, &size)));
    WEFT_TRY_NEW(scratch, image, (int64_t)size);
    WEFT_TRY(check(nvrtcGetCUBIN(program, image)));
    WEFT_TRY(weft_driver_check(cuModuleLoadData(&compiled->module, image), "cuModuleLoadData"));
    return weft_driver_check(
        cuModuleGetFunction(&compiled->kernel, compiled->module, WEFT_CHAIN_ENTRY),
        "cuModuleGetFunction");
}

static void release(void *object) {
    weft_compiled *compiled = object, **link = &compiled->cuda->compiled;
    if (--compiled->users)
        return;
    while (*link != compiled)
        link = &(*link)->next;
    *link = compiled->next;
    if (compiled->module)
        (void)cuModuleUnload(compiled->module);
    free(compiled);
}

/* The entry for this source, which has no kernel if it is new. NULL on exhaustion. */
static weft_compiled *entry_for(weft_cuda *cuda, const char *source) {
    for (weft_compiled *compiled = cuda->compiled; compiled; compiled = compiled->next)
        if (compiled->kernel && strcmp(compiled->source, source) == 0)
            return compiled;
    size_t size = strlen(source) + 1;
    weft_compiled *made = malloc(sizeof *made + size);
    if (!made)
        return NULL;
    *made = (weft_compiled){.next = cuda->compiled, .cuda = cuda};
    memcpy(made->source, source, size);
    return cuda->compiled = made;
}

weft_status weft_cuda_compile(weft_cuda *cuda, weft_arena *arena, const char *source,
                              CUfunction *kernel) {
    weft_compiled *compiled = entry_for(cuda, source);
    WEFT_TRY_POINTER(compiled);
    compiled->users++;
    WEFT_TRY(weft_cuda_defer(arena, release, compiled));
    weft_arena scratch = {0};
    weft_status status = compiled->kernel ? NULL : build(&scratch, compiled);
    weft_arena_release(&scratch);
    *kernel = compiled->kernel;
    return status;
}
