/* Batch normalization. cuDNN cannot give or take the sums that ranks must exchange, so it is all
 * weft's own. In training a norm reads x twice going forward, and x and dy twice going backward. */
#include "devices/cuda/layout.h"
#include "ops/fused/joined_norm.h"

enum {
    /* The blocks that a large GPU holds at once. It is the same for every GPU, so that ranks on
     * unlike cards add in one order. */
    WAVE = 264,
    MOST_TERMS = 512, /* that a thread adds in float32 */
    MOST_TURNS = 4,   /* of a block that does not sum, each of WEFT_ROWS_IN_FLIGHT rows a thread */
};

/* Inputs. A gradient's first is dy, and a joined norm has one after the variance. */
enum {
    MEAN = 3,
    VARIANCE,
    JOINED,
    /* of norm_grad_input */
    DSCALE = JOINED,
    DBIAS,
    COUNT,
};

static weft_channel_table table_of(const weft_operand *x, bool all_bf16, bool sums) {
    weft_shape flat = weft_shape_flat_3d(&x->tensor.shape, 1, 2);
    weft_channel_table s = {.channels = flat.dims[1],
                            .inner = weft_is_channels_last(x) ? 1 : flat.dims[2]};
    bool has_planes = s.inner > 1;
    s.access = weft_cuda_access(x, has_planes ? s.inner : s.channels, all_bf16 && !has_planes);
    int width = weft_group_width(s.access);
    s.columns = has_planes ? s.channels : s.channels / width;
    s.plane_rows = s.inner / width;
    s.rows = weft_count_of(x) / (s.columns * width);
    s.tiles = has_planes ? s.channels : weft_divide_up(s.channels, WEFT_TILE_CHANNELS);
    s.tile_columns = (int)weft_divide_up(s.columns, s.tiles);
    s.depth = WEFT_BLOCK / s.tile_columns;
    int64_t turn = s.depth * WEFT_ROWS_IN_FLIGHT, turns = weft_divide_up(s.rows, turn);
    if (sums) {
        s.pieces = weft_greatest(weft_least(WAVE / s.tiles, turns),
                                 weft_divide_up(s.rows, s.depth * MOST_TERMS));
        return s;
    }
    int64_t work = weft_greatest(1, turns * s.tiles);
    s.piece_rows = turn * weft_divide_up(work, WAVE * weft_divide_up(work, WAVE * MOST_TURNS));
    s.pieces = weft_divide_up(s.rows, s.piece_rows);
    return s;
}

static bool is_mask(const weft_operand *operand) {
    return operand->tensor.dtype == WEFT_U8;
}

/* The input that the norm normalizes. */
static int x_of(const weft_executor *executor) {
    return executor->input_count > 1 && weft_in_shape(executor, 1)->rank > 1;
}

/* The moments or their gradient. Only the ops that deal with those have fewer than three inputs. */
static bool is_moments(const weft_executor *executor, const weft_operand *operand) {
    return executor->input_count < 3 &&
           operand == (x_of(executor) ? executor->inputs : executor->outputs);
}

/* The other operands are masks, or have a number for each channel. */
static bool is_like_x(const weft_executor *executor, const weft_operand *operand) {
    return operand->tensor.shape.rank > 1 && !is_moments(executor, operand);
}

static weft_channel_norm start_norm(const weft_executor *executor, bool sums) {
    const weft_operand *x = &executor->inputs[x_of(executor)];
    bool all_bf16 = true;
    for (int i = 0; i < executor->input_count + executor->output_count; i++) {
        const weft_operand *operand = weft_executor_operand(executor, i);
        if (is_like_x(executor, operand) && operand->request != WEFT_SKIP)
            all_bf16 = all_bf16 && weft_is_bf16(operand);
    }
    return (weft_channel_norm){table_of(x, all_bf16, sums), .x = weft_array_of(x)};
}

/* For the ops whose inputs start as batch_norm's or as batch_norm_grad's do. */
static weft_channel_norm norm_of(const weft_executor *executor, bool sums) {
    weft_channel_norm norm = start_norm(executor, sums);
    bool backward = x_of(executor) == 1;
    norm.result = weft_array_of(executor->outputs);
    norm.dy = backward ? weft_array_of(executor->inputs) : (weft_array){0};
    norm.scale = weft_in(executor, backward ? 2 : 1);
    norm.bias = backward ? NULL : weft_in(executor, 2);
    norm.mean = weft_in(executor, MEAN);
    norm.variance = weft_in(executor, VARIANCE);
    norm.epsilon = ((const weft_norm_attributes *)executor->attributes)->epsilon;
    return norm;
}

static weft_channel_norm joined_norm_of(const weft_executor *executor, bool sums) {
    const weft_joined_norm_attributes *joined = executor->attributes;
    weft_channel_norm norm = norm_of(executor, sums);
    norm.is_activated = joined->is_activated;
    norm.function = (weft_unary_function)joined->activation.function;
    norm.alpha = joined->activation.alpha;
    norm.beta = joined->activation.beta;
    if (joined->recomputes) {
        norm.slope = WEFT_SLOPE_RECOMPUTED;
        norm.bias = weft_in(executor, executor->input_count - 1);
    }
    return norm;
}

typedef weft_status norm_launcher(const weft_executor *, weft_dtype, const weft_channel_norm *,
                                  int64_t, int);

static weft_status launch(const weft_executor *executor, norm_launcher *launcher,
                          const weft_channel_norm *norm) {
    return launcher(executor, weft_in_dtype(executor, x_of(executor)), norm,
                    norm->table.tiles * norm->table.pieces, WEFT_BLOCK);
}

/* Launches a kernel that sums, and then the one that adds up its pieces. */
static weft_status sum(weft_executor *executor, norm_launcher *launcher, weft_channel_norm norm,
                       weft_channel_totals totals) {
    totals.channels = norm.table.channels;
    totals.pieces = norm.table.pieces;
    totals.partials = norm.partials = weft_cuda_take(
        &(weft_scratch){.executor = executor}, 2 * totals.channels * totals.pieces, sizeof(double));
    WEFT_TRY(launch(executor, launcher, &norm));
    return weft_launch_total_channels(executor, &totals, totals.channels,
                                      totals.pieces > 2 ? WEFT_WARP : WEFT_ALONE);
}

static weft_status run_moments(weft_executor *executor) {
    weft_tensor sums = executor->outputs[0].tensor, squares = sums;
    squares.data = weft_cuda_offset(sums.data, sums.shape.dims[1] * (int64_t)sizeof(double));
    return sum(executor, weft_launch_sum_moments, start_norm(executor, true),
               (weft_channel_totals){.results = {sums, squares}});
}

static weft_status run_joined_statistics(weft_executor *executor) {
    const weft_operand *y = executor->outputs;
    return sum(executor, weft_launch_sum_moments, start_norm(executor, true),
               (weft_channel_totals){.results = {y[0].tensor, y[1].tensor, y[2].tensor},
                                     .count = weft_in(executor, 1)});
}

static weft_status run_moments_grad(weft_executor *executor) {
    weft_channel_norm norm = start_norm(executor, false);
    norm.dmoments = weft_in(executor, 0);
    norm.result = weft_array_of(executor->outputs);
    if (executor->outputs->request == WEFT_ADD_TO)
        norm.other = norm.result;
    return launch(executor, weft_launch_normalize_channels, &norm);
}

static weft_status run_batch_norm(weft_executor *executor) {
    weft_channel_norm norm = norm_of(executor, false);
    return launch(executor, weft_launch_normalize_channels, &norm);
}

static weft_status run_joined_norm(weft_executor *executor) {
    weft_channel_norm norm = joined_norm_of(executor, false);
    if (executor->input_count > JOINED)
        norm.other = weft_array_of(&executor->inputs[JOINED]);
    norm.mask = executor->output_count > 1 ? weft_out(executor, 1) : NULL;
    return launch(executor, weft_launch_normalize_channels, &norm);
}

static weft_status sum_gradients(weft_executor *executor, weft_channel_norm norm,
                                 weft_side_result side_result) {
    norm.side_result = side_result;
    if (executor->input_count > JOINED && is_mask(&executor->inputs[JOINED])) {
        norm.slope = WEFT_SLOPE_MASKED;
        norm.mask = weft_in(executor, JOINED);
    } else if (executor->input_count > JOINED && norm.slope != WEFT_SLOPE_RECOMPUTED) {
        norm.slope = WEFT_SLOPE_KEPT;
        norm.other = weft_array_of(&executor->inputs[JOINED]);
    }
    const weft_operand *dscale = &executor->outputs[1], *dbias = &executor->outputs[2];
    return sum(executor, weft_launch_sum_norm_gradients, norm,
               (weft_channel_totals){.results = {dbias->tensor, dscale->tensor},
                                     .variance = executor->inputs[VARIANCE].tensor,
                                     .epsilon = norm.epsilon});
}

static weft_status run_batch_norm_grad(weft_executor *executor) {
    return sum_gradients(executor, norm_of(executor, true), WEFT_FROZEN_DX);
}

static weft_status run_joined_norm_grad(weft_executor *executor) {
    return sum_gradients(executor, joined_norm_of(executor, true), WEFT_FROZEN_DX);
}

static weft_status run_norm_grad_sums(weft_executor *executor) {
    return sum_gradients(executor, joined_norm_of(executor, true), WEFT_GATED);
}

static weft_status run_restoring_norm_grad(weft_executor *executor) {
    return sum_gradients(executor, joined_norm_of(executor, true), WEFT_FORWARD_AGAIN);
}

static weft_status run_norm_grad_input(weft_executor *executor) {
    weft_channel_norm norm = joined_norm_of(executor, false);
    norm.dscale = weft_in(executor, DSCALE);
    norm.dbias = weft_in(executor, DBIAS);
    norm.count = weft_in(executor, COUNT);
    return launch(executor, weft_launch_normalize_channels_back, &norm);
}

static bool has_mask(const weft_executor *executor) {
    for (int i = 0; i < executor->input_count + executor->output_count; i++)
        if (is_mask(weft_executor_operand(executor, i)))
            return true;
    return false;
}

/* A mask's bits are in the order of the channels last. A thread reads an element of each tensor
 * before it writes that element of the result, so the result may take any one's memory. */
static weft_status prepare_norm(weft_executor *executor, weft_arena *arena) {
    int x = x_of(executor);
    if (has_mask(executor))
        WEFT_TRY(weft_cuda_ask(executor, &executor->inputs[x], true));
    WEFT_TRY(weft_cuda_follow_input(executor, x));
    weft_operand *result = executor->outputs;
    for (int i = 0; i < executor->input_count && is_like_x(executor, result); i++)
        if (is_like_x(executor, &executor->inputs[i]) &&
            weft_in_dtype(executor, i) == result->tensor.dtype)
            result->overwrites |= UINT32_C(1) << i;
    return weft_cuda_rehearse(executor, arena);
}

static bool supports_norm(const weft_executor *executor) {
    for (int i = 0; i < executor->input_count + executor->output_count; i++) {
        const weft_operand *operand = weft_executor_operand(executor, i);
        if (operand->tensor.dtype == WEFT_F16 ||
            (weft_is_bf16(operand) && !is_like_x(executor, operand)))
            return false;
    }
    return true;
}

/* Only a bfloat16 x is likely to have the channels last already, as a mask needs. */
static bool supports_joined(const weft_executor *executor) {
    const weft_joined_norm_attributes *joined = executor->attributes;
    const weft_operand *x = &executor->inputs[x_of(executor)];
#define OR_IS(name) || joined->activation.function == (name)
    return supports_norm(executor) && (!joined->is_activated WEFT_NORM_ACTIVATIONS(OR_IS)) &&
           (!has_mask(executor) || (weft_is_bf16(x) && x->tensor.shape.dims[1] % WEFT_VECTOR == 0));
}

static weft_status compute_channels(const weft_executor *executor, weft_channel_formula formula,
                                    double epsilon) {
    weft_channel_arithmetic arithmetic = {weft_channel_vectors_of(executor, epsilon), formula};
    return weft_launch_compute_channels(executor, &arithmetic, arithmetic.vectors.channels,
                                        WEFT_ALONE);
}

static weft_status run_statistics(weft_executor *executor) {
    return compute_channels(executor, WEFT_STATISTICS, 0);
}

static weft_status run_statistics_grad(weft_executor *executor) {
    return compute_channels(executor, WEFT_STATISTICS_GRAD, 0);
}

static weft_status run_batch_norm_grad_statistics(weft_executor *executor) {
    return compute_channels(executor, WEFT_BATCH_NORM_GRAD_STATISTICS,
                            ((const weft_norm_attributes *)executor->attributes)->epsilon);
}

#define NORM(its_supports, its_run)                                                                \
    .takes_layouts = true, .takes_bf16 = true, .supports = (its_supports),                         \
    .prepare = prepare_norm, .run = (its_run)
#define BY_CHANNEL(its_run) .supports = weft_cuda_computes, .run = (its_run)

const weft_named_kernel weft_cuda_norms[] = {
    {"moments", {NORM(supports_norm, run_moments)}},
    {"joined_statistics", {NORM(supports_norm, run_joined_statistics)}},
    {"moments_grad", {NORM(supports_norm, run_moments_grad), .adds = true}},
    {"batch_norm", {NORM(supports_norm, run_batch_norm)}},
    {"joined_norm", {NORM(supports_joined, run_joined_norm)}},
    {"masking_norm", {NORM(supports_joined, run_joined_norm)}},
    {"batch_norm_grad", {NORM(supports_norm, run_batch_norm_grad)}},
    {"joined_norm_grad", {NORM(supports_joined, run_joined_norm_grad)}},
    {"norm_grad_sums", {NORM(supports_joined, run_norm_grad_sums)}},
    {"restoring_norm_grad", {NORM(supports_joined, run_restoring_norm_grad)}},
    {"norm_grad_input", {NORM(supports_joined, run_norm_grad_input)}},
    {"statistics", {BY_CHANNEL(run_statistics)}},
    {"statistics_grad", {BY_CHANNEL(run_statistics_grad)}},
    {"batch_norm_grad_statistics", {BY_CHANNEL(run_batch_norm_grad_statistics)}},
    {0},
};
