/* The contract between a worker and a kernel. */
#ifndef WEFT_DEVICES_KERNEL_H
#define WEFT_DEVICES_KERNEL_H

#include "core/rows.h"
#include "devices/driver.h"
#include "graph/graph.h"

/* An order of a tensor's elements in memory that a library chose. NULL stands for row-major, and no
 * layout object describes row-major. A back end interns its layouts, so equal layouts are one
 * pointer, and gives a weft_op_copy kernel that converts between any two. One layout serves
 * float32 and bfloat16 alike, and that kernel also converts between them. Padding holds zeros. */
typedef struct weft_layout {
    int64_t elements;     /* padding included */
    uint64_t fingerprint; /* equal on two ranks only if their layouts are */
    /* B where [N, C, spatial...] is stored, unpadded, as [N, C / B, spatial..., B]; channels-last
     * is B = C. Otherwise 0. */
    int64_t channel_block;
} weft_layout;

typedef enum weft_request {
    WEFT_WRITE,
    WEFT_SKIP,     /* nothing reads it, and its data is NULL */
    WEFT_IN_PLACE, /* write it; its memory is that of the input that `overwrites` allowed */
    WEFT_ADD_TO,   /* add to what its memory holds */
} weft_request;

typedef struct weft_operand {
    weft_tensor tensor; /* the local shape. Data is set for `run` only, and aligned for its dtype */
    const weft_layout *layout;
    int64_t capacity;
    weft_kind kind; /* selected rows are read through weft_operand_rows, and have no layout */
    /* Inputs: a variable keeps, for good, the layout that its first reader asks for. */
    bool is_variable;
    bool may_prepack; /* inputs: a weight in inference, which no run converts to any layout */
    /* Outputs: only this node's backward ops read it, so it may have a layout that cannot be
     * converted, such as a library's workspace. */
    bool only_for_backward;
    weft_request request; /* outputs */
    /* Outputs, set by `prepare`. Bit i: this output may take the memory of input i. The worker does
     * so if nothing else needs that memory, and bytes and layouts are equal. */
    uint32_t overwrites;
} weft_operand;

typedef struct weft_kernel_def weft_kernel_def;

/* A node, bound to a kernel and to memory. */
typedef struct weft_executor {
    const weft_op_def *op;
    const void *attributes;
    weft_operand *inputs, *outputs;
    int input_count, output_count;
    const struct weft_executor *forward; /* of a backward op, or NULL; already prepared */
    bool has_backward;                   /* some executor names this one as its forward */
    bool allows_tf32; /* its node's. Otherwise float32 factors are multiplied exactly */
    int threads;
    /* The device's own stream, or NULL on the host. With one, operands and scratch are the device's
     * memory, aligned to 64 bytes, and `run` only appends to it: the same work each time, so that
     * it can be captured. */
    weft_stream *stream;
    const char *origin; /* for `run` only: what a fault names. It outlives the executor */

    const weft_kernel_def *kernel;
    void *context; /* what its back end's `open` made */

    /* Set by `prepare`. Executors that `prepare` cannot tell apart, in one plan or several, share
     * one state, unless the kernel has a `wait`. A shared state must not keep tensors' addresses or
     * point into an executor. */
    void *state;
    size_t scratch_bytes;

    void *scratch;       /* 64-byte aligned; its own from `run` to the end of `wait` */
    uint64_t completion; /* for an asynchronous kernel to use, from `run` to `wait` */
} weft_executor;

/* Kernels are not called for a node that has outputs of which none has elements, unless it is an
 * exchange. Inputs may be empty: a rank with no samples still owes a weight gradient of zeros. */
struct weft_kernel_def {
    const weft_op_def *op;
    /* Whether it is for the nodes that have selected rows among their operands, or for the rest. */
    bool on_rows;
    /* If false, the kernel sees only row-major operands. */
    bool takes_layouts;
    /* For an op that `mixes_floats`. If true, any floating operand may be bfloat16, and `supports`
     * decides on the mix. The kernel computes in float32 and rounds to nearest even as it stores.
     * Where no such kernel accepts, devices/widen.c runs a float32 kernel on widened copies. */
    bool takes_bf16;
    /* If true, its first output's request may be WEFT_ADD_TO. */
    bool adds;
    /* On a device with streams: `run` or `wait` blocks on the device, or appends different work
     * from step to step, so it is left out of captures. The first step is never captured. */
    bool needs_host;

    /* Sees all that `prepare` will. NULL: always. */
    bool (*supports)(const weft_executor *executor);
    /* Does all that can be done once. The arena owns the state, and releases it through
     * weft_arena_defer. May be NULL.
     *
     * It finds each input in the layout that it has, and sets the one that it wants; the worker
     * converts where they differ. It sets each output's layout. An output to add to comes with its
     * layout: the kernel keeps that, or declines by changing the request to WEFT_WRITE.
     * WEFT_IN_PLACE is decided afterwards. Both layouts of a weft_op_copy are given. */
    weft_status (*prepare)(weft_executor *executor, weft_arena *arena);
    /* Only computes: it allocates nothing and looks nothing up. */
    weft_status (*run)(weft_executor *executor);
    /* For updates and running averages on a device with streams, in place of `run`: any number
     * that have no scratch, and have their attributes, scalars and dtype in common. It should take
     * few launches. May be NULL. */
    weft_status (*run_many)(weft_executor *const *executors, int count);
    /* Makes the kernel asynchronous: `run` returns once it has read its inputs, and the outputs
     * are complete after this. NULL for a synchronous kernel. */
    weft_status (*wait)(weft_executor *executor);
};

/* A library of kernels. */
typedef struct weft_backend {
    const char *name;
    const weft_kernel_def *const *kernels; /* best first; ends with NULL */
    /* Makes the context that its kernels share, owned by the arena. May be NULL. */
    weft_status (*open)(weft_arena *arena, void **context);
    /* For people, such as "oneDNN 3.13.0". NULL on exhaustion. */
    const char *(*describe)(weft_arena *arena);
} weft_backend;

/* An operand by its number: inputs first, then outputs. */
static inline weft_operand *weft_executor_operand(const weft_executor *executor, int operand) {
    return operand < executor->input_count ? &executor->inputs[operand]
                                           : &executor->outputs[operand - executor->input_count];
}

/* An executor, still without a kernel, that gives `to` the elements of `from`. They differ in
 * layout, or in being float32 and bfloat16, or both. */
weft_executor weft_conversion(weft_operand *from, weft_operand *to);

/* The memory that an operand takes in its layout. */
static inline size_t weft_operand_bytes(const weft_operand *operand) {
    if (operand->kind == WEFT_ROWS)
        return weft_rows_bytes(operand->tensor.dtype, &operand->tensor.shape, operand->capacity);
    if (operand->layout)
        return (size_t)operand->layout->elements * weft_dtype_size(operand->tensor.dtype);
    return weft_tensor_bytes(&operand->tensor);
}

static inline weft_rows weft_operand_rows(const weft_operand *operand) {
    return weft_rows_view(&operand->tensor, operand->capacity);
}

#endif
