/* Batch, layer and RMS normalization, in floating point.
 *
 * Batch statistics are a node of their own, whose result is a plain sum over samples. Splitting the
 * batch makes it a partial sum, so synchronised BatchNorm needs no code beyond placement rules. */
#ifndef WEFT_OPS_NORM_H
#define WEFT_OPS_NORM_H

#include "graph/builder.h"

/* (x [N, C, ...]) -> float64 [2, C]: each channel's sum of x, and of x^2. The variance is a small
 * difference of these, so they must be far more exact than float32. */
extern const weft_op_def weft_op_moments;
/* (d float64 [2, C], x) -> dx = d[0][c] + 2 d[1][c] x */
extern const weft_op_def weft_op_moments_grad;

/* (moments, count: a float64 scalar) -> mean, biased variance, unbiased variance: each [C], of the
 * dtype in its weft_cast_attributes */
extern const weft_op_def weft_op_statistics;
/* (dmean, dvariance, moments, count) -> dmoments */
extern const weft_op_def weft_op_statistics_grad;

typedef struct weft_norm_attributes {
    double epsilon;
} weft_norm_attributes;

/* (x [N, C, ...], scale, bias, mean, variance: each [C]) -> y */
extern const weft_op_def weft_op_batch_norm;
/* (dy, x, scale, mean, variance) -> dx, dscale, dbias, with mean and variance held fixed */
extern const weft_op_def weft_op_batch_norm_grad;
/* (dscale, dbias, scale, variance) -> dmean, dvariance */
extern const weft_op_def weft_op_batch_norm_grad_statistics;

/* (x [R, C], scale [C], bias [C]) -> y, and saved: mean [R], biased variance [R] */
extern const weft_op_def weft_op_layer_norm;
/* (dy, x, scale, mean, variance) -> dx, dscale, dbias */
extern const weft_op_def weft_op_layer_norm_grad;
/* The same two, with the mean taken to be zero. */
extern const weft_op_def weft_op_rms_norm, weft_op_rms_norm_grad;

typedef struct weft_statistics {
    weft_value *mean, *variance, *unbiased_variance; /* [C], in x's dtype */
    int64_t count;                                   /* of the elements in a channel */
} weft_statistics;

weft_statistics weft_batch_statistics(weft_builder *b, weft_value *x);

weft_value *weft_batch_norm(weft_builder *b, weft_value *x, weft_value *scale, weft_value *bias,
                            weft_value *mean, weft_value *variance, double epsilon);

/* Normalizes over the axes from `axis` on, to which scale and bias broadcast. Either may be NULL.
 */
weft_value *weft_layer_norm(weft_builder *b, weft_value *x, weft_value *scale, weft_value *bias,
                            int64_t axis, double epsilon);
weft_value *weft_rms_norm(weft_builder *b, weft_value *x, weft_value *scale, int64_t axis,
                          double epsilon);

#endif
