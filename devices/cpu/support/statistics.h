/* A batch norm's arithmetic for each channel, in float64, for the CPU and the GPU alike. */
#ifndef WEFT_DEVICES_CPU_SUPPORT_STATISTICS_H
#define WEFT_DEVICES_CPU_SUPPORT_STATISTICS_H

#include <math.h>
#include <string.h>

#include "core/inline.h"
#include "devices/kernel.h"

/* The operands of a node of one of the three ops below. Each is float32 or float64. */
typedef struct weft_channel_vectors {
    weft_tensor inputs[4], outputs[3]; /* an output without data is skipped */
    int64_t channels;
    double epsilon;
} weft_channel_vectors;

static inline weft_channel_vectors weft_channel_vectors_of(const weft_executor *executor,
                                                           double epsilon) {
    const weft_shape *shape = &executor->outputs[0].tensor.shape;
    weft_channel_vectors vectors;
    memset(&vectors, 0, sizeof vectors);
    for (int i = 0; i < executor->input_count; i++)
        vectors.inputs[i] = executor->inputs[i].tensor;
    for (int i = 0; i < executor->output_count; i++)
        vectors.outputs[i] = executor->outputs[i].tensor;
    vectors.channels = shape->dims[shape->rank - 1];
    vectors.epsilon = epsilon;
    return vectors;
}

WEFT_INLINE double weft_statistic(const weft_tensor *x, int64_t at) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): each op reads only its own inputs
    return x->dtype == WEFT_F64 ? ((const double *)x->data)[at] : ((const float *)x->data)[at];
}

WEFT_INLINE void weft_put_statistic(const weft_tensor *y, int64_t at, double number) {
    if (y->data && y->dtype == WEFT_F64)
        ((double *)y->data)[at] = number;
    else if (y->data)
        ((float *)y->data)[at] = (float)number;
}

/* A constant channel's variance may round below zero. */
WEFT_INLINE double weft_variance_of(double sum, double squares, double count) {
    double mean = sum / count, variance = squares / count - mean * mean;
    return variance < 0 ? 0 : variance;
}

/* `outputs` are those of weft_op_statistics. */
WEFT_INLINE void weft_set_statistics(const weft_tensor *outputs, int64_t c, double sum,
                                     double squares, double count) {
    double variance = weft_variance_of(sum, squares, count);
    weft_put_statistic(&outputs[0], c, sum / count);
    weft_put_statistic(&outputs[1], c, variance);
    weft_put_statistic(&outputs[2], c, variance * count / (count - 1));
}

WEFT_INLINE void weft_statistics_at(const weft_channel_vectors *a, int64_t c) {
    const weft_tensor *moments = &a->inputs[0];
    weft_set_statistics(a->outputs, c, weft_statistic(moments, c),
                        weft_statistic(moments, a->channels + c), weft_statistic(&a->inputs[1], 0));
}

WEFT_INLINE void weft_statistics_grad_at(const weft_channel_vectors *a, int64_t c) {
    const weft_tensor *moments = &a->inputs[2];
    double sum = weft_statistic(moments, c), count = weft_statistic(&a->inputs[3], 0);
    bool is_constant = weft_variance_of(sum, weft_statistic(moments, a->channels + c), count) == 0;
    double dmean = weft_statistic(&a->inputs[0], c);
    double dvariance = is_constant ? 0 : weft_statistic(&a->inputs[1], c);
    weft_put_statistic(a->outputs, c, (dmean - 2 * dvariance * sum / count) / count);
    weft_put_statistic(a->outputs, a->channels + c, dvariance / count);
}

/* With v = variance + epsilon and y = scale (x - mean) / sqrt(v) + bias, the statistics' gradients
 * follow from sums that the norm's gradient has made anyway:
 *     dmean = -dbias scale / sqrt(v),    dvariance = -dscale scale / (2 v) */
WEFT_INLINE void weft_batch_norm_grad_statistics_at(const weft_channel_vectors *a, int64_t c) {
    double dscale = weft_statistic(&a->inputs[0], c), dbias = weft_statistic(&a->inputs[1], c);
    double scale = weft_statistic(&a->inputs[2], c);
    double v = weft_statistic(&a->inputs[3], c) + a->epsilon;
    weft_put_statistic(&a->outputs[0], c, -dbias * scale / sqrt(v));
    weft_put_statistic(&a->outputs[1], c, -dscale * scale / (2 * v));
}

#endif
