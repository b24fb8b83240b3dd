/* The test device as a module. Its kernels are the portable ones, run late, and a plain reading of
 * the fused chain. */
#include "devices/gpu_module.h"

#include <stdio.h>
#include <stdlib.h>

#include "devices/cpu/cpu.h"
#include "devices/cpu/support/walk.h"
#include "ops/faults.h"
#include "ops/fused/chain.h"
#include "tests/streams/device/device.h"
#include "tests/streams/device/tables.h"

#define real double
#define TYPED(name) name##_f64
#include "ops/formulas.h"
#include "ops/training/update.h"

enum {
    MAX_KERNELS = 200
};

static double link_value(const weft_link *link, const double *registers) {
    double a = registers[link->operands[0]], b = registers[link->operands[1]];
    weft_unary_function unary = (weft_unary_function)link->function;
    switch (link->kind) {
    case WEFT_LINK_CONSTANT:
        return link->alpha;
    case WEFT_LINK_UNARY:
        return weft_unary_value_f64(unary, link->alpha, link->beta, a);
    case WEFT_LINK_UNARY_GRAD:
        return weft_gate_f64(weft_unary_slope_f64(unary, link->alpha, link->beta, b), a);
    case WEFT_LINK_BINARY:
        return weft_binary_value_f64((weft_binary_function)link->function, a, b);
    default:
        return a != 0 ? b : registers[link->operands[2]];
    }
}

static void *element_of(const weft_tensor *x, const weft_shape *result, int64_t index) {
    int64_t at = 0;
    for (int axis = result->rank - 1; axis >= 0; index /= result->dims[axis--])
        at += index % result->dims[axis] * weft_stride(&x->shape, axis);
    return (char *)x->data + (size_t)at * weft_dtype_size(x->dtype);
}

static weft_status run_chain(weft_executor *executor) {
    const weft_chain_attributes *chain = executor->attributes;
    const weft_shape *shape = weft_out_shape(executor, 0);
    double registers[WEFT_CHAIN_MAX_INPUTS + WEFT_CHAIN_MAX_LINKS] = {0};
    for (int64_t index = 0; index < weft_shape_count(shape); index++) {
        for (int i = 0; i < executor->input_count; i++) {
            const weft_tensor *x = &executor->inputs[i].tensor;
            weft_convert(&registers[i], WEFT_F64, element_of(x, shape, index), x->dtype, 1);
        }
        for (int k = 0; k < chain->link_count; k++) {
            double value = link_value(&chain->links[k], registers);
            registers[executor->input_count + k] = chain->dtype == WEFT_F32 ? (float)value : value;
        }
        for (int i = 0; i < executor->output_count; i++) {
            const weft_tensor *y = &executor->outputs[i].tensor;
            weft_convert(element_of(y, shape, index), y->dtype, &registers[chain->results[i]],
                         WEFT_F64, 1);
        }
    }
    return NULL;
}

static weft_status prepare_chain(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    for (int k = 0; k < executor->output_count; k++)
        for (int i = 0; i < executor->input_count; i++)
            if (weft_in_dtype(executor, i) == executor->outputs[k].tensor.dtype &&
                weft_shape_equal(weft_in_shape(executor, i), weft_out_shape(executor, k)))
                executor->outputs[k].overwrites |= 1U << i;
    return NULL;
}

static const weft_kernel_def chain = {
    .op = &weft_op_chain, .prepare = prepare_chain, .run = run_chain};
static const weft_kernel_def *const own_kernels[] = {&chain, &test_gather_share, &test_take_rows,
                                                     NULL};
static const weft_backend own_backend = {.name = "test device", .kernels = own_kernels};

/* The module has op definitions of its own, by which the portable kernels know theirs. */
static weft_executor for_host(const weft_executor *executor) {
    weft_executor inner = *executor;
    inner.op = weft_op_named(executor->op->name);
    for (const weft_kernel_def *const *kernel = own_kernels; *kernel; kernel++)
        if (strcmp((*kernel)->op->name, executor->op->name) == 0)
            inner.op = (*kernel)->op;
    return inner;
}

static bool supports(const weft_executor *executor) {
    weft_executor inner = for_host(executor);
    return weft_device_supports(executor->context, &inner);
}

static weft_status prepare(weft_executor *executor, weft_arena *arena) {
    weft_executor inner = for_host(executor);
    WEFT_TRY(weft_device_attach(executor->context, &inner, arena));
    executor->scratch_bytes = inner.scratch_bytes;
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &inner, 1, sizeof inner));
    return NULL;
}

/* Like a GPU's, a launch takes its arguments at once. */
typedef struct launch {
    weft_executor executor;
    weft_operand operands[];
} launch;

/* As on a GPU, the stream goes on after a fault. A portable kernel that fails leaves its outputs
 * unwritten, so they are cleared. */
static bool run_late(void *job) {
    weft_executor *executor = job;
    weft_status *fault = test_device_fault();
    weft_status status = weft_within(executor->kernel->run(executor), "%s", executor->origin);
    for (int i = 0; status && i < executor->output_count; i++)
        if (executor->outputs[i].request != WEFT_SKIP)
            memset(weft_out(executor, i), 0, weft_operand_bytes(&executor->outputs[i]));
    *fault = weft_first_error(*fault, status);
    if (executor->op == &weft_op_fault_flag)
        *(double *)weft_out(executor, 0) = *fault != NULL;
    return true;
}

static weft_status run(weft_executor *executor) {
    int inputs = executor->input_count, count = inputs + executor->output_count;
    launch *job = malloc(sizeof *job + (size_t)count * sizeof job->operands[0]);
    WEFT_TRY_POINTER(job);
    job->executor = *(const weft_executor *)executor->state;
    job->executor.inputs = job->operands;
    job->executor.outputs = job->operands + inputs;
    job->executor.origin = executor->origin;
    job->executor.scratch = executor->scratch_bytes ? test_device_reach(executor->scratch) : NULL;
    for (int i = 0; i < count; i++) {
        weft_operand *operand = &job->operands[i];
        *operand = i < inputs ? executor->inputs[i] : executor->outputs[i - inputs];
        operand->tensor.device = (weft_device_id){WEFT_CPU, 0};
        if (operand->request != WEFT_SKIP)
            operand->tensor.data = test_device_reach(operand->tensor.data);
    }
    test_device_counts()->chains += job->executor.kernel == &chain;
    test_stream_append(executor->stream, run_late, job);
    return NULL;
}

static weft_status run_many(weft_executor *const *executors, int count) {
    test_device_counts()->joined_updates += count - 1;
    for (int i = 0; i < count; i++)
        WEFT_TRY(run(executors[i]));
    return NULL;
}

static weft_named_kernel table[MAX_KERNELS];
static const weft_named_kernel *const tables[] = {table, NULL};

static weft_named_kernel borrow(const weft_kernel_def *kernel) {
    bool joins = kernel->op == &weft_op_update && !kernel->on_rows;
    return (weft_named_kernel){kernel->op->name,
                               {.on_rows = kernel->on_rows,
                                .adds = true,
                                .supports = supports,
                                .prepare = prepare,
                                .run = run,
                                .run_many = joins ? run_many : NULL}};
}

__attribute__((constructor)) static void fill_table(void) {
    int count = 0;
    for (const weft_kernel_def *const *kernel = own_kernels; *kernel; kernel++)
        table[count++] = borrow(*kernel);
    for (const weft_kernel_def *const *kernel = weft_cpu_backend.kernels; *kernel; kernel++)
        if (weft_op_named((*kernel)->op->name) == (*kernel)->op)
            table[count++] = borrow(*kernel);
}

/* Each device's number is one digit. */
static const char *visible_devices(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    return list ? list : "0,1,2,3";
}

static weft_status count_devices(int *count) {
    *count = (int)(strlen(visible_devices()) + 1) / 2;
    return *count ? NULL : weft_refuse("no test device is visible");
}

static weft_status describe(int index, weft_gpu *gpu) {
    *gpu = (weft_gpu){.memory = (size_t)1 << 32};
    (void)snprintf(gpu->name, sizeof gpu->name, "test device %c", visible_devices()[2 * index]);
    return NULL;
}

static weft_status free_memory(int index, size_t *bytes) {
    const char *list = getenv("TEST_DEVICE_FREE");
    for (char number = '0'; list && number < visible_devices()[2 * index]; number++)
        list = strchr(list, ',') ? strchr(list, ',') + 1 : NULL;
    *bytes = list ? (size_t)strtoull(list, NULL, 10) << 20 : (size_t)1 << 32;
    return NULL;
}

static uint64_t pci_address;

uint64_t test_device_pci_address(void) {
    return pci_address;
}

static const char *libraries(weft_arena *arena) {
    return weft_arena_string(arena, "none");
}

static void report(void *number) {
    const test_counts *c = test_device_counts();
    (void)fprintf(stderr,
                  "device=%c replays=%d host_waits=%d chains=%d joined_updates=%d nccl=%d "
                  "nccl_captured=%d idles=%d\n",
                  *(const char *)number, c->replays, c->host_waits, c->chains, c->joined_updates,
                  c->nccl_launches, c->nccl_captured, c->idles);
}

static weft_status open_device(weft_arena *arena, const weft_gpu_options *options,
                               weft_device *device) {
    const char *number = &visible_devices()[2 * options->index];
    const char *order = getenv("TEST_DEVICE_ORDER");
    weft_device *host;
    WEFT_TRY_NEW(arena, host, 1);
    WEFT_TRY(weft_cpu_device_open(arena, 1, true, host));
    WEFT_TRY(weft_device_add_backend(host, &own_backend, NULL));
    pci_address = getenv("TEST_DEVICE_MIG") ? 0 : (uint64_t)*number;
    *device = (weft_device){.id = {WEFT_CUDA, options->index},
                            .threads = 1,
                            .allocate = test_allocate,
                            .driver = &test_driver,
                            .driver_context = host,
                            .identity = {(uint8_t)*number},
                            .pci_address = pci_address};
    if (getenv("TEST_DEVICE_REPORT"))
        WEFT_TRY(weft_arena_defer(arena, report, (void *)number));
    return test_streams_start(arena, order ? strcmp(order, "hasty") == 0 : *number % 2,
                              getenv("TEST_DEVICE_IGNORES"), &device->stream);
}

const weft_gpu_module weft_cuda_module = {.tables = tables,
                                          .libraries = libraries,
                                          .count = count_devices,
                                          .describe = describe,
                                          .open = open_device,
                                          .free_memory = free_memory};
