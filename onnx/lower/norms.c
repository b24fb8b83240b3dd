/* Normalization. */
#include <inttypes.h>

#include "onnx/import/record.h"
#include "onnx/lower/formulas.h"

static double epsilon_of(weft_builder *b, weft_onnx_call *node) {
    return weft_onnx_float(b, node, "epsilon", 1e-5F);
}

/* Statistics are kept in the tensor's own type, which must be as wide as the node asks. */
static void check_stash_type(weft_builder *b, weft_onnx_call *node) {
    int64_t number = weft_onnx_int(b, node, "stash_type", 1);
    weft_dtype dtype;
    if (weft_onnx_dtype(number, &dtype) || !weft_dtype_is_float(dtype) ||
        weft_dtype_size(dtype) > weft_dtype_size(node->inputs[0]->dtype))
        weft_reject(b, "attribute \"stash_type\" is %" PRId64 ", but weft implements only 1",
                    number);
}

enum {
    RUNNING_MEAN = 3,
    RUNNING_VARIANCE
};

/* Exporters merge initializers that are equal, as those of a fresh model are. */
static void check_statistic(weft_builder *b, const weft_onnx_call *node, int input, bool updated) {
    const weft_onnx_initializer *statistic = node->initializers[input];
    if (!statistic && updated)
        weft_reject(b,
                    "\"%s\" is not an initializer, so there are no running statistics to keep; "
                    "export with track_running_stats=True",
                    node->source->inputs[input]);
    else if (updated && statistic->dtype != node->inputs[input]->dtype)
        weft_reject(b,
                    "the running statistic \"%s\" is %s; export the model in float32, or use "
                    "--batch-norm frozen",
                    statistic->name, weft_dtype_name(statistic->dtype));
    else if (statistic && node->import->training && !node->import->model->record &&
             (statistic->other_reads || (updated && statistic->statistic_reads > 1)))
        weft_reject(b,
                    "the running statistic \"%s\" is also used elsewhere, perhaps because the "
                    "exporter merged equal initializers; use weft.export, or export with "
                    "optimize=False, or with dynamo=False and training=TrainingMode.TRAINING",
                    statistic->name);
}

static weft_statistics measure_batch(weft_builder *b, weft_value *x) {
    weft_statistics batch = weft_batch_statistics(b, x);
    if (batch.count < 2)
        weft_reject(b,
                    "needs more than one value per channel to train, but its input is %s; choose "
                    "a --batch that leaves no batch of one sample, or use --batch-norm frozen",
                    WEFT_SHAPE_TEXT(&x->shape));
    return batch;
}

/* Adds this call to the node's count of batches, and returns that. NULL if it keeps none. */
static weft_value *count_call(weft_builder *b, const weft_onnx_call *node) {
    const char *name = node->source->traced.batch_count;
    weft_value **count = name ? weft_onnx_next_value(b, node->scope, name) : NULL;
    return count ? *count = weft_onnx_plus(b, *count, 1) : NULL;
}

/* mean += (x - mean) / count, as PyTorch's momentum=None */
static void accumulate(weft_builder *b, const weft_onnx_call *node, int input, weft_value *x,
                       weft_value *count) {
    weft_value **mean = weft_onnx_next_value(b, node->scope, node->initializers[input]->name);
    if (mean)
        *mean =
            weft_add(b, *mean, weft_div(b, weft_sub(b, x, *mean), weft_cast(b, count, x->dtype)));
}

static weft_statistics track_statistics(weft_builder *b, weft_onnx_call *node, double momentum) {
    weft_statistics batch = measure_batch(b, node->inputs[0]);
    weft_value *count = count_call(b, node);
    if (weft_failed(b))
        return batch;
    if (node->source->traced.cumulative) {
        accumulate(b, node, RUNNING_MEAN, batch.mean, count);
        accumulate(b, node, RUNNING_VARIANCE, batch.unbiased_variance, count);
    } else {
        weft_running_average(b, node->inputs[RUNNING_MEAN], batch.mean, momentum);
        weft_running_average(b, node->inputs[RUNNING_VARIANCE], batch.unbiased_variance, momentum);
    }
    return batch;
}

/* Whether the node has weft's record, and by that no running statistics that it may change. */
static bool is_untracked(const weft_onnx_call *node) {
    if (node->source->graph != WEFT_ONNX_TRAINING_GRAPH)
        return node->source->graph == WEFT_ONNX_EVALUATION_GRAPH;
    for (int i = RUNNING_MEAN; i <= RUNNING_VARIANCE; i++)
        if (!node->initializers[i] || node->initializers[i]->use != WEFT_ONNX_STATISTIC ||
            node->initializers[i]->is_updated)
            return true;
    return false;
}

static weft_value *lower_batch_norm(weft_builder *b, weft_onnx_call *node) {
    weft_value *const *in = node->inputs;
    double momentum = weft_onnx_float(b, node, "momentum", 0.9F);
    bool exported_training =
        node->opset < 14 ? node->output_count > 1 : weft_onnx_flag(b, node, "training_mode", false);
    if (!weft_onnx_flag(b, node, "spatial", true))
        return weft_reject(b, "attribute \"spatial\" is 0, but weft implements only 1");
    weft_statistics used = {.mean = in[RUNNING_MEAN], .variance = in[RUNNING_VARIANCE]};
    if (is_untracked(node)) { /* it is as written, whatever --batch-norm says */
        if (exported_training &&
            (node->import->training || node->source->graph == WEFT_ONNX_EVALUATION_GRAPH))
            used = measure_batch(b, in[0]);
        return weft_batch_norm(b, in[0], in[1], in[2], used.mean, used.variance,
                               epsilon_of(b, node));
    }
    weft_batch_norm_mode mode = node->import->batch_norm;
    bool trains =
        node->import->training && mode != WEFT_BATCH_NORM_FROZEN &&
        (exported_training || node->source->traced.training_mode || mode == WEFT_BATCH_NORM_TRAIN);
    check_statistic(b, node, RUNNING_MEAN, trains);
    check_statistic(b, node, RUNNING_VARIANCE, trains);
    if (exported_training && used.mean->role == WEFT_CONSTANT) /* a stand-in for the batch's */
        check_statistic(b, node, RUNNING_MEAN, true);
    if (trains)
        used = track_statistics(b, node, momentum);
    return weft_batch_norm(b, in[0], in[1], in[2], used.mean, used.variance, epsilon_of(b, node));
}

static int64_t axes_from(const weft_value *x, int axis) {
    return (INT64_C(1) << x->shape.rank) - (INT64_C(1) << axis);
}

/* 1 / sqrt(mean(x^2) + epsilon) */
static weft_value *inverse_root_mean_square(weft_builder *b, weft_value *x, int64_t axes,
                                            double epsilon) {
    weft_value *square = weft_mean(b, weft_mul(b, x, x), axes);
    weft_value *root =
        weft_unary(b, WEFT_SQRT, weft_add(b, square, weft_scalar_like(b, x, epsilon)));
    return weft_unary(b, WEFT_RECIPROCAL, root);
}

static weft_value *lower_layer_norm(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", -1));
    double epsilon = epsilon_of(b, node);
    check_stash_type(b, node);
    if (node->output_count > 1 && x->dtype == WEFT_F32) {
        weft_value *mean = node->outputs[1] = weft_mean(b, x, axes_from(x, axis));
        if (node->output_count > 2)
            node->outputs[2] =
                inverse_root_mean_square(b, weft_sub(b, x, mean), axes_from(x, axis), epsilon);
    }
    return weft_layer_norm(b, x, node->inputs[1], node->inputs[2], axis, epsilon);
}

/* RMSNormalization(x, scale) = scale x / sqrt(mean(x^2) + epsilon) */
static weft_value *lower_rms_norm(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", -1));
    check_stash_type(b, node);
    return weft_rms_norm(b, x, node->inputs[1], axis, epsilon_of(b, node));
}

/* Normalizes each group of each sample's channels, then scales and shifts each channel, or each
 * group. */
static weft_value *normalize_groups(weft_builder *b, weft_onnx_call *node, int64_t groups,
                                    bool by_group) {
    weft_value *x = node->inputs[0];
    if (x->shape.rank < 2 || groups < 1 || x->shape.dims[1] % groups)
        return weft_reject(b, "cannot divide axis 1 of %s into %" PRId64 " groups",
                           WEFT_SHAPE_TEXT(&x->shape), groups);
    int64_t length = weft_shape_span(&x->shape, 1, x->shape.rank) / groups;
    weft_value *rows = weft_reshape(b, x, WEFT_SHAPE(x->shape.dims[0], groups, length));
    weft_value *y = weft_layer_norm(b, rows, NULL, NULL, 2, epsilon_of(b, node));
    y = by_group ? y : weft_reshape(b, y, x->shape);
    y = weft_mul(b, y, weft_onnx_per_channel(b, node->inputs[1], y));
    return weft_reshape(b, weft_add(b, y, weft_onnx_per_channel(b, node->inputs[2], y)), x->shape);
}

static weft_value *lower_instance_norm(weft_builder *b, weft_onnx_call *node) {
    return normalize_groups(b, node, node->inputs[0]->shape.dims[1], false);
}

static weft_value *lower_group_norm(weft_builder *b, weft_onnx_call *node) {
    check_stash_type(b, node);
    return normalize_groups(b, node, weft_onnx_required_int(b, node, "num_groups"),
                            node->opset < 21);
}

/* LpNormalization(x) = x / norm(x), and 0 where that is 0 */
static weft_value *lower_lp_norm(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", -1));
    int64_t p = weft_onnx_int(b, node, "p", 2);
    weft_value *sum =
        weft_reduce(b, WEFT_REDUCE_SUM, weft_onnx_magnitude_power(b, x, p), INT64_C(1) << axis);
    return weft_div(b, x, weft_onnx_nonzero(b, weft_onnx_root(b, sum, p)));
}

/* MeanVarianceNormalization(x) = (x - mean) / (deviation + epsilon). An empty list names all axes.
 */
static weft_value *lower_mean_variance_norm(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    weft_onnx_list list = weft_onnx_ints(b, node, "axes"), usual = {(const int64_t[]){0, 2, 3}, 3};
    int64_t axes = weft_onnx_axes(b, list.items ? list : usual, x->shape.rank);
    axes = axes ? axes : axes_from(x, 0);
    double epsilon = node->opset >= 29 ? weft_onnx_float(b, node, "epsilon", 1e-9) : 1e-9;
    x = weft_sub(b, x, weft_mean(b, x, axes));
    weft_value *deviation = weft_onnx_root(b, weft_mean(b, weft_mul(b, x, x), axes), 2);
    return weft_div(b, x, weft_onnx_plus(b, deviation, epsilon));
}

/* LRN(x) = x / (bias + alpha mean(x^2))^beta, with the mean over neighbouring channels */
static weft_value *lower_local_response_norm(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int64_t size = weft_onnx_required_int(b, node, "size");
    if (!weft_onnx_expect_rank(b, x, 2, WEFT_MAX_RANK, "[N, C, ...]") || size < 1)
        return weft_reject(b, "attribute \"size\" is %" PRId64 ", but must be positive", size);
    int64_t channels = x->shape.dims[1]; /* further out there is only padding */
    int64_t before = (size - 1) / 2 < channels ? (size - 1) / 2 : channels;
    int64_t after = size / 2 < channels ? size / 2 : channels, width = before + 1 + after;
    weft_pool_attributes pool = {{{width, 1}, {1, 1}, {1, 1}, {before}, {after}},
                                 .count_padding = true};
    double alpha = weft_onnx_float(b, node, "alpha", 1e-4F) * (double)width / (double)size;
    weft_value *squares = weft_reshape(b, weft_mul(b, x, x), weft_shape_flat_3d(&x->shape, 1, 2));
    weft_value *base = weft_average_pool(b, weft_onnx_add_axis(b, squares, 1), &pool);
    base = weft_scale(b, weft_reshape(b, base, x->shape), alpha);
    base = weft_onnx_plus(b, base, weft_onnx_float(b, node, "bias", 1));
    weft_value *exponent = weft_scalar_like(b, x, -weft_onnx_float(b, node, "beta", 0.75));
    return weft_mul(b, x, weft_binary(b, WEFT_POW, base, exponent));
}

const weft_onnx_rule weft_onnx_norm_rules[] = {
    {"BatchNormalization", 7, 5, 5, lower_batch_norm, 0},
    {"GroupNormalization", 18, 3, 3, lower_group_norm, 0},
    {"InstanceNormalization", 6, 3, 3, lower_instance_norm, 0},
    {"LayerNormalization", 17, 2, 3, lower_layer_norm, 0},
    {"LpNormalization", 1, 1, 1, lower_lp_norm, 0},
    {"LRN", 1, 1, 1, lower_local_response_norm, 0},
    {"MeanVarianceNormalization", 9, 1, 1, lower_mean_variance_norm, 0},
    {"RMSNormalization", 23, 2, 2, lower_rms_norm, 0},
    {0},
};
