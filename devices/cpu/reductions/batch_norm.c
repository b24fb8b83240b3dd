/* Batch normalization and its gradients, each in one pass over x, however its channels are blocked.
 *
 * The pass goes in strips of neighbouring elements. All strips that start at the same channel have
 * the same sequence of channels, so the channels' constants are laid out once in that sequence, and
 * the inner loops are flat. The batch's moments are computed in reduce.c. */
#include "devices/cpu/elementwise/map.h"
#include "devices/cpu/support/tile.h"
#include "ops/fused/joined_norm.h"

enum {
    STRIP = 512,
    /* A shorter piece would spend too much of its time laying out the constants. */
    SHORTEST_PIECE = 1 << 14,
    MOST_PIECES = 64,
    /* A joined norm's extra input: the residual, or what the activation's gradient reads. */
    JOINED = 5,
};

/* x is [samples, groups, positions, block]. An item is a piece of the strips that cover the same
 * channels. The pieces depend on the shape alone, so sums have the same bits on any threads. */
typedef struct striping {
    int64_t samples, groups, positions, block;
    int64_t tiles;    /* of a block that is longer than a strip */
    int64_t together; /* positions in a strip */
    int64_t lines;    /* strips in a sample */
    int64_t pieces;
    bool is_activated, recomputes;
    weft_link activation; /* or its gradient */
    weft_task *task;
} striping;

typedef struct item {
    int64_t piece, channel, channels;
    int64_t length;     /* of its longest strip */
    int64_t first, end; /* of its strips */
} item;

static item item_of(const striping *s, int64_t index) {
    int64_t column = index % s->tiles * STRIP, group = index / s->tiles % s->groups;
    int64_t piece = index / s->tiles / s->groups, strips = s->samples * s->lines;
    int64_t channels = weft_least(STRIP, s->block - column);
    return (item){piece,
                  group * s->block + column,
                  channels,
                  channels * s->together,
                  strips * piece / s->pieces,
                  strips * (piece + 1) / s->pieces};
}

typedef struct strip {
    int64_t start, length;
} strip;

static inline strip strip_of(const striping *s, const item *it, int64_t index) {
    int64_t plane = index / s->lines * s->groups + it->channel / s->block;
    int64_t position = index % s->lines * s->together;
    return (strip){(plane * s->positions + position) * s->block + it->channel % s->block,
                   weft_least(s->together, s->positions - position) * it->channels};
}

static inline const void *load_strip(const weft_executor *executor, int input, strip at,
                                     void *buffer) {
    return weft_load_tile(&executor->inputs[input], at.start, at.length, buffer);
}

/* Repeats the item's first channels over its length, in elements of `size` bytes. */
static void lay_out(const item *it, void *values, size_t size) {
    for (int64_t done = it->channels; done < it->length; done *= 2)
        memcpy((char *)values + (size_t)done * size, values,
               (size_t)weft_least(done, it->length - done) * size);
}

static inline double inverse_deviation(const weft_executor *executor, double variance) {
    return 1 / sqrt(variance + ((const weft_norm_attributes *)executor->attributes)->epsilon);
}

#define LOOPS "devices/cpu/reductions/batch_norm_loops.h"
#include "devices/cpu/support/for_floats.h"

/* Makes the state, and gives x and the result `layout` if the strips can follow it. */
static weft_status stripe(weft_executor *executor, weft_arena *arena, weft_operand *x,
                          const weft_layout *layout, weft_task *task) {
    weft_shape view = weft_cpu_channel_view(x, layout);
    striping *s;
    WEFT_TRY_NEW(arena, s, 1);
    *s = (striping){view.dims[0], view.dims[1], view.dims[2], view.dims[3], .task = task};
    if (s->groups == 1 || s->positions == 1)
        *s = (striping){1, 1, s->samples * s->positions, s->groups * s->block, .task = task};
    s->tiles = weft_divide_up(s->block, STRIP);
    s->together = weft_greatest(1, weft_least(STRIP / weft_greatest(1, s->block), s->positions));
    s->lines = weft_divide_up(s->positions, s->together);
    s->pieces = s->samples * s->positions * weft_least(s->block, STRIP) / SHORTEST_PIECE;
    s->pieces = weft_greatest(1, weft_least(s->pieces, MOST_PIECES));
    executor->state = s;
    executor->outputs[0].layout = x->layout;
    return NULL;
}

static weft_status run_strips(weft_executor *executor) {
    const striping *s = executor->state;
    weft_cpu_parallel(executor, s->task, executor, s->pieces * s->groups * s->tiles,
                      s->samples * s->positions * weft_least(s->block, STRIP) / s->pieces);
    return NULL;
}

static bool is_backward(const weft_executor *executor) {
    return executor->output_count == 3;
}

/* Bit i is set if input i has the shape of x. The other inputs have a number for each channel. */
static uint32_t inputs_like_x(const weft_executor *executor) {
    uint32_t inputs = is_backward(executor) ? 1 << 0 | 1 << 1 : 1 << 0;
    const weft_joined_norm_attributes *joined = executor->attributes;
    if (executor->input_count > JOINED && !joined->recomputes)
        inputs |= 1 << JOINED;
    return inputs;
}

static bool supports_norm(const weft_executor *executor) {
    return weft_cpu_bf16_only_in(executor, inputs_like_x(executor), 1 << 0);
}

static weft_status prepare_norm(weft_executor *executor, weft_arena *arena) {
    bool backward = is_backward(executor);
    weft_operand *x = &executor->inputs[backward];
    weft_dtype dtype = x->tensor.dtype;
    WEFT_TRY(stripe(executor, arena, x, x->layout,
                    backward ? BY_FLOAT(dtype, batch_norm_grad) : BY_FLOAT(dtype, batch_norm)));
    striping *s = executor->state;
    if (executor->op == &weft_op_joined_norm || executor->op == &weft_op_joined_norm_grad) {
        const weft_joined_norm_attributes *joined = executor->attributes;
        const weft_unary_attributes *a = &joined->activation;
        s->is_activated = joined->is_activated;
        s->recomputes = joined->recomputes;
        s->activation = (weft_link){
            backward ? WEFT_LINK_UNARY_GRAD : WEFT_LINK_UNARY, a->function, a->alpha, a->beta, {0}};
    }
    uint32_t like_x = inputs_like_x(executor);
    for (int i = 0; i < executor->input_count; i++)
        executor->inputs[i].layout = like_x >> i & 1 ? x->layout : NULL;
    executor->outputs[0].overwrites = like_x;
    if (backward)
        executor->scratch_bytes = (size_t)(2 * s->pieces * s->groups * s->block) * sizeof(double);
    return NULL;
}

static weft_status run_norm_grad(weft_executor *executor) {
    WEFT_TRY(run_strips(executor));
    BY_FLOAT(weft_in_dtype(executor, 0), add_up_pieces)(executor);
    return NULL;
}

/* Declines two cases in which oneDNN's separate kernels are faster: an activation that has no
 * vector loop here, and channels that oneDNN may pad, which this kernel would have to copy. */
static bool supports_joined(const weft_executor *executor) {
    const weft_joined_norm_attributes *joined = executor->attributes;
    const weft_shape *x = weft_in_shape(executor, 0);
    weft_link link = {WEFT_LINK_UNARY, .function = joined->activation.function};
    return supports_norm(executor) && (x->rank == 2 || x->dims[1] % 16 == 0) &&
           (!joined->is_activated || weft_map_is_vectorized(&link));
}

#define NORM(name, its_supports, its_run)                                                          \
    {                                                                                              \
        .op = &weft_op_##name, .takes_layouts = true, .takes_bf16 = true,                          \
        .supports = (its_supports), .prepare = prepare_norm, .run = (its_run)                      \
    }

const weft_kernel_def weft_cpu_batch_norm = NORM(batch_norm, supports_norm, run_strips);
const weft_kernel_def weft_cpu_batch_norm_grad =
    NORM(batch_norm_grad, supports_norm, run_norm_grad);
const weft_kernel_def weft_cpu_joined_norm = NORM(joined_norm, supports_joined, run_strips);
const weft_kernel_def weft_cpu_joined_norm_grad =
    NORM(joined_norm_grad, supports_joined, run_norm_grad);

static weft_status prepare_moments_grad(weft_executor *executor, weft_arena *arena) {
    weft_operand *x = &executor->inputs[1], *dx = &executor->outputs[0];
    if (dx->request == WEFT_ADD_TO && dx->layout && !dx->layout->channel_block)
        dx->request = WEFT_WRITE;
    executor->inputs[0].layout = NULL;
    dx->overwrites = 1 << 1;
    return stripe(executor, arena, x, dx->request == WEFT_ADD_TO ? dx->layout : x->layout,
                  BY_FLOAT(x->tensor.dtype, moments_grad));
}

const weft_kernel_def weft_cpu_moments_grad = {
    .op = &weft_op_moments_grad,
    .takes_layouts = true,
    .takes_bf16 = true,
    .adds = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_moments_grad,
    .run = run_strips,
};
