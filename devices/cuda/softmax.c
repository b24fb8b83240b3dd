/* Softmax, by cuDNN where it can, and cross-entropy. */
#include "devices/cuda/dnn.h"

static weft_shape around_axis(const weft_executor *executor) {
    int axis = (int)((const weft_softmax_attributes *)executor->attributes)->axis;
    return weft_shape_flat_3d(weft_in_shape(executor, 0), axis, axis + 1);
}

/* The state is the tensors' descriptor, in which the axis is that of the channels, or NULL. */
static weft_status prepare_softmax(weft_executor *executor, weft_arena *arena) {
    weft_shape shape = around_axis(executor);
    cudnnTensorDescriptor_t tensor = NULL;
    if (weft_dnn_takes(executor, &shape) &&
        (shape.dims[2] == 1 || shape.dims[0] <= WEFT_MOST_DNN_SAMPLES))
        WEFT_TRY(weft_dnn_tensor(arena, &shape, (weft_form){WEFT_F32, false}, &tensor));
    executor->state = tensor;
    return NULL;
}

static cudnnStatus_t call_dnn(const weft_executor *executor, const weft_softmax_lines *lines) {
    cudnnHandle_t handle = weft_cuda_of(executor)->dnn;
    cudnnTensorDescriptor_t tensor = executor->state;
    cudnnSoftmaxAlgorithm_t kind = lines->logarithm ? CUDNN_SOFTMAX_LOG : CUDNN_SOFTMAX_ACCURATE;
    if (!tensor)
        return CUDNN_STATUS_NOT_SUPPORTED;
    if (!lines->dy)
        return cudnnSoftmaxForward(handle, kind, CUDNN_SOFTMAX_MODE_CHANNEL, WEFT_ONE, tensor,
                                   lines->x, WEFT_ZERO, tensor, lines->y);
    return cudnnSoftmaxBackward(handle, kind, CUDNN_SOFTMAX_MODE_CHANNEL, WEFT_ONE, tensor,
                                lines->x, tensor, lines->dy, WEFT_ZERO, tensor, lines->y);
}

static weft_status run_softmax(weft_executor *executor) {
    bool backward = executor->input_count > 1;
    weft_shape shape = around_axis(executor);
    weft_softmax_lines lines = {
        .length = shape.dims[1],
        .step = shape.dims[2],
        .x = weft_in(executor, backward),
        .dy = backward ? weft_in(executor, 0) : NULL,
        .y = weft_out(executor, 0),
        .logarithm = ((const weft_softmax_attributes *)executor->attributes)->logarithm};
    cudnnStatus_t result = call_dnn(executor, &lines);
    if (!weft_dnn_declined(result))
        return weft_cudnn_check(result, "cuDNN's softmax");
    return (backward ? weft_launch_softmax_backward : weft_launch_softmax_forward)(
        executor, weft_in_dtype(executor, 0), &lines, shape.dims[0] * lines.step,
        lines.step < WEFT_WARP ? weft_cuda_lanes(lines.length) : WEFT_ALONE);
}

/* `logits` is their place among the inputs. The labels follow them. */
static weft_softmax_lines labelled_rows(const weft_executor *executor, int logits) {
    return (weft_softmax_lines){.length = weft_in_shape(executor, logits)->dims[1],
                                .x = weft_in(executor, logits),
                                .labels = weft_in(executor, logits + 1),
                                .y = weft_out(executor, 0),
                                .alarm = weft_cuda_alarm(executor)};
}

static weft_status run_cross_entropy(weft_executor *executor) {
    weft_softmax_lines lines = labelled_rows(executor, 0);
    lines.logarithms = weft_out(executor, 1);
    return weft_launch_entropy_forward(executor, weft_in_dtype(executor, 0), &lines,
                                       weft_in_shape(executor, 0)->dims[0],
                                       weft_cuda_lanes(lines.length));
}

static weft_status prepare_cross_entropy_grad(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->outputs[0].overwrites = 1 << 1;
    return NULL;
}

static weft_status run_cross_entropy_grad(weft_executor *executor) {
    weft_softmax_lines lines = labelled_rows(executor, 1);
    lines.dy = weft_in(executor, 0);
    lines.logarithms = weft_in(executor, 3);
    return weft_launch_entropy_backward(executor, weft_in_dtype(executor, 0), &lines,
                                        weft_in_shape(executor, 1)->dims[0],
                                        weft_cuda_lanes(lines.length));
}

#define COMPUTES .supports = weft_cuda_computes

const weft_named_kernel weft_cuda_softmax[] = {
    {"softmax", {COMPUTES, .prepare = prepare_softmax, .run = run_softmax}},
    {"softmax_grad", {COMPUTES, .prepare = prepare_softmax, .run = run_softmax}},
    {"cross_entropy", {COMPUTES, .run = run_cross_entropy}},
    {"cross_entropy_grad",
     {COMPUTES, .prepare = prepare_cross_entropy_grad, .run = run_cross_entropy_grad}},
    {0},
};
