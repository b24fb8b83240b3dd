/* Pooling. cuDNN takes averages over plain windows. Its maximum is never below -FLT_MAX, and that
 * one's gradient would need the input kept, where weft keeps only the places of the maxima. */
#include "devices/cuda/dnn.h"

typedef struct pool_plan {
    bool largest, backward;
    weft_pooling pooling;
    cudnnPoolingDescriptor_t window; /* NULL if cuDNN does not take it */
    cudnnTensorDescriptor_t x, y;
} pool_plan;

/* Dense, padded alike at both ends and by less than its size, and not hanging over. */
static bool is_plain(const weft_sliding *sliding) {
    bool plain = true;
    for (const weft_sliding_axis *a = sliding->axes; a < sliding->axes + WEFT_MAX_SPATIAL; a++)
        plain = plain && a->dilation == 1 && a->before == a->after && a->before < a->taps &&
                (a->output - 1) * a->stride + a->taps <= a->input + 2 * a->before &&
                a->output * a->stride + a->taps > a->input + 2 * a->before;
    return plain;
}

static void destroy_window(void *descriptor) {
    (void)cudnnDestroyPoolingDescriptor(descriptor);
}

static weft_status describe_window(weft_arena *arena, const weft_pool_attributes *attributes,
                                   int rank, pool_plan *plan) {
    const weft_window *window = &attributes->window;
    weft_dnn_sizes sizes = weft_dnn_window(window->size, rank, 1);
    cudnnPoolingMode_t mode = attributes->count_padding
                                  ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                  : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
    WEFT_TRY(WEFT_CUDNN(cudnnCreatePoolingDescriptor(&plan->window)));
    WEFT_TRY(weft_arena_defer(arena, destroy_window, plan->window));
    weft_dnn_sizes padding = weft_dnn_window(window->pad_before, rank, 0);
    weft_dnn_sizes strides = weft_dnn_window(window->stride, rank, 1);
    return WEFT_CUDNN(cudnnSetPoolingNdDescriptor(plan->window, mode, CUDNN_PROPAGATE_NAN,
                                                  sizes.count, sizes.of, padding.of, strides.of));
}

/* cuDNN does not promise the same bits each time where windows overlap going backward. */
static bool overlaps(const weft_sliding *sliding) {
    bool found = false;
    for (int i = 0; i < WEFT_MAX_SPATIAL; i++)
        found = found || sliding->axes[i].taps > sliding->axes[i].stride;
    return found;
}

static weft_status prepare_pool(weft_executor *executor, weft_arena *arena, bool largest,
                                bool backward) {
    const weft_pool_attributes *attributes = executor->attributes;
    WEFT_TRY(weft_cuda_follow_input(executor, executor->input_count - 1));
    const weft_operand *x = backward ? executor->outputs : executor->inputs;
    const weft_operand *y = backward ? executor->inputs : executor->outputs;
    const weft_shape *shape = &x->tensor.shape;
    weft_form form = {WEFT_F32, weft_is_channels_last(x) || weft_is_channels_last(y)};
    pool_plan *plan;
    WEFT_TRY_NEW(arena, plan, 1);
    executor->state = plan;
    *plan = (pool_plan){.largest = largest, .backward = backward};
    plan->pooling =
        (weft_pooling){.sliding = weft_sliding_of(&attributes->window, shape, &y->tensor.shape),
                       .inner = form.channels_last ? shape->dims[1] : 1,
                       .largest = largest,
                       .count_padding = attributes->count_padding};
    const weft_sliding *sliding = &plan->pooling.sliding;
    if (largest || shape->dims[0] > WEFT_MOST_DNN_SAMPLES || !is_plain(sliding) ||
        (backward && overlaps(sliding)) || !weft_dnn_takes(executor, shape) ||
        !weft_dnn_takes(executor, &y->tensor.shape))
        return NULL;
    WEFT_TRY(weft_dnn_tensor(arena, shape, form, &plan->x));
    WEFT_TRY(weft_dnn_tensor(arena, &y->tensor.shape, form, &plan->y));
    return describe_window(arena, attributes, shape->rank, plan);
}

/* An average's gradient reads neither x nor y, so any memory of their sizes stands for them. */
static cudnnStatus_t call_dnn(const weft_executor *executor, const void *from, void *to) {
    const pool_plan *plan = executor->state;
    cudnnHandle_t handle = weft_cuda_of(executor)->dnn;
    if (!plan->window)
        return CUDNN_STATUS_NOT_SUPPORTED;
    if (!plan->backward)
        return cudnnPoolingForward(handle, plan->window, WEFT_ONE, plan->x, from, WEFT_ZERO,
                                   plan->y, to);
    return cudnnPoolingBackward(handle, plan->window, WEFT_ONE, plan->y, from, plan->y, from,
                                plan->x, to, WEFT_ZERO, plan->x, to);
}

static weft_status run_pool(weft_executor *executor) {
    const pool_plan *plan = executor->state;
    weft_pooling pooling = plan->pooling;
    pooling.from = weft_in(executor, 0);
    pooling.to = weft_out(executor, 0);
    if (plan->largest)
        pooling.places = plan->backward ? weft_in(executor, 1) : weft_out(executor, 1);
    cudnnStatus_t result = call_dnn(executor, pooling.from, pooling.to);
    if (!weft_dnn_declined(result))
        return weft_cudnn_check(result, "cuDNN's pooling");
    return (plan->backward ? weft_launch_unpool
                           : weft_launch_pool)(executor, weft_in_dtype(executor, 0), &pooling,
                                               weft_count_of(executor->outputs), WEFT_ALONE);
}

#define PREPARE(name, largest, backward)                                                           \
    static weft_status prepare_##name(weft_executor *executor, weft_arena *arena) {                \
        return prepare_pool(executor, arena, largest, backward);                                   \
    }
PREPARE(max, true, false)
PREPARE(max_grad, true, true)
PREPARE(average, false, false)
PREPARE(average_grad, false, true)

#define POOL .takes_layouts = true, .supports = weft_cuda_computes, .run = run_pool

const weft_named_kernel weft_cuda_pooling[] = {
    {"max_pool", {POOL, .prepare = prepare_max}},
    {"max_pool_grad", {POOL, .prepare = prepare_max_grad}},
    {"average_pool", {POOL, .prepare = prepare_average}},
    {"average_pool_grad", {POOL, .prepare = prepare_average_grad}},
    {0},
};
