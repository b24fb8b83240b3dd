/* Pooling. It is weft's own: cuDNN's maximum is never below -FLT_MAX, and its gradients would need
 * the input kept, where weft keeps only the places of the maxima. */
#include "devices/cuda/layout.h"

enum {
    /* With fewer results than this, a team shares each average. */
    BUSY_THREADS = 1 << 15,
};

typedef struct pool_kind {
    bool largest, backward;
} pool_kind;

static weft_sliding sliding_of(const weft_executor *executor, bool backward) {
    const weft_shape *from = weft_in_shape(executor, 0), *to = weft_out_shape(executor, 0);
    return weft_sliding_of(&((const weft_pool_attributes *)executor->attributes)->window,
                           backward ? to : from, backward ? from : to);
}

static weft_pooling pooling_of(const weft_executor *executor, pool_kind kind, int64_t inner) {
    weft_sliding sliding = sliding_of(executor, kind.backward);
    bool all_bf16 = weft_is_bf16(executor->inputs) && weft_is_bf16(executor->outputs);
    weft_pooling pooling = {
        .inputs = weft_size_divisor(sliding.inputs),
        .outputs = weft_size_divisor(sliding.outputs),
        .taps = sliding.inputs ? (int)sliding.taps : 0,
        .access = weft_cuda_access(executor->inputs, inner, all_bf16),
        .count_padding = ((const weft_pool_attributes *)executor->attributes)->count_padding};
    pooling.groups = weft_size_divisor(inner / weft_group_width(pooling.access));
    weft_pool_axes_of(&sliding, pooling.axes);
    return pooling;
}

/* The gradient of a global pool has no layout to follow, so it takes that of the pool's input. */
static weft_status choose_layouts(weft_executor *executor, bool backward) {
    bool channels_last = weft_is_channels_last(&executor->inputs[executor->input_count - 1]);
    if (backward && executor->forward)
        channels_last = weft_is_channels_last(executor->forward->inputs);
    for (int i = 0; i < executor->input_count + executor->output_count; i++)
        if (!weft_holds_bytes(weft_executor_operand(executor, i)))
            WEFT_TRY(weft_cuda_ask(executor, weft_executor_operand(executor, i), channels_last));
    return NULL;
}

static weft_status prepare_pool(weft_executor *executor, weft_arena *arena, pool_kind kind) {
    WEFT_TRY(choose_layouts(executor, kind.backward));
    const weft_operand *from = executor->inputs, *to = executor->outputs;
    bool channels_last = weft_is_channels_last(from) || weft_is_channels_last(to);
    weft_pooling pooling = pooling_of(executor, kind, channels_last ? to->tensor.shape.dims[1] : 1);
    if (kind.largest) {
        weft_operand *places = &(kind.backward ? executor->inputs : executor->outputs)[1];
        if (places->only_for_backward && weft_is_channels_last(places) &&
            pooling.access != WEFT_BY_ELEMENT && pooling.taps <= UINT8_MAX)
            WEFT_TRY(weft_cuda_hold_in_bytes(executor, places));
        pooling.byte_places = weft_holds_bytes(places);
    }
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &pooling, 1, sizeof pooling));
    return NULL;
}

/* Returns the launch's items. */
static int64_t start_run(const weft_executor *executor, weft_pooling *pooling) {
    *pooling = *(const weft_pooling *)executor->state;
    pooling->from = weft_array_of(executor->inputs);
    pooling->to = weft_array_of(executor->outputs);
    return weft_count_of(executor->outputs) / weft_group_width(pooling->access);
}

static weft_status run_max(weft_executor *executor) {
    weft_pooling pooling;
    int64_t items = start_run(executor, &pooling);
    pooling.places = weft_out(executor, 1);
    return weft_launch_take_maxima(executor, weft_in_dtype(executor, 0), &pooling, items,
                                   WEFT_ALONE);
}

/* Neighbouring lanes also share the taps of a row-major global pool, which lie side by side. */
static weft_status run_average(weft_executor *executor) {
    weft_pooling pooling;
    int64_t items = start_run(executor, &pooling);
    bool shares = items < BUSY_THREADS ||
                  (pooling.outputs.value == 1 && !weft_is_channels_last(executor->inputs));
    return weft_launch_take_averages(executor, weft_in_dtype(executor, 0), &pooling, items,
                                     shares ? weft_cuda_lanes(pooling.taps) : WEFT_ALONE);
}

static weft_status run_gradient(weft_executor *executor) {
    weft_pooling pooling;
    int64_t items = start_run(executor, &pooling);
    bool largest = executor->input_count > 1;
    pooling.places = largest ? weft_in(executor, 1) : NULL;
    return (largest ? weft_launch_return_maxima : weft_launch_return_averages)(
        executor, weft_in_dtype(executor, 0), &pooling, items, WEFT_ALONE);
}

/* The kernels count the positions of one channel in 32 bits. */
static bool supports_pool(const weft_executor *executor, bool backward) {
    weft_sliding s = sliding_of(executor, backward);
    int64_t together = s.inputs | s.outputs | weft_in_shape(executor, 0)->dims[1];
    for (const weft_sliding_axis *a = s.axes; a < s.axes + WEFT_MAX_SPATIAL; a++)
        together |= (a->before + a->input + a->after) |
                    ((a->output - 1) * a->stride + (a->taps - 1) * a->dilation);
    return weft_in_dtype(executor, 0) != WEFT_F16 && together <= INT32_MAX;
}

#define KIND(name, largest, backward)                                                              \
    static bool supports_##name(const weft_executor *executor) {                                   \
        return supports_pool(executor, backward);                                                  \
    }                                                                                              \
    static weft_status prepare_##name(weft_executor *executor, weft_arena *arena) {                \
        return prepare_pool(executor, arena, (pool_kind){largest, backward});                      \
    }
KIND(max, true, false)
KIND(max_grad, true, true)
KIND(average, false, false)
KIND(average_grad, false, true)

#define POOL(name)                                                                                 \
    .takes_layouts = true, .takes_bf16 = true, .supports = supports_##name,                        \
    .prepare = prepare_##name

const weft_named_kernel weft_cuda_pooling[] = {
    {"max_pool", {POOL(max), .run = run_max}},
    {"max_pool_grad", {POOL(max_grad), .run = run_gradient}},
    {"average_pool", {POOL(average), .run = run_average}},
    {"average_pool_grad", {POOL(average_grad), .run = run_gradient}},
    {0},
};
