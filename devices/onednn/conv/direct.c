/* Convolution and its gradients, on oneDNN's direct primitives.
 *
 * Left to choose for training, oneDNN blocks the channels, and then the forward pass and the weight
 * gradient agree on the weights' layout: only the input gradient needs them reordered. But oneDNN
 * chooses for each primitive alone, and would take a strided input gradient to channels-last and
 * back. So the layouts already in use are tried first. */
#include <string.h>

#include "devices/cpu/kernels.h"
#include "devices/onednn/kernels.h"

typedef struct formats {
    weft_onednn_format x, weights, bias, y;
} formats;

/* oneDNN gives the groups an axis of their own. */
static weft_shape grouped(const weft_shape *weights, int64_t groups) {
    if (groups == 1)
        return *weights;
    weft_shape shape = {weights->rank + 1, {groups}};
    memcpy(shape.dims + 1, weights->dims, (size_t)weights->rank * sizeof shape.dims[0]);
    shape.dims[1] /= groups;
    return shape;
}

static dnnl_status_t create(weft_onednn_draft *draft, const formats *f) {
    const weft_executor *executor = draft->executor;
    const weft_conv_attributes *attributes = executor->attributes;
    weft_onednn_window w = weft_onednn_window_of(&attributes->window);
    if (executor->op == &weft_op_conv)
        return dnnl_convolution_forward_primitive_desc_create(
            &draft->result, draft->engine, draft->propagation, dnnl_convolution_direct, f->x,
            f->weights, f->bias, f->y, w.stride, w.gaps, w.before, w.after, draft->attributes);
    if (executor->op == &weft_op_conv_grad_input)
        return dnnl_convolution_backward_data_primitive_desc_create(
            &draft->result, draft->engine, dnnl_convolution_direct, f->x, f->weights, f->y,
            w.stride, w.gaps, w.before, w.after, draft->hint, draft->attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        &draft->result, draft->engine, dnnl_convolution_direct, f->x, f->weights, f->bias, f->y,
        w.stride, w.gaps, w.before, w.after, draft->hint, draft->attributes);
}

/* Three faults of oneDNN 3.13's weight gradients. Given channels-last images with fewer channels
 * than a vector, a strided window of one tap writes past its scratch space. */
static bool overruns_scratch(const weft_executor *executor, const weft_shape *weights) {
    const weft_conv_attributes *attributes = executor->attributes;
    bool strided = false;
    for (int i = 0; i < weights->rank - 2; i++)
        strided = strided || attributes->window.stride[i] > 1;
    return executor->op == &weft_op_conv_grad_weights && strided && weights->dims[1] < 16 &&
           weft_shape_span(weights, 2, weights->rank) == 1;
}

/* In bfloat16, on images narrower than the stride, it reads scratch space that it has not written.
 */
static bool reads_unwritten_scratch(const weft_executor *executor, const weft_shape *x) {
    const weft_conv_attributes *attributes = executor->attributes;
    return executor->op == &weft_op_conv_grad_weights &&
           x->dims[x->rank - 1] < attributes->window.stride[x->rank - 3];
}

/* In bfloat16, on volumes whose depth or height is less than the window's or its stride, it sums
 * stray memory or crashes. */
static bool leaves_flat_volume(const weft_executor *executor, const weft_shape *x) {
    const weft_window *w = &((const weft_conv_attributes *)executor->attributes)->window;
    if (executor->op != &weft_op_conv_grad_weights || x->rank != 5)
        return false;
    for (int i = 0; i < 2; i++)
        if (x->dims[2 + i] <= (w->size[i] - 1) * w->dilation[i] || x->dims[2 + i] < w->stride[i])
            return true;
    return false;
}

/* `bias` may be NULL. */
static dnnl_status_t describe(weft_onednn_draft *draft, const weft_operand *x,
                              const weft_operand *weights, const weft_operand *bias,
                              const weft_operand *y) {
    const weft_conv_attributes *attributes = draft->executor->attributes;
    weft_shape filters = grouped(&weights->tensor.shape, attributes->groups);
    weft_arena *arena = draft->arena;
    formats open = {
        .x = weft_onednn_any(arena, weft_onednn_type_of(x), &x->tensor.shape),
        .weights = weft_onednn_any(arena, weft_onednn_type_of(weights), &filters),
        .bias = bias ? weft_onednn_row_major(arena, bias) : NULL,
        .y = weft_onednn_any(arena, weft_onednn_type_of(y), &y->tensor.shape),
    };
    if (bias && !open.bias)
        return dnnl_out_of_memory;

    const weft_executor *executor = draft->executor;
    if (weft_in_dtype(executor, 0) != weft_in_dtype(executor, 1))
        return dnnl_unimplemented;
    bool overruns = overruns_scratch(executor, &weights->tensor.shape);
    formats preferred = open;
    if (weft_in_dtype(executor, 0) == WEFT_BF16) {
        if (overruns || reads_unwritten_scratch(executor, &x->tensor.shape) ||
            leaves_flat_volume(executor, &x->tensor.shape))
            return dnnl_unimplemented;
        preferred.x = weft_onednn_channels_last(arena, x); /* the only order that AMX takes */
        preferred.y = weft_onednn_channels_last(arena, y);
    } else if (weft_onednn_hint_fits(draft, &x->tensor.shape, &y->tensor.shape)) {
        preferred.x =
            weft_onednn_retyped(arena, weft_onednn_argument(draft->hint, DNNL_ARG_SRC), x);
        preferred.y =
            weft_onednn_retyped(arena, weft_onednn_argument(draft->hint, DNNL_ARG_DST), y);
    } else if (x->layout) {
        preferred.x = weft_onednn_offered(arena, x);
    }
    if (preferred.x != open.x && !overruns &&
        weft_onednn_keep_if_tuned(draft, create(draft, &preferred)))
        return dnnl_success;
    return create(draft, &open);
}

/* Adds to a term only if the term already has the layout that the primitive chooses. */
static dnnl_status_t describe_forward(weft_onednn_draft *draft) {
    const weft_operand *inputs = draft->executor->inputs;
    const weft_operand *bias = draft->executor->input_count == 3 ? &inputs[2] : NULL;
    weft_operand *y = draft->executor->outputs;
    if (y->request == WEFT_ADD_TO) {
        dnnl_status_t status = weft_onednn_set_adding(draft, true);
        if (status == dnnl_success)
            status = describe(draft, &inputs[0], &inputs[1], bias, y);
        if (status == dnnl_success &&
            !dnnl_memory_desc_equal(weft_onednn_argument(draft->result, DNNL_ARG_DST),
                                    weft_onednn_offered(draft->arena, y)))
            status = dnnl_unimplemented;
        if (weft_onednn_keep_if_tuned(draft, status))
            return dnnl_success;
        *y = (weft_operand){.tensor = y->tensor, .request = WEFT_WRITE};
        if (weft_onednn_set_adding(draft, false) != dnnl_success)
            return dnnl_out_of_memory;
    }
    return describe(draft, &inputs[0], &inputs[1], bias, y);
}

static dnnl_status_t describe_grad_input(weft_onednn_draft *draft) {
    const weft_operand *inputs = draft->executor->inputs;
    return describe(draft, &draft->executor->outputs[0], &inputs[1], NULL, &inputs[0]);
}

static dnnl_status_t describe_grad_weights(weft_onednn_draft *draft) {
    const weft_operand *inputs = draft->executor->inputs, *outputs = draft->executor->outputs;
    const weft_operand *bias = outputs[1].request == WEFT_SKIP ? NULL : &outputs[1];
    return describe(draft, &inputs[0], &outputs[0], bias, &inputs[1]);
}

const weft_onednn_kernel weft_onednn_conv = {
    WEFT_ONEDNN_DEF(&weft_op_conv, .takes_layouts = true, .takes_bf16 = true, .adds = true),
    .describe = describe_forward,
    .inputs = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS},
    .outputs = {DNNL_ARG_DST},
};

const weft_onednn_kernel weft_onednn_conv_grad_input = {
    WEFT_ONEDNN_DEF(&weft_op_conv_grad_input, .takes_layouts = true, .takes_bf16 = true),
    .describe = describe_grad_input,
    .inputs = {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS},
    .outputs = {DNNL_ARG_DIFF_SRC},
    .forward = &weft_onednn_conv,
};

const weft_onednn_kernel weft_onednn_conv_grad_weights = {
    WEFT_ONEDNN_DEF(&weft_op_conv_grad_weights, .takes_layouts = true, .takes_bf16 = true),
    .describe = describe_grad_weights,
    .inputs = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST},
    .outputs = {DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS},
    .forward = &weft_onednn_conv,
};
