/* Kernel choice. */
#include "devices/device.h"

#include <string.h>

#include "devices/widen.h"

weft_status weft_device_add_backend(weft_device *device, const weft_backend *backend,
                                    void *context) {
    if (device->backend_count == WEFT_MAX_BACKENDS)
        return weft_fail("a device has at most %d back ends", WEFT_MAX_BACKENDS);
    memmove(device->backends + 1, device->backends,
            (size_t)device->backend_count++ * sizeof device->backends[0]);
    device->backends[0].backend = backend;
    device->backends[0].context = context;
    return NULL;
}

/* Withdraws what the kernel has not declared that it can do. */
static void narrow_offer(weft_executor *executor) {
    const weft_kernel_def *kernel = executor->kernel;
    for (int i = 0; i < executor->input_count && !kernel->takes_layouts; i++)
        executor->inputs[i].layout = NULL;
    for (int i = 0; i < executor->output_count; i++) {
        weft_operand *output = &executor->outputs[i];
        bool foreign = output->layout && !kernel->takes_layouts;
        if (output->request == WEFT_ADD_TO && (foreign || !kernel->adds)) {
            output->request = WEFT_WRITE;
            output->layout = NULL;
        }
    }
}

static bool has_rows(const weft_executor *executor) {
    bool found = executor->output_count && executor->outputs[0].kind == WEFT_ROWS;
    for (int i = 0; i < executor->input_count; i++)
        found = found || executor->inputs[i].kind == WEFT_ROWS;
    return found;
}

static bool has_kernel(const weft_device *device, const weft_op_def *op, bool must_add) {
    for (int i = 0; i < device->backend_count; i++)
        for (const weft_kernel_def *const *k = device->backends[i].backend->kernels; *k; k++)
            if ((*k)->op == op && ((*k)->adds || !must_add))
                return true;
    return false;
}

bool weft_device_has_kernel(const weft_device *device, const weft_op_def *op) {
    return has_kernel(device, op, false);
}

bool weft_device_adds(const weft_device *device, const weft_op_def *op) {
    return has_kernel(device, op, true);
}

/* Sets the executor's kernel to the best one that takes its operands as they are. */
static bool choose_kernel(const weft_device *device, weft_executor *executor) {
    bool on_rows = has_rows(executor), in_bf16 = weft_has_bf16_operand(executor);
    for (int i = 0; i < device->backend_count; i++) {
        executor->context = device->backends[i].context;
        for (const weft_kernel_def *const *k = device->backends[i].backend->kernels; *k; k++) {
            executor->kernel = *k;
            if ((*k)->op == executor->op && (*k)->on_rows == on_rows &&
                ((*k)->takes_bf16 || !in_bf16) && (!(*k)->supports || (*k)->supports(executor)))
                return true;
        }
    }
    return false;
}

bool weft_device_supports(const weft_device *device, weft_executor *executor) {
    weft_arena scratch = {0};
    weft_executor wide;
    bool found = choose_kernel(device, executor) ||
                 (weft_has_bf16_operand(executor) &&
                  weft_passes(weft_widen_executor(&scratch, executor, &wide)) &&
                  choose_kernel(device, &wide));
    weft_arena_release(&scratch);
    return found;
}

static weft_status attach(const void *object, weft_executor *executor, weft_arena *arena) {
    const weft_device *device = object;
    executor->threads = device->threads;
    executor->stream = device->stream;
    if (choose_kernel(device, executor)) {
        narrow_offer(executor);
        return executor->kernel->prepare ? executor->kernel->prepare(executor, arena) : NULL;
    }
    if (weft_has_bf16_operand(executor))
        return weft_attach_widened(attach, device, executor, arena);
    return weft_refuse("weft cannot compute %s in %s; export the model in float32",
                       executor->op->name, weft_dtype_name(executor->inputs[0].tensor.dtype));
}

weft_status weft_device_attach(const weft_device *device, weft_executor *executor,
                               weft_arena *arena) {
    return attach(device, executor, arena);
}
