/* Kernel choice. */
#include "devices/device.h"

#include <string.h>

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

bool weft_device_supports(const weft_device *device, weft_executor *executor) {
    bool on_rows = has_rows(executor);
    for (int i = 0; i < device->backend_count; i++) {
        executor->context = device->backends[i].context;
        for (const weft_kernel_def *const *k = device->backends[i].backend->kernels; *k; k++) {
            executor->kernel = *k;
            if ((*k)->op == executor->op && (*k)->on_rows == on_rows &&
                (!(*k)->supports || (*k)->supports(executor)))
                return true;
        }
    }
    return false;
}

weft_status weft_device_attach(const weft_device *device, weft_executor *executor,
                               weft_arena *arena) {
    executor->threads = device->threads;
    executor->stream = device->stream;
    if (!weft_device_supports(device, executor))
        return weft_refuse("weft cannot compute %s in %s; export the model in float32",
                           executor->op->name, weft_dtype_name(executor->inputs[0].tensor.dtype));
    narrow_offer(executor);
    return executor->kernel->prepare ? executor->kernel->prepare(executor, arena) : NULL;
}
