/* Layer and RMS normalization. */
#include "devices/cuda/reduce.h"
#include "ops/norm.h"

static double epsilon_of(const weft_executor *executor) {
    return ((const weft_norm_attributes *)executor->attributes)->epsilon;
}

/* Both norms' gradients have the inputs dy, x, scale, mean and variance, and the outputs dx, dscale
 * and dbias. */
static weft_status sum_over_samples(weft_executor *executor, int64_t axes, int function) {
    if (!weft_is_wanted(executor, 1) && !weft_is_wanted(executor, 2))
        return NULL;
    weft_fold fold = weft_cuda_fold_of(&executor->inputs[1], axes, function);
    fold.dy = weft_in(executor, 0);
    fold.mean = weft_in(executor, 3);
    fold.variance = weft_in(executor, 4);
    fold.epsilon = epsilon_of(executor);
    fold.results[0] = executor->outputs[2].tensor;
    fold.results[1] = executor->outputs[1].tensor;
    return weft_cuda_fold(&(weft_scratch){.executor = executor}, &fold);
}

static weft_status normalize_rows(weft_executor *executor, bool centers) {
    const int64_t *dims = weft_in_shape(executor, 0)->dims;
    weft_row_norm norm = {.width = dims[1],
                          .x = weft_in(executor, 0),
                          .scale = weft_in(executor, 1),
                          .bias = weft_in(executor, 2),
                          .y = weft_out(executor, 0),
                          .mean = weft_out(executor, 1),
                          .variance = weft_out(executor, 2),
                          .epsilon = epsilon_of(executor),
                          .centers = centers};
    return weft_launch_normalize_rows(executor, weft_in_dtype(executor, 0), &norm, dims[0],
                                      weft_cuda_lanes(dims[1]));
}

static weft_status normalize_rows_grad(weft_executor *executor, bool centers) {
    const int64_t *dims = weft_in_shape(executor, 0)->dims;
    weft_row_norm norm = {.width = dims[1],
                          .dy = weft_in(executor, 0),
                          .x = weft_in(executor, 1),
                          .scale = weft_in(executor, 2),
                          .mean = weft_in(executor, 3),
                          .variance = weft_in(executor, 4),
                          .y = weft_out(executor, 0),
                          .epsilon = epsilon_of(executor),
                          .centers = centers};
    WEFT_TRY(sum_over_samples(executor, 1, WEFT_FOLD_BY_ROW));
    return weft_launch_normalize_rows_grad(executor, weft_in_dtype(executor, 0), &norm,
                                           weft_is_wanted(executor, 0) ? dims[0] : 0,
                                           weft_cuda_lanes(dims[1]));
}

static weft_status run_layer_norm(weft_executor *executor) {
    return normalize_rows(executor, true);
}

static weft_status run_rms_norm(weft_executor *executor) {
    return normalize_rows(executor, false);
}

static weft_status run_layer_norm_grad(weft_executor *executor) {
    return normalize_rows_grad(executor, true);
}

static weft_status run_rms_norm_grad(weft_executor *executor) {
    return normalize_rows_grad(executor, false);
}

#define BY_ROW .supports = weft_cuda_computes

const weft_named_kernel weft_cuda_layer_norms[] = {
    {"layer_norm", {BY_ROW, .run = run_layer_norm}},
    {"rms_norm", {BY_ROW, .run = run_rms_norm}},
    {"layer_norm_grad", {BY_ROW, .prepare = weft_cuda_rehearse, .run = run_layer_norm_grad}},
    {"rms_norm_grad", {BY_ROW, .prepare = weft_cuda_rehearse, .run = run_rms_norm_grad}},
    {0},
};
