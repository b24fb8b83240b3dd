/* Softmax and cross-entropy. */
#include "devices/cuda/backend.h"
#include "ops/fused/cross_entropy.h"

static bool is_rounded(const weft_executor *executor, int input) {
    return weft_is_bf16(&executor->inputs[input]);
}

/* The result may overwrite the input, and the gradient dy. */
static weft_status prepare_softmax(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->outputs[0].overwrites = 1;
    return NULL;
}

static bool takes_floats(const weft_executor *executor) {
    return weft_in_dtype(executor, 0) != WEFT_F16;
}

static weft_status run_softmax(weft_executor *executor) {
    const weft_softmax_attributes *attributes = executor->attributes;
    bool backward = executor->input_count > 1;
    int axis = (int)attributes->axis;
    weft_dtype dtype = weft_in_dtype(executor, 0);
    weft_shape shape = weft_shape_flat_3d(weft_in_shape(executor, 0), axis, axis + 1);
    weft_softmax_lines lines = {.length = shape.dims[1],
                                .step = shape.dims[2],
                                .x = weft_in(executor, backward),
                                .dy = backward ? weft_in(executor, 0) : NULL,
                                .y = weft_out(executor, 0),
                                .x_rounded = is_rounded(executor, backward),
                                .dy_rounded = is_rounded(executor, 0),
                                .y_rounded = weft_is_bf16(executor->outputs),
                                .logarithm = attributes->logarithm};
    int64_t count = shape.dims[0] * lines.step;
    int lanes = lines.step < WEFT_WARP ? weft_cuda_lanes(lines.length) : WEFT_ALONE;
    if (dtype != WEFT_F64 && lines.step == 1 && lines.length <= WEFT_MOST_FUSED_CLASSES)
        return (backward ? weft_launch_softmax_grad_of_rows
                         : weft_launch_softmax_of_rows)(executor, &lines, count, lanes);
    return (backward ? weft_launch_softmax_backward
                     : weft_launch_softmax_forward)(executor, dtype, &lines, count, lanes);
}

static weft_status run_fused_cross_entropy(weft_executor *executor) {
    const weft_fused_cross_entropy_attributes *attributes = executor->attributes;
    const weft_shape *shape = weft_in_shape(executor, 0);
    weft_entropy_rows rows = {.classes = (int)attributes->classes,
                              .stride = (int)shape->dims[1],
                              .logits = weft_in(executor, 0),
                              .labels = weft_in(executor, 1),
                              .losses = weft_out(executor, 0),
                              .logits_rounded = is_rounded(executor, 0),
                              .losses_rounded = weft_is_bf16(executor->outputs),
                              .alarm = weft_cuda_alarm(executor)};
    if (executor->output_count > 1) {
        rows.dlosses = weft_in(executor, 2);
        rows.dlogits = weft_out(executor, 1);
        rows.dlosses_rounded = is_rounded(executor, 2);
        rows.dlogits_rounded = weft_is_bf16(&executor->outputs[1]);
    }
    return weft_launch_fused_entropy(executor, &rows, shape->dims[0],
                                     weft_cuda_lanes(rows.classes));
}

static weft_status prepare_fused_cross_entropy(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    if (executor->output_count > 1)
        executor->outputs[1].overwrites = 1;
    return NULL;
}

/* `logits` is their place among the inputs. The labels follow them. */
static weft_softmax_lines labelled_rows(const weft_executor *executor, int logits) {
    return (weft_softmax_lines){.length = weft_in_shape(executor, logits)->dims[1],
                                .step = 1,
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
#define SOFTMAX                                                                                    \
    .takes_bf16 = true, .supports = takes_floats, .prepare = prepare_softmax, .run = run_softmax

/* A worker fuses every cross-entropy that is not in float64. */
const weft_named_kernel weft_cuda_softmax[] = {
    {"softmax", {SOFTMAX}},
    {"softmax_grad", {SOFTMAX}},
    {"fused_cross_entropy",
     {.takes_bf16 = true, .prepare = prepare_fused_cross_entropy, .run = run_fused_cross_entropy}},
    {"cross_entropy", {COMPUTES, .run = run_cross_entropy}},
    {"cross_entropy_grad",
     {COMPUTES, .prepare = prepare_cross_entropy_grad, .run = run_cross_entropy_grad}},
    {0},
};
