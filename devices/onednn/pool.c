/* Max and average pooling, in the layout that the input has. A backward primitive takes its layouts
 * from the forward one, and for a maximum its workspace too. Input and output have one type. */
#include "devices/onednn/kernels.h"
#include "devices/onednn/nan_repair.h"

typedef struct pooling {
    dnnl_alg_kind_t algorithm;
    weft_onednn_window window;
} pooling;

/* oneDNN has no ceil mode, so the overhang becomes padding. False where that changes the result, or
 * where a window might hold padding alone. */
static bool translate(const weft_executor *executor, const weft_shape *x, const weft_shape *y,
                      pooling *result) {
    const weft_pool_attributes *attributes = executor->attributes;
    weft_onednn_window *w = &result->window;
    *w = weft_onednn_window_of(&attributes->window);
    bool padded = false, overhangs = false;
    for (int i = 0; i < x->rank - 2; i++) {
        int64_t reach =
            (y->dims[2 + i] - 1) * w->stride[i] + w->size[i] - w->before[i] - x->dims[2 + i];
        padded |= w->before[i] || w->after[i];
        if (reach > w->after[i]) {
            overhangs = true;
            w->after[i] = reach;
        }
        if (w->gaps[i] || w->before[i] >= w->size[i] || w->after[i] >= w->size[i])
            return false;
    }
    if (executor->op == &weft_op_max_pool || executor->op == &weft_op_max_pool_grad)
        result->algorithm = dnnl_pooling_max;
    else if (attributes->count_padding && padded)
        result->algorithm = dnnl_pooling_avg_include_padding;
    else
        result->algorithm = dnnl_pooling_avg_exclude_padding;
    return !(overhangs && result->algorithm == dnnl_pooling_avg_include_padding);
}

static dnnl_status_t describe_forward(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_shape *y = &executor->outputs[0].tensor.shape;
    pooling p = {0};
    if (!translate(executor, &executor->inputs[0].tensor.shape, y, &p))
        return dnnl_unimplemented;
    return dnnl_pooling_forward_primitive_desc_create(
        &draft->result, draft->engine, draft->propagation, p.algorithm,
        weft_onednn_offered(draft->arena, &executor->inputs[0]),
        weft_onednn_any(draft->arena, weft_onednn_type_of(executor->inputs), y), p.window.stride,
        p.window.size, p.window.gaps, p.window.before, p.window.after, draft->attributes);
}

/* The workspace stands in for the places of the maxima, and only oneDNN can read it. */
static dnnl_status_t describe_max(weft_onednn_draft *draft) {
    const weft_operand *places = &draft->executor->outputs[1];
    bool saves = places->request != WEFT_SKIP;
    if (saves && !places->only_for_backward)
        return dnnl_unimplemented;
    draft->propagation = saves ? dnnl_forward_training : dnnl_forward_inference;
    return describe_forward(draft);
}

/* Where the windows of an average overlap, oneDNN rounds a bfloat16 gradient after each term. */
static bool would_sum_in_bf16(const weft_executor *executor, const weft_shape *y) {
    const weft_window *window = &((const weft_pool_attributes *)executor->attributes)->window;
    bool overlaps = false;
    for (int i = 0; i < y->rank - 2; i++)
        overlaps = overlaps || (window->stride[i] < window->size[i] && y->dims[2 + i] > 1);
    return overlaps && executor->op == &weft_op_average_pool_grad &&
           executor->outputs[0].tensor.dtype == WEFT_BF16;
}

static dnnl_status_t describe_backward(weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_shape *x = &executor->outputs[0].tensor.shape,
                     *y = &executor->inputs[0].tensor.shape;
    pooling p = {0};
    if (!weft_onednn_hint_fits(draft, x, y) || !translate(executor, x, y, &p) ||
        would_sum_in_bf16(executor, y))
        return dnnl_unimplemented;
    weft_onednn_format dx = weft_onednn_retyped(
        draft->arena, weft_onednn_argument(draft->hint, DNNL_ARG_SRC), executor->outputs);
    weft_onednn_format dy = weft_onednn_retyped(
        draft->arena, weft_onednn_argument(draft->hint, DNNL_ARG_DST), executor->outputs);
    return dnnl_pooling_backward_primitive_desc_create(
        &draft->result, draft->engine, p.algorithm, dx, dy, p.window.stride, p.window.size,
        p.window.gaps, p.window.before, p.window.after, draft->hint, draft->attributes);
}

const weft_onednn_kernel weft_onednn_max_pool = {
    {.op = &weft_op_max_pool,
     .takes_layouts = true,
     .takes_bf16 = true,
     .supports = weft_onednn_supports,
     .prepare = weft_onednn_prepare,
     .run = weft_onednn_run_max_pool},
    .describe = describe_max,
    .inputs = {DNNL_ARG_SRC},
    .outputs = {DNNL_ARG_DST, DNNL_ARG_WORKSPACE},
};

const weft_onednn_kernel weft_onednn_max_pool_grad = {
    WEFT_ONEDNN_DEF(&weft_op_max_pool_grad, .takes_layouts = true, .takes_bf16 = true),
    .describe = describe_backward,
    .inputs = {DNNL_ARG_DIFF_DST, DNNL_ARG_WORKSPACE},
    .outputs = {DNNL_ARG_DIFF_SRC},
    .forward = &weft_onednn_max_pool,
    .accepts_reference = true, /* no other kernel can read the workspace */
};

const weft_onednn_kernel weft_onednn_average_pool = {
    WEFT_ONEDNN_DEF(&weft_op_average_pool, .takes_layouts = true, .takes_bf16 = true),
    .describe = describe_forward,
    .inputs = {DNNL_ARG_SRC},
    .outputs = {DNNL_ARG_DST},
};

const weft_onednn_kernel weft_onednn_average_pool_grad = {
    WEFT_ONEDNN_DEF(&weft_op_average_pool_grad, .takes_layouts = true, .takes_bf16 = true),
    .describe = describe_backward,
    .inputs = {DNNL_ARG_DIFF_DST},
    .outputs = {DNNL_ARG_DIFF_SRC},
    .forward = &weft_onednn_average_pool,
};
