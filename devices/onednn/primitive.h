/* Kernels that are one oneDNN primitive. Such a kernel only describes its primitive, and says which
 * argument each operand is; layouts, memory objects and scratch space follow from that. */
#ifndef WEFT_DEVICES_ONEDNN_PRIMITIVE_H
#define WEFT_DEVICES_ONEDNN_PRIMITIVE_H

#include "devices/onednn/layout.h"

/* What describing a primitive needs, and its result. */
typedef struct weft_onednn_draft {
    const weft_executor *executor;
    weft_arena *arena; /* released with the draft */
    dnnl_engine_t engine;
    dnnl_primitive_attr_t attributes;
    dnnl_prop_kind_t propagation; /* for a forward primitive: training or inference */
    const_dnnl_primitive_desc_t
        hint; /* the forward's descriptor, if its kernel is `forward` below */
    dnnl_primitive_desc_t result;
    bool transposes[2]; /* `result` sees this input with its last two axes exchanged */
} weft_onednn_draft;

typedef struct weft_onednn_kernel {
    weft_kernel_def def;
    /* Creates draft->result, or fails: then the kernel does not support the node. */
    dnnl_status_t (*describe)(weft_onednn_draft *draft);
    /* Each operand's DNNL_ARG. DNNL_ARG_MULTIPLE_SRC stands for all the inputs with elements. */
    int inputs[5], outputs[WEFT_MAX_OUTPUTS];
    const struct weft_onednn_kernel *forward;
    bool in_place;          /* the first output may overwrite the first input that has elements */
    bool accepts_reference; /* otherwise the portable kernel is better than a `ref` primitive */
} weft_onednn_kernel;

bool weft_onednn_supports(const weft_executor *executor);
WEFT_CHECKED weft_status weft_onednn_prepare(weft_executor *executor, weft_arena *arena);
WEFT_CHECKED weft_status weft_onednn_run(weft_executor *executor);

/* The `def` of a weft_onednn_kernel, from its op and any other fields. */
#define WEFT_ONEDNN_DEF(...)                                                                       \
    {                                                                                              \
        .supports = weft_onednn_supports, .prepare = weft_onednn_prepare, .run = weft_onednn_run,  \
        .op = __VA_ARGS__                                                                          \
    }

/* Whether draft->result, whose creation returned `created`, is a tuned primitive and not a
 * reference one. If not, it is destroyed, and another may be tried. */
bool weft_onednn_keep_if_tuned(weft_onednn_draft *draft, dnnl_status_t created);

/* Sets whether the primitives that are created from now on add to their result. */
dnnl_status_t weft_onednn_set_adding(weft_onednn_draft *draft, bool adds);

/* The format that a primitive has for an argument. It belongs to the descriptor. */
weft_onednn_format weft_onednn_argument(const_dnnl_primitive_desc_t descriptor, int argument);

/* Whether there is a hint, from a forward node with these shapes. The shapes differ if the forward
 * and backward nodes are split over the ranks in different ways. */
bool weft_onednn_hint_fits(const weft_onednn_draft *draft, const weft_shape *x,
                           const weft_shape *y);

#endif
