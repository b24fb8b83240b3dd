/* The portable back end's table, the host as a device, and constant folding. */
#include "devices/cpu/cpu.h"

#include <cblas.h>
#include <omp.h>
#include <sys/mman.h>

#include "devices/cpu/kernels.h"
#include "devices/onednn/onednn.h"

enum {
    ALIGNMENT = 64,
    HUGE_PAGE = 2 << 20,
};

/* OpenBLAS's configuration starts with its name and version. */
static const char *describe(weft_arena *arena) {
    const char *configuration = openblas_get_config();
    size_t length = strcspn(configuration, " ");
    length += strspn(configuration + length, " 0123456789.");
    return weft_arena_printf(arena, "%.*s(%s)", (int)length, configuration,
                             openblas_get_corename());
}

#define KERNEL_ADDRESS(name) &weft_cpu_##name,
static const weft_kernel_def *const kernels[] = {WEFT_CPU_KERNELS(KERNEL_ADDRESS) NULL};

const weft_backend weft_cpu_backend = {.name = "cpu", .kernels = kernels, .describe = describe};

typedef struct mapping {
    void *start;
    size_t bytes;
} mapping;

static void unmap(void *object) {
    const mapping *map = object;
    (void)munmap(map->start, map->bytes);
}

static void *aligned_up(void *memory, size_t alignment) {
    return (char *)memory + (0 - (uintptr_t)memory) % alignment;
}

static weft_status cannot_allocate(size_t bytes) {
    return weft_fail("out of memory: cannot allocate %zu bytes (%.1f GiB); use a smaller batch or "
                     "more hosts",
                     bytes, (double)bytes / (1 << 30));
}

static weft_status allocate_huge_pages(weft_arena *arena, size_t bytes, void **memory) {
    mapping *map;
    WEFT_TRY_NEW(arena, map, 1);
    if (__builtin_add_overflow(bytes, HUGE_PAGE, &map->bytes))
        return cannot_allocate(bytes);
    map->start = mmap(NULL, map->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map->start == MAP_FAILED) // NOLINT(performance-no-int-to-ptr): the system's constant
        return cannot_allocate(bytes);
    *memory = aligned_up(map->start, HUGE_PAGE);
    (void)madvise(*memory, bytes, MADV_HUGEPAGE); /* only advice: small pages work too */
    return weft_arena_defer(arena, unmap, map);
}

weft_status weft_cpu_allocate(weft_arena *arena, size_t bytes, void **memory) {
    if (bytes >= HUGE_PAGE)
        return allocate_huge_pages(arena, bytes, memory);
    void *block = weft_arena_alloc(arena, 1, bytes + ALIGNMENT - 1);
    if (!block)
        return cannot_allocate(bytes);
    *memory = aligned_up(block, ALIGNMENT);
    return NULL;
}

typedef struct thread_counts {
    int blas, openmp;
} thread_counts;

/* OpenBLAS goes first, because its OpenMP build sets both. */
static void set_thread_counts(void *object) {
    const thread_counts *counts = object;
    openblas_set_num_threads(counts->blas);
    omp_set_num_threads(counts->openmp);
}

weft_status weft_cpu_use_threads(weft_arena *arena, int threads) {
    thread_counts *before;
    WEFT_TRY_NEW(arena, before, 1);
    *before = (thread_counts){openblas_get_num_threads(), omp_get_max_threads()};
    WEFT_TRY(weft_arena_defer(arena, set_thread_counts, before));
    if (threads)
        set_thread_counts(&(thread_counts){threads, threads});
    return NULL;
}

static weft_status open_backend(weft_arena *arena, weft_device *device,
                                const weft_backend *backend) {
    void *context = NULL;
    if (backend->open)
        WEFT_TRY(backend->open(arena, &context));
    return weft_device_add_backend(device, backend, context);
}

weft_status weft_cpu_device_open(weft_arena *arena, int threads, bool portable,
                                 weft_device *device) {
    if (threads < 1)
        return weft_refuse("a device needs at least one thread, not %d", threads);
    WEFT_TRY(weft_cpu_use_threads(arena, threads));
    *device = (weft_device){.threads = threads, .allocate = weft_cpu_allocate};
    WEFT_TRY(open_backend(arena, device, &weft_cpu_backend));
    if (portable)
        return NULL;
#ifdef WEFT_WITH_ONEDNN
    WEFT_TRY(open_backend(arena, device, &weft_onednn_backend));
#endif
    return NULL;
}

weft_status weft_cpu_check_bf16(const weft_device *device) {
#ifdef WEFT_WITH_ONEDNN
    if (device->backends[0].backend == &weft_onednn_backend)
        return weft_onednn_check_bf16();
    return weft_refuse("the portable kernels have no bfloat16 products");
#else
    (void)device;
    return weft_refuse("this build has no oneDNN 3, which computes bfloat16 products");
#endif
}

static weft_status evaluate(weft_arena *arena, const weft_node *node, void *const *outputs) {
    weft_operand *operands;
    WEFT_TRY_NEW(arena, operands, node->input_count + node->output_count);
    bool has_elements = false;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const weft_value *value = weft_node_operand(node, i);
        bool is_input = i < node->input_count;
        void *data = is_input ? (void *)value->data : outputs[i - node->input_count];
        operands[i].tensor = (weft_tensor){data, value->dtype, value->shape, {WEFT_CPU, 0}};
        has_elements = has_elements || (!is_input && weft_shape_count(&value->shape) > 0);
    }
    if (!has_elements)
        return NULL;
    weft_executor executor = {.op = node->op,
                              .attributes = node->attributes,
                              .inputs = operands,
                              .outputs = operands + node->input_count,
                              .input_count = node->input_count,
                              .output_count = node->output_count};
    weft_device device = {.threads = 1};
    WEFT_TRY(open_backend(arena, &device, &weft_cpu_backend));
    WEFT_TRY(weft_device_attach(&device, &executor, arena));
    WEFT_TRY(weft_cpu_allocate(arena, executor.scratch_bytes, &executor.scratch));
    return executor.kernel->run(&executor);
}

weft_status weft_cpu_evaluate(const weft_node *node, void *const *outputs) {
    weft_arena arena = {0};
    weft_status status = evaluate(&arena, node, outputs);
    weft_arena_release(&arena);
    return status;
}
