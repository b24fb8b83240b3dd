/* Matrix products, softmax, normalization and dropout. */
#include <inttypes.h>

#include "ops/onnx/rule.h"

static weft_value *lower_matmul(weft_builder *b, weft_onnx_call *node) {
    return weft_matmul(b, node->inputs[0], node->inputs[1], NULL);
}

static weft_value *matrix(weft_builder *b, weft_onnx_call *node, int input, const char *transpose) {
    weft_value *x = node->inputs[input];
    if (x->shape.rank != 2)
        return weft_reject(b, "\"%s\" has shape %s, but must be a matrix",
                           node->source->inputs[input], WEFT_SHAPE_TEXT(&x->shape));
    return weft_onnx_flag(b, node, transpose, false) ? weft_move_axis(b, x, 0, 1) : x;
}

static weft_value *times(weft_builder *b, weft_value *x, double factor) {
    return factor == 1 ? x : weft_scale(b, x, factor);
}

/* Gemm(x, w, c) = alpha x w + beta c */
static weft_value *lower_gemm(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = matrix(b, node, 0, "transA"), *w = matrix(b, node, 1, "transB");
    double alpha = weft_onnx_float(b, node, "alpha", 1), beta = weft_onnx_float(b, node, "beta", 1);
    weft_value *c = node->inputs[2] && beta != 0 ? times(b, node->inputs[2], beta) : NULL;
    if (c && alpha == 1 && weft_shape_equal(&c->shape, &WEFT_SHAPE(w->shape.dims[1])))
        return weft_matmul(b, x, w, c);
    weft_value *y = times(b, weft_matmul(b, x, w, NULL), alpha);
    return c ? weft_add(b, y, c) : y;
}

static weft_value *lower_softmax(weft_builder *b, weft_onnx_call *node) {
    return weft_softmax(b, node->inputs[0], weft_onnx_int(b, node, "axis", -1), node->variant);
}

/* Before opset 13 a softmax spans all axes from `axis` on. */
static weft_value *lower_flat_softmax(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", 1));
    if (axis == x->shape.rank - 1) /* which attention is recognised by */
        return weft_softmax(b, x, axis, node->variant);
    weft_value *rows = weft_reshape(b, x, weft_shape_flat_2d(&x->shape, axis));
    return weft_reshape(b, weft_softmax(b, rows, 1, node->variant), x->shape);
}

static double epsilon_of(weft_builder *b, weft_onnx_call *node) {
    return weft_onnx_float(b, node, "epsilon", 1e-5F);
}

/* Statistics are kept in the tensor's own type, which is at least the float32 that 1 asks for. */
static void check_stash_type(weft_builder *b, weft_onnx_call *node) {
    int64_t number = weft_onnx_int(b, node, "stash_type", 1);
    weft_dtype dtype;
    if (number != 1 && (weft_onnx_dtype(number, &dtype) || dtype != node->inputs[0]->dtype))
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
    else if (statistic && node->import->training &&
             (statistic->other_reads || (updated && statistic->statistic_reads > 1)))
        weft_reject(b,
                    "the running statistic \"%s\" is also used elsewhere, perhaps because the "
                    "exporter merged equal initializers; export with optimize=False, or with "
                    "dynamo=False and training=TrainingMode.TRAINING",
                    statistic->name);
}

static weft_statistics track_statistics(weft_builder *b, weft_onnx_call *node, double momentum) {
    weft_value *x = node->inputs[0];
    weft_statistics batch = weft_batch_statistics(b, x);
    if (batch.count < 2) {
        weft_reject(b,
                    "needs more than one value per channel to train, but its input is %s; choose "
                    "a --batch that leaves no batch of one sample, or use --batch-norm frozen",
                    WEFT_SHAPE_TEXT(&x->shape));
        return batch;
    }
    weft_value *unbias = weft_sub(b, batch.counted, weft_scalar_like(b, batch.counted, 1));
    unbias = weft_cast(b, weft_div(b, batch.counted, unbias), x->dtype);
    weft_running_average(b, node->inputs[RUNNING_MEAN], batch.mean, momentum);
    weft_running_average(b, node->inputs[RUNNING_VARIANCE], weft_mul(b, batch.variance, unbias),
                         momentum);
    return batch;
}

static weft_value *lower_batch_norm(weft_builder *b, weft_onnx_call *node) {
    weft_value *const *in = node->inputs;
    double momentum = weft_onnx_float(b, node, "momentum", 0.9F);
    bool exported_training =
        node->opset < 14 ? node->output_count > 1 : weft_onnx_flag(b, node, "training_mode", false);
    if (!weft_onnx_flag(b, node, "spatial", true))
        return weft_reject(b, "attribute \"spatial\" is 0, but weft implements only 1");
    weft_batch_norm_mode mode = node->import->batch_norm;
    bool trains = node->import->training && mode != WEFT_BATCH_NORM_FROZEN &&
                  (exported_training || mode == WEFT_BATCH_NORM_TRAIN);
    check_statistic(b, node, RUNNING_MEAN, trains);
    check_statistic(b, node, RUNNING_VARIANCE, trains);
    weft_statistics used = {.mean = in[RUNNING_MEAN], .variance = in[RUNNING_VARIANCE]};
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

weft_value *weft_onnx_per_channel(weft_builder *b, weft_value *v, const weft_value *x) {
    weft_shape shape = {.rank = x->shape.rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == 1 ? x->shape.dims[1] : 1;
    return weft_reshape(b, v, shape);
}

/* Normalizes each group of each sample's channels, then scales and shifts each channel. */
static weft_value *normalize_groups(weft_builder *b, weft_onnx_call *node, int64_t groups) {
    weft_value *x = node->inputs[0];
    if (x->shape.rank < 2 || groups < 1 || x->shape.dims[1] % groups)
        return weft_reject(b, "cannot divide axis 1 of %s into %" PRId64 " groups",
                           WEFT_SHAPE_TEXT(&x->shape), groups);
    int64_t length = weft_shape_span(&x->shape, 1, x->shape.rank) / groups;
    weft_value *rows = weft_reshape(b, x, WEFT_SHAPE(x->shape.dims[0], groups, length));
    weft_value *y =
        weft_reshape(b, weft_layer_norm(b, rows, NULL, NULL, 2, epsilon_of(b, node)), x->shape);
    y = weft_mul(b, y, weft_onnx_per_channel(b, node->inputs[1], x));
    return weft_add(b, y, weft_onnx_per_channel(b, node->inputs[2], x));
}

static weft_value *lower_instance_norm(weft_builder *b, weft_onnx_call *node) {
    return normalize_groups(b, node, node->inputs[0]->shape.dims[1]);
}

static weft_value *lower_group_norm(weft_builder *b, weft_onnx_call *node) {
    check_stash_type(b, node);
    return normalize_groups(b, node, weft_onnx_required_int(b, node, "num_groups"));
}

/* Dropout(x) = kept ? x / (1 - ratio) : 0. Before opset 12 a node does not say whether it is on. */
static weft_value *lower_dropout(weft_builder *b, weft_onnx_call *node) {
    const weft_onnx_import *import = node->import;
    weft_value *x = node->inputs[0], *kept = weft_scalar(b, WEFT_BOOL, 1);
    weft_onnx_int(b, node, "seed", 0); /* the run's own seed decides */
    bool on = import->training && (node->opset < 12 || weft_onnx_known_number(b, node, 2, 0) != 0);
    double ratio =
        on || node->opset < 12 ? weft_onnx_moved_number(b, node, "ratio", 1, 12, 0.5) : 0;
    if (!(ratio >= 0 && ratio < 1))
        return weft_reject(b, "the ratio is %g, but must be at least 0 and less than 1", ratio);
    if (on && ratio > 0) {
        weft_value *draws = weft_random(b, import->random_key, node->stream, x->shape);
        kept = weft_binary(b, WEFT_LESS_EQUAL, weft_scalar_like(b, draws, ratio), draws);
        x = weft_select(b, kept, weft_scale(b, x, 1 / (1 - ratio)), weft_scalar_like(b, x, 0));
    }
    if (node->output_count > 1)
        node->outputs[1] =
            weft_broadcast(b, node->opset < 10 ? weft_cast(b, kept, x->dtype) : kept, x->shape);
    return x;
}

const weft_onnx_rule weft_onnx_layer_rules[] = {
    {"BatchNormalization", 7, 5, 5, lower_batch_norm, 0},
    {"Dropout", 7, 1, 3, lower_dropout, 0},
    {"Gemm", 7, 2, 3, lower_gemm, 0},
    {"GroupNormalization", 21, 3, 3, lower_group_norm, 0},
    {"InstanceNormalization", 6, 3, 3, lower_instance_norm, 0},
    {"LayerNormalization", 17, 2, 3, lower_layer_norm, 0},
    {"LogSoftmax", 1, 1, 1, lower_flat_softmax, true},
    {"LogSoftmax", 13, 1, 1, lower_softmax, true},
    {"MatMul", 1, 2, 2, lower_matmul, 0},
    {"RMSNormalization", 23, 2, 2, lower_rms_norm, 0},
    {"Softmax", 1, 1, 1, lower_flat_softmax, false},
    {"Softmax", 13, 1, 1, lower_softmax, false},
    {0},
};
