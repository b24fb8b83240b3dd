/* Layer and RMS normalization. Rows of whole vectors that fit in a block's registers take one pass,
 * with or without the sums around them. Other rows, and float64, take plain loops. */
#include "devices/cuda/reductions/reduce.h"

enum {
    /* Two on each multiprocessor of an H100. It is the same for every GPU, so that ranks on unlike
     * cards add in one order. */
    GRADIENT_BLOCKS = 264,
    LEAST_TURNS = 4, /* fewer would write more partial sums than gradients */
};

static double epsilon_of(const weft_executor *executor) {
    return ((const weft_norm_attributes *)executor->attributes)->epsilon;
}

/* Rows in registers. */

static bool is_gradient(const weft_executor *executor) {
    return executor->input_count >= WEFT_NORM_GRAD_INPUTS;
}

static int64_t width_of(const weft_executor *executor) {
    return weft_count_of(&executor->inputs[is_gradient(executor) ? 2 : 1]);
}

static bool can_hold(const weft_executor *executor) {
    const weft_operand *in = executor->inputs, *out = executor->outputs;
    int64_t width = width_of(executor);
    bool in_float32 = is_gradient(executor)
                          ? !weft_is_bf16(in + 3) && !weft_is_bf16(in + 4)
                          : !weft_is_bf16(in + 1) && !weft_is_bf16(out + WEFT_NORM_MEAN) &&
                                !weft_is_bf16(out + WEFT_NORM_VARIANCE);
    return in_float32 && in[2].tensor.dtype == WEFT_F32 && weft_count_of(in) > 0 &&
           width % WEFT_VECTOR == 0 && width / WEFT_VECTOR <= (int64_t)WEFT_MOST_HELD * WEFT_BLOCK;
}

/* The vectors in each lane. */
static int held_of(const weft_executor *executor) {
    int held = 1;
    while ((int64_t)held * WEFT_BLOCK * WEFT_VECTOR < width_of(executor))
        held *= 2;
    return held;
}

static weft_held_rows rows_of(const weft_executor *executor, bool centers) {
    int64_t width = width_of(executor);
    int warps = (int)weft_divide_up(width / WEFT_VECTOR, (int64_t)held_of(executor) * WEFT_WARP);
    return (weft_held_rows){.count = weft_count_of(executor->inputs) / width,
                            .width = (int)width,
                            .warps = warps,
                            .groups = WEFT_WARPS / warps,
                            .epsilon = (float)epsilon_of(executor),
                            .centers = centers};
}

/* The plain ops lack the later operands. */
static weft_array input_array(const weft_executor *executor, int i) {
    return i < executor->input_count ? weft_array_of(&executor->inputs[i]) : (weft_array){0};
}

static weft_array output_array(const weft_executor *executor, int i) {
    return i < executor->output_count ? weft_array_of(&executor->outputs[i]) : (weft_array){0};
}

static weft_status hold_norm(weft_executor *executor, const weft_residual_norm_attributes *form) {
    weft_residual_norm norm = {.rows = rows_of(executor, form->centers),
                               .x = input_array(executor, 0),
                               .bias = weft_in(executor, 2),
                               .addend = input_array(executor, 3),
                               .y = output_array(executor, WEFT_NORM_Y),
                               .rounded_y = output_array(executor, WEFT_NORM_ROUNDED_Y),
                               .sum = output_array(executor, WEFT_NORM_SUM),
                               .normalized = output_array(executor, WEFT_NORM_NORMALIZED)};
    norm.rows.scale = weft_in(executor, 1);
    norm.rows.mean = weft_out(executor, WEFT_NORM_MEAN);
    norm.rows.variance = weft_out(executor, WEFT_NORM_VARIANCE);
    int held = held_of(executor);
    return (held == 1   ? weft_launch_norm_of_1
            : held == 2 ? weft_launch_norm_of_2
                        : weft_launch_norm_of_4)(
        executor, &norm, weft_divide_up(norm.rows.count, norm.rows.groups), WEFT_BLOCK);
}

/* Scratch for an output's partial sums, if the output is wanted. */
static weft_array take_partials(weft_scratch *scratch, weft_column_sums *sums, int output) {
    const weft_executor *executor = scratch->executor;
    if (output >= executor->output_count || !weft_is_wanted(executor, output))
        return (weft_array){0};
    weft_array partials = {weft_cuda_take(scratch, sums->rows * sums->width, sizeof(float)), false};
    sums->from[sums->count] = partials;
    sums->to[sums->count++] = output_array(executor, output);
    return partials;
}

static weft_status hold_norm_grad(weft_executor *executor,
                                  const weft_residual_norm_attributes *form) {
    weft_scratch scratch = {.executor = executor};
    weft_residual_norm_grad grad = {.rows = rows_of(executor, form->centers),
                                    .dy = {input_array(executor, 0)},
                                    .x = input_array(executor, 1),
                                    .dx = output_array(executor, WEFT_NORM_DX),
                                    .rounded_dx = output_array(executor, WEFT_NORM_ROUNDED_DX),
                                    .is_normalized = form->is_normalized};
    grad.rows.scale = weft_in(executor, 2);
    grad.rows.mean = weft_in(executor, 3);
    grad.rows.variance = weft_in(executor, 4);
    int next = WEFT_NORM_GRAD_INPUTS, held = held_of(executor);
    if (form->has_residual)
        grad.residual = input_array(executor, next++);
    for (int i = 1; i < WEFT_NORM_MOST_TERMS; i++)
        grad.dy[i] = input_array(executor, next++);
    grad.blocks = weft_least(
        GRADIENT_BLOCKS, weft_divide_up(grad.rows.count, (int64_t)grad.rows.groups * LEAST_TURNS));
    weft_column_sums sums = {
        .stack = 1, .rows = grad.blocks * grad.rows.groups, .width = grad.rows.width};
    grad.partial_dscale = take_partials(&scratch, &sums, WEFT_NORM_DSCALE);
    grad.partial_dbias = take_partials(&scratch, &sums, WEFT_NORM_DBIAS);
    grad.partial_dx = take_partials(&scratch, &sums, WEFT_NORM_SUMMED_DX);
    WEFT_TRY((held == 1   ? weft_launch_norm_grad_of_1
              : held == 2 ? weft_launch_norm_grad_of_2
                          : weft_launch_norm_grad_of_4)(executor, &grad, grad.blocks, WEFT_BLOCK));
    return weft_cuda_sum_columns(&scratch, sums);
}

/* A lane reads its columns of all rows' inputs before it writes them, so an output may replace any
 * of those. Each input is offered to one output only. */
static weft_status prepare_held(weft_executor *executor, weft_arena *arena) {
    bool backward = is_gradient(executor);
    uint32_t offered = backward ? 0x1c : 0x6; /* the scale, and the bias or the statistics */
    for (int o = 0; o < executor->output_count; o++) {
        weft_operand *y = &executor->outputs[o];
        bool has_rows = backward ? o == WEFT_NORM_DX || o == WEFT_NORM_ROUNDED_DX
                                 : o != WEFT_NORM_MEAN && o != WEFT_NORM_VARIANCE;
        for (int i = 0; has_rows && y->request != WEFT_SKIP && i < executor->input_count; i++)
            if (!(offered >> i & 1) && weft_in_dtype(executor, i) == y->tensor.dtype)
                y->overwrites |= UINT32_C(1) << i;
        offered |= y->overwrites;
    }
    return weft_cuda_rehearse(executor, arena);
}

static weft_status run_held(weft_executor *executor, const weft_residual_norm_attributes *form) {
    return (is_gradient(executor) ? hold_norm_grad : hold_norm)(executor, form);
}

static weft_status run_residual_norm(weft_executor *executor) {
    return run_held(executor, executor->attributes);
}

static weft_status run_held_layer_norm(weft_executor *executor) {
    return run_held(executor, &(weft_residual_norm_attributes){.centers = true});
}

static weft_status run_held_rms_norm(weft_executor *executor) {
    return run_held(executor, &(weft_residual_norm_attributes){.centers = false});
}

/* Plain loops. */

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

/* Writes dscale and dbias. */
static weft_status sum_over_rows(weft_executor *executor) {
    if (!weft_is_wanted(executor, 1) && !weft_is_wanted(executor, 2))
        return NULL;
    weft_fold fold = weft_cuda_fold_of(&executor->inputs[1], 1, WEFT_FOLD_BY_ROW);
    fold.dy = weft_in(executor, 0);
    fold.mean = weft_in(executor, 3);
    fold.variance = weft_in(executor, 4);
    fold.epsilon = epsilon_of(executor);
    fold.results[0] = executor->outputs[2].tensor;
    fold.results[1] = executor->outputs[1].tensor;
    return weft_cuda_fold(&(weft_scratch){.executor = executor}, &fold);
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
    WEFT_TRY(sum_over_rows(executor));
    return weft_launch_normalize_rows_grad(executor, weft_in_dtype(executor, 0), &norm,
                                           weft_is_wanted(executor, 0) ? dims[0] : 0,
                                           weft_cuda_lanes(dims[1]));
}

static weft_status run_layer_norm(weft_executor *executor) {
    return (is_gradient(executor) ? normalize_rows_grad : normalize_rows)(executor, true);
}

static weft_status run_rms_norm(weft_executor *executor) {
    return (is_gradient(executor) ? normalize_rows_grad : normalize_rows)(executor, false);
}

#define HELD(function)                                                                             \
    .takes_bf16 = true, .supports = can_hold, .prepare = prepare_held, .run = function
#define PLAIN(function)                                                                            \
    .supports = weft_cuda_computes, .prepare = weft_cuda_rehearse, .run = function

const weft_named_kernel weft_cuda_layer_norms[] = {
    {"residual_norm", {HELD(run_residual_norm)}},
    {"residual_norm_grad", {HELD(run_residual_norm)}},
    {"layer_norm", {HELD(run_held_layer_norm)}},
    {"layer_norm_grad", {HELD(run_held_layer_norm)}},
    {"rms_norm", {HELD(run_held_rms_norm)}},
    {"rms_norm_grad", {HELD(run_held_rms_norm)}},
    {"layer_norm", {PLAIN(run_layer_norm)}},
    {"layer_norm_grad", {PLAIN(run_layer_norm)}},
    {"rms_norm", {PLAIN(run_rms_norm)}},
    {"rms_norm_grad", {PLAIN(run_rms_norm)}},
    {0},
};
