/* Layer and RMS normalization. */
#include <math.h>

#include "devices/cpu/kernels.h"

static inline double inverse_deviation(const weft_executor *executor, double variance) {
    return 1 / sqrt(variance + ((const weft_norm_attributes *)executor->attributes)->epsilon);
}

#define LOOPS "devices/cpu/reductions/norm_loops.h"
#include "devices/cpu/support/for_floats.h"

/* The parameters, their gradients and the statistics must not be bfloat16. */
static bool supports_norm(const weft_executor *executor) {
    return weft_cpu_bf16_only_in(executor, 1 << 0, 1 << 0);
}

static bool supports_norm_grad(const weft_executor *executor) {
    return weft_cpu_bf16_only_in(executor, 1 << 0 | 1 << 1, 1 << 0);
}

static weft_status prepare_norm(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    executor->outputs[0].overwrites = 1;
    weft_cpu_reserve_rows(executor, 2, weft_in_shape(executor, 0)->dims[1]);
    return NULL;
}

static weft_status run_layer_norm(weft_executor *executor) {
    const int64_t *dims = weft_in_shape(executor, 0)->dims;
    weft_cpu_parallel(executor, BY_FLOAT(weft_in_dtype(executor, 0), layer_norm), executor, dims[0],
                      dims[1]);
    return NULL;
}

const weft_kernel_def weft_cpu_layer_norm = {
    .op = &weft_op_layer_norm,
    .takes_bf16 = true,
    .supports = supports_norm,
    .prepare = prepare_norm,
    .run = run_layer_norm,
};

const weft_kernel_def weft_cpu_rms_norm = {
    .op = &weft_op_rms_norm,
    .takes_bf16 = true,
    .supports = supports_norm,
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
    .takes_bf16 = true,
    .supports = supports_norm_grad,
    .prepare = prepare_norm,
    .run = run_layer_norm_grad,
};

const weft_kernel_def weft_cpu_rms_norm_grad = {
    .op = &weft_op_rms_norm_grad,
    .takes_bf16 = true,
    .supports = supports_norm_grad,
    .prepare = prepare_norm,
    .run = run_layer_norm_grad,
};
