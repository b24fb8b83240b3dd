/* A device on which a worker rewrites nothing, as a reference for what it does rewrite. */
#ifndef WEFT_TESTS_SUPPORT_UNFUSED_H
#define WEFT_TESTS_SUPPORT_UNFUSED_H

#include "devices/device.h"
#include "ops/ops.h"
#include "tests/support/check.h"

/* Leaves the device only its kernels for some ops. */
static inline void keep_kernels(weft_arena *arena, weft_device *device,
                                bool (*keeps)(const weft_op_def *op)) {
    for (int i = 0; i < device->backend_count; i++) {
        const weft_backend *whole = device->backends[i].backend;
        weft_backend *part = weft_arena_copy(arena, whole, 1, sizeof *whole);
        int count = 0, kept = 0;
        while (whole->kernels[count])
            count++;
        const weft_kernel_def **kernels = weft_arena_alloc(arena, count + 1, sizeof *kernels);
        if (!part || !kernels)
            give_up("out of memory");
        for (int k = 0; k < count; k++)
            if (keeps(whole->kernels[k]->op))
                kernels[kept++] = whole->kernels[k];
        part->kernels = kernels;
        device->backends[i].backend = part;
    }
}

static inline bool is_held_by_plans(const weft_op_def *op) {
    return weft_op_named(op->name) == op;
}

static inline void keep_nodes_apart(weft_arena *arena, weft_device *device) {
    keep_kernels(arena, device, is_held_by_plans);
}

#endif
