/* The conversions around a convolution of few channels, which worker/passes/shapes/stems.c makes.
 */
#include "devices/cuda/layout.h"

static weft_boxing boxing_of(const weft_executor *executor, const weft_operand *x,
                             const weft_operand *y) {
    weft_sliding s = weft_sliding_of(executor->attributes, &x->tensor.shape, &y->tensor.shape);
    weft_boxing boxing = {
        .inputs = weft_make_divisor(s.inputs),
        .outputs = weft_make_divisor(s.outputs),
        .box = weft_make_divisor(s.axes[0].stride * s.axes[1].stride * s.axes[2].stride),
        .channels = weft_make_divisor(x->tensor.shape.dims[1]),
        .vectors = weft_make_divisor(y->tensor.shape.dims[1] / WEFT_VECTOR),
        .x = weft_array_of(x),
        .y = weft_array_of(y)};
    weft_pool_axes_of(&s, boxing.axes);
    return boxing;
}

static weft_status lay_out(const weft_executor *executor, weft_operand *x, weft_operand *y) {
    WEFT_TRY(weft_cuda_ask(executor, x, false));
    return weft_cuda_ask(executor, y, true);
}

static weft_status prepare_to_depth(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    return lay_out(executor, executor->inputs, executor->outputs);
}

static weft_status prepare_to_space(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    return lay_out(executor, executor->outputs, executor->inputs);
}

static weft_status run_to_depth(weft_executor *executor) {
    weft_boxing boxing = boxing_of(executor, executor->inputs, executor->outputs);
    return weft_launch_space_to_depth(executor, &boxing,
                                      weft_count_of(executor->outputs) / WEFT_VECTOR, WEFT_ALONE);
}

static weft_status run_to_space(weft_executor *executor) {
    weft_boxing boxing = boxing_of(executor, executor->outputs, executor->inputs);
    return weft_launch_depth_to_space(executor, &boxing, weft_count_of(executor->outputs),
                                      WEFT_ALONE);
}

/* Only cuDNN gains by it. */
static bool supports_to_depth(const weft_executor *executor) {
    const weft_shape *x = weft_in_shape(executor, 0), *y = weft_out_shape(executor, 0);
    return weft_cuda_of(executor)->libraries && y->dims[1] % WEFT_VECTOR == 0 &&
           weft_shape_span(x, 1, x->rank) > 0 &&
           (weft_shape_count(x) | weft_shape_count(y)) <= INT32_MAX;
}

#define BOXING .takes_layouts = true, .takes_bf16 = true

const weft_named_kernel weft_cuda_space_to_depth[] = {
    {"space_to_depth",
     {BOXING, .supports = supports_to_depth, .prepare = prepare_to_depth, .run = run_to_depth}},
    {"depth_to_space", {BOXING, .prepare = prepare_to_space, .run = run_to_space}},
    {0},
};
