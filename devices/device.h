/* A device: its memory, its threads, and the back ends whose kernels run on it. */
#ifndef WEFT_DEVICES_DEVICE_H
#define WEFT_DEVICES_DEVICE_H

#include "devices/kernel.h"

#define WEFT_MAX_BACKENDS 6

typedef struct weft_device {
    weft_device_id id;
    int threads;
    struct {
        const weft_backend *backend;
        void *context;
    } backends[WEFT_MAX_BACKENDS]; /* best first */
    int backend_count;
    /* Memory for operands, of 0 bytes or more, until the arena is released. It is 64-byte aligned,
     * and its zeros are in place, for any stream, on return. */
    weft_status (*allocate)(weft_arena *arena, size_t bytes, void **memory);

    /* The rest is zero for the host. */
    const weft_driver *driver;
    void *driver_context; /* for take_fault */
    weft_stream *stream;  /* all kernels run on it */
    /* Equal for ranks that share the device's memory: the UUID of a GPU, or of a MIG instance. */
    uint8_t identity[16];
    uint64_t pci_address; /* within a host, equal for the MIG instances of one card too */
} weft_device;

/* Puts a back end before those that the device has. */
WEFT_CHECKED weft_status weft_device_add_backend(weft_device *device, const weft_backend *backend,
                                                 void *context);

bool weft_device_has_kernel(const weft_device *device, const weft_op_def *op);

/* Whether one of its kernels for the op can add to its output. */
bool weft_device_adds(const weft_device *device, const weft_op_def *op);

/* Whether weft_device_attach would find a kernel. */
bool weft_device_supports(const weft_device *device, weft_executor *executor);

/* Gives the executor the best kernel that supports it, and prepares it. If none takes its bfloat16
 * operands, they are widened for a float32 kernel. The caller has filled in all from `op` to
 * `has_backward`. A refusal names the op and the dtype. */
WEFT_CHECKED weft_status weft_device_attach(const weft_device *device, weft_executor *executor,
                                            weft_arena *arena);

#endif
