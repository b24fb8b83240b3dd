/* Convolution and its gradients, on oneDNN's direct primitives.
 *
 * Left to choose for training, oneDNN blocks the channels, and then the forward pass and the weight
 * gradient agree on the weights' layout: only the input gradient needs them reordered. But it
 * chooses for each primitive alone, and would take a strided input gradient to channels-last and
 * back. So the layouts already in use are tried first. */
#include <string.h>

#include "devices/onednn/kernels.h"

/* A convolution that sums fewer products into each result, like a first layer on grey images or a
 * depthwise one, waits for memory. Rounding its operands would cost more than it saves. */
#define FEWEST_ROUNDED_TERMS 64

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

/* The two factors are bfloat16, and the result stays float32. Images are channels-last, the only
 * order that AMX takes. */
static dnnl_status_t create_rounded(weft_onednn_draft *draft, const formats *open) {
    const weft_op_def *op = draft->executor->op;
    weft_shape x = weft_onednn_shape(open->x), y = weft_onednn_shape(open->y);
    weft_shape filters = weft_onednn_shape(open->weights);
    formats rounded = {
        .x = weft_onednn_channels_last(draft->arena,
                                       op == &weft_op_conv_grad_input ? dnnl_f32 : dnnl_bf16, &x),
        .weights = weft_onednn_any_as(
            draft->arena, op == &weft_op_conv_grad_weights ? dnnl_f32 : dnnl_bf16, &filters),
        .bias = open->bias,
        .y =
            weft_onednn_channels_last(draft->arena, op == &weft_op_conv ? dnnl_f32 : dnnl_bf16, &y),
    };
    return create(draft, &rounded);
}

/* On images narrower than the stride, oneDNN 3.13's bfloat16 weight gradient reads scratch space
 * that it has not written. */
static bool rounds(const weft_executor *executor, const weft_shape *x, const weft_shape *weights) {
    const weft_conv_attributes *attributes = executor->attributes;
    return weft_onednn_rounds(executor) &&
           weft_shape_span(weights, 1, weights->rank) >= FEWEST_ROUNDED_TERMS &&
           x->dims[x->rank - 1] >= attributes->window.stride[x->rank - 3];
}

/* Given channels-last images of less than a vector's channels, its weight gradient of a strided
 * window of one tap writes past its scratch space. */
static bool must_choose_layouts(const weft_executor *executor, const weft_shape *weights) {
    const weft_conv_attributes *attributes = executor->attributes;
    bool strided = false;
    for (int i = 0; i < weights->rank - 2; i++)
        strided = strided || attributes->window.stride[i] > 1;
    return executor->op == &weft_op_conv_grad_weights && strided && weights->dims[1] < 16 &&
           weft_shape_span(weights, 2, weights->rank) == 1;
}

/* `bias` may be NULL. */
static dnnl_status_t describe(weft_onednn_draft *draft, const weft_operand *x,
                              const weft_operand *weights, const weft_operand *bias,
                              const weft_operand *y) {
    const weft_conv_attributes *attributes = draft->executor->attributes;
    weft_shape filters = grouped(&weights->tensor.shape, attributes->groups);
    formats open = {
        .x = weft_onednn_any(draft->arena, &x->tensor.shape),
        .weights = weft_onednn_any(draft->arena, &filters),
        .bias = bias ? weft_onednn_dense(draft->arena, &bias->tensor.shape, NULL) : NULL,
        .y = weft_onednn_any(draft->arena, &y->tensor.shape),
    };
    if (bias && !open.bias)
        return dnnl_out_of_memory;

    const weft_shape *w = &weights->tensor.shape;
    if (rounds(draft->executor, &x->tensor.shape, w)) {
        if (weft_onednn_keep_if_tuned(draft, create_rounded(draft, &open)))
            return dnnl_success;
        draft->hint = NULL; /* its formats may be rounded */
    }

    formats in_use = open;
    if (weft_onednn_hint_fits(draft, &x->tensor.shape, &y->tensor.shape)) {
        in_use.x = weft_onednn_argument(draft->hint, DNNL_ARG_SRC);
        in_use.y = weft_onednn_argument(draft->hint, DNNL_ARG_DST);
    } else if (x->layout) {
        in_use.x = weft_onednn_offered(draft->arena, x);
    }
    if (in_use.x != open.x && !must_choose_layouts(draft->executor, w) &&
        weft_onednn_keep_if_tuned(draft, create(draft, &in_use)))
        return dnnl_success;
    return create(draft, &open);
}

/* It adds to a term only if that has the layout that it would choose anyway. */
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
    WEFT_ONEDNN_DEF(&weft_op_conv, .takes_layouts = true, .adds = true),
    .describe = describe_forward,
    .inputs = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS},
    .outputs = {DNNL_ARG_DST},
};

const weft_onednn_kernel weft_onednn_conv_grad_input = {
    WEFT_ONEDNN_DEF(&weft_op_conv_grad_input, .takes_layouts = true),
    .describe = describe_grad_input,
    .inputs = {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS},
    .outputs = {DNNL_ARG_DIFF_SRC},
    .forward = &weft_onednn_conv,
};

const weft_onednn_kernel weft_onednn_conv_grad_weights = {
    WEFT_ONEDNN_DEF(&weft_op_conv_grad_weights, .takes_layouts = true),
    .describe = describe_grad_weights,
    .inputs = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST},
    .outputs = {DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS},
    .forward = &weft_onednn_conv,
};
