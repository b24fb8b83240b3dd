/* Batch, layer and RMS normalization. The batch's moments are with the reductions. */
#include <math.h>

#include "devices/cpu/walk.h"

static inline double inverse_deviation(const weft_executor *executor, double variance) {
    return 1 / sqrt(variance + ((const weft_norm_attributes *)executor->attributes)->epsilon);
}

/* [N, C, spatial] */
static weft_shape by_channel(const weft_executor *executor) {
    return weft_shape_flat_3d(weft_in_shape(executor, 0), 1, 2);
}

#define LOOPS "devices/cpu/norm_loops.h"
#include "devices/cpu/for_floats.h"

/* The state is a walk over x's blocks of channels, and over those channels. */
static weft_status prepare_moments_grad(weft_executor *executor, weft_arena *arena) {
    weft_operand *x = &executor->inputs[1], *dx = &executor->outputs[0];
    if (dx->request == WEFT_ADD_TO && dx->layout && !dx->layout->channel_block)
        dx->request = WEFT_WRITE;
    weft_shape view = weft_cpu_channel_view(x, dx->request == WEFT_ADD_TO ? dx->layout : x->layout);
    weft_shape channels = WEFT_SHAPE(1, view.dims[1], 1, view.dims[3]);
    weft_walk walk = weft_walk_broadcasting((const weft_shape *[]){&view, &channels}, 2, 3);
    executor->inputs[0].layout = NULL;
    dx->layout = x->layout;
    dx->overwrites = 1 << 1;
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &walk, 1, sizeof walk));
    return NULL;
}

static weft_status run_moments_grad(weft_executor *executor) {
    const weft_walk *walk = executor->state;
    weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, 1), moments_grad), executor,
                      walk->count, weft_stored_count(&executor->outputs[0]) / walk->count);
    return NULL;
}

const weft_kernel_def weft_cpu_moments_grad = {
    .op = &weft_op_moments_grad,
    .takes_layouts = true,
    .adds = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_moments_grad,
    .run = run_moments_grad,
};

static weft_status prepare_norm(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->outputs[0].overwrites = 1;
    if (executor->op == &weft_op_layer_norm_grad || executor->op == &weft_op_rms_norm_grad)
        executor->scratch_bytes = 2 * (size_t)weft_in_shape(executor, 0)->dims[1] * sizeof(double);
    return NULL;
}

static weft_status run_batch_norm(weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, 0);
    weft_shape x = by_channel(executor);
    weft_task *task = executor->op == &weft_op_batch_norm ? BY_FLOAT(dtype, batch_norm)
                                                          : BY_FLOAT(dtype, batch_norm_grad);
    weft_cpu_parallel(executor, task, executor, x.dims[1], x.dims[0] * x.dims[2]);
    return NULL;
}

const weft_kernel_def weft_cpu_batch_norm = {
    .op = &weft_op_batch_norm,
    .supports = weft_cpu_computes,
    .prepare = prepare_norm,
    .run = run_batch_norm,
};

const weft_kernel_def weft_cpu_batch_norm_grad = {
    .op = &weft_op_batch_norm_grad,
    .supports = weft_cpu_computes,
    .prepare = prepare_norm,
    .run = run_batch_norm,
};

static weft_status run_layer_norm(weft_executor *executor) {
    const int64_t *dims = weft_in_shape(executor, 0)->dims;
    weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, 0), layer_norm), executor, dims[0],
                      dims[1]);
    return NULL;
}

const weft_kernel_def weft_cpu_layer_norm = {
    .op = &weft_op_layer_norm,
    .supports = weft_cpu_computes,
    .prepare = prepare_norm,
    .run = run_layer_norm,
};

const weft_kernel_def weft_cpu_rms_norm = {
    .op = &weft_op_rms_norm,
    .supports = weft_cpu_computes,
    .prepare = prepare_norm,
    .run = run_layer_norm,
};

/* The weights' gradients come first, since dx may overwrite dy. */
static weft_status run_layer_norm_grad(weft_executor *executor) {
    weft_dtype dtype = weft_in_dtype(executor, 0);
    const int64_t *dims = weft_in_shape(executor, 0)->dims;
    if (weft_out(executor, 1) || weft_out(executor, 2))
        weft_cpu_parallel(executor, BY_FLOAT(dtype, layer_norm_grad_weights), executor, dims[1],
                          dims[0]);
    if (weft_out(executor, 0))
        weft_cpu_parallel(executor, BY_FLOAT(dtype, layer_norm_grad_input), executor, dims[0],
                          dims[1]);
    return NULL;
}

const weft_kernel_def weft_cpu_layer_norm_grad = {
    .op = &weft_op_layer_norm_grad,
    .supports = weft_cpu_computes,
    .prepare = prepare_norm,
    .run = run_layer_norm_grad,
};

const weft_kernel_def weft_cpu_rms_norm_grad = {
    .op = &weft_op_rms_norm_grad,
    .supports = weft_cpu_computes,
    .prepare = prepare_norm,
    .run = run_layer_norm_grad,
};
