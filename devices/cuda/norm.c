/* Batch normalization. cuDNN applies a batch's statistics. It cannot give or take their sums, which
 * ranks must exchange, so the rest is weft's own. */
#include "devices/cuda/dnn.h"
#include "devices/cuda/reduce.h"

enum {
    ALL_BUT_CHANNELS = ~2,
};

typedef struct norm_descriptors {
    cudnnTensorDescriptor_t tensor, vector;
} norm_descriptors;

static double epsilon_of(const weft_executor *executor) {
    return ((const weft_norm_attributes *)executor->attributes)->epsilon;
}

/* Writes output 0. */
static weft_status map_channels(const weft_executor *executor, weft_channel_map map) {
    const weft_operand *y = executor->outputs;
    weft_shape shape = weft_shape_flat_3d(&y->tensor.shape, 1, 2);
    map.channels = shape.dims[1];
    map.inner = weft_is_channels_last(y) ? 1 : shape.dims[2];
    map.width = (map.inner == 1 ? map.channels : map.inner) % WEFT_PACK ? 1 : WEFT_PACK;
    map.y = y->tensor.data;
    map.adds = y->request == WEFT_ADD_TO;
    return weft_launch_map_channels(executor, y->tensor.dtype, &map, weft_count_of(y) / map.width,
                                    WEFT_ALONE);
}

static weft_status prepare_batch_norm(weft_executor *executor, weft_arena *arena) {
    weft_shape shape = weft_shape_flat_3d(weft_in_shape(executor, 0), 1, 2);
    WEFT_TRY(weft_cuda_follow_input(executor, 0));
    if (!weft_dnn_takes(executor, &shape) || shape.dims[0] > WEFT_MOST_DNN_SAMPLES ||
        shape.dims[2] == 1 || !(epsilon_of(executor) >= CUDNN_BN_MIN_EPSILON))
        return NULL;
    norm_descriptors *dnn;
    WEFT_TRY_NEW(arena, dnn, 1);
    executor->state = dnn;
    weft_form form = {WEFT_F32, weft_is_channels_last(executor->inputs)};
    WEFT_TRY(weft_dnn_tensor(arena, &shape, form, &dnn->tensor));
    return weft_dnn_tensor(arena, &WEFT_SHAPE(1, shape.dims[1], 1), (weft_form){WEFT_F32, false},
                           &dnn->vector);
}

static weft_status run_batch_norm(weft_executor *executor) {
    const norm_descriptors *dnn = executor->state;
    weft_channel_map map = {.x = weft_in(executor, 0),
                            .scale = weft_in(executor, 1),
                            .bias = weft_in(executor, 2),
                            .mean = weft_in(executor, 3),
                            .variance = weft_in(executor, 4),
                            .epsilon = epsilon_of(executor)};
    cudnnStatus_t result = CUDNN_STATUS_NOT_SUPPORTED;
    if (dnn)
        result = cudnnBatchNormalizationForwardInference(
            weft_cuda_of(executor)->dnn, CUDNN_BATCHNORM_SPATIAL, WEFT_ONE, WEFT_ZERO, dnn->tensor,
            map.x, dnn->tensor, weft_out(executor, 0), dnn->vector, map.scale, map.bias, map.mean,
            map.variance, map.epsilon);
    return weft_dnn_declined(result)
               ? map_channels(executor, map)
               : weft_cudnn_check(result, "cudnnBatchNormalizationForwardInference");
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

/* Input 1 is x. */
static weft_status prepare_channel_grad(weft_executor *executor, weft_arena *arena) {
    WEFT_TRY(weft_cuda_follow_input(executor, 1));
    return weft_cuda_rehearse(executor, arena);
}

static weft_status run_batch_norm_grad(weft_executor *executor) {
    WEFT_TRY(sum_over_samples(executor, ALL_BUT_CHANNELS, WEFT_FOLD_BY_CHANNEL));
    if (!weft_is_wanted(executor, 0))
        return NULL;
    return map_channels(executor, (weft_channel_map){.x = weft_in(executor, 0),
                                                     .scale = weft_in(executor, 2),
                                                     .variance = weft_in(executor, 4),
                                                     .epsilon = epsilon_of(executor)});
}

static weft_status run_moments_grad(weft_executor *executor) {
    return map_channels(
        executor, (weft_channel_map){.x = weft_in(executor, 1), .moments = weft_in(executor, 0)});
}

#define BY_CHANNEL .takes_layouts = true, .supports = weft_cuda_computes

const weft_named_kernel weft_cuda_norms[] = {
    {"batch_norm", {BY_CHANNEL, .prepare = prepare_batch_norm, .run = run_batch_norm}},
    {"batch_norm_grad", {BY_CHANNEL, .prepare = prepare_channel_grad, .run = run_batch_norm_grad}},
    {"moments_grad",
     {BY_CHANNEL, .adds = true, .prepare = prepare_channel_grad, .run = run_moments_grad}},
    {0},
};
