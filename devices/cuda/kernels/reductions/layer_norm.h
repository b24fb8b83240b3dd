/* Layer and RMS normalization in plain loops, for the rows that residual_norm.h cannot hold. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_LAYER_NORM_H
#define WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_LAYER_NORM_H

#include "devices/cuda/kernels/thread.h"

/* An item is a row of `width` elements. */
typedef struct weft_row_norm {
    int64_t width;
    const void *x, *scale, *bias, *dy;
    void *y, *mean, *variance; /* each may be NULL; a gradient reads the last two, and y is dx */
    double epsilon;
    bool centers;
} weft_row_norm;

#endif

#ifdef real

WEFT_BODY void TYPED(weft_normalize_rows)(const weft_row_norm *a, weft_thread t) {
    const real *x = (const real *)a->x + t.item * a->width;
    const real *scale = (const real *)a->scale, *bias = (const real *)a->bias;
    double total = 0, squares = 0;
    WEFT_UNROLL
    for (int64_t i = t.lane; i < a->width; i += t.lanes)
        total += x[i];
    real mean = a->centers ? (real)(weft_team_sum(t, total) / (double)a->width) : 0;
    for (int64_t i = t.lane; i < a->width; i += t.lanes)
        squares += (x[i] - mean) * (x[i] - mean);
    real variance = (real)(weft_team_sum(t, squares) / (double)a->width);
    real inverse = TYPED(weft_inverse_deviation)(variance, a->epsilon);
    for (int64_t i = t.lane; a->y && i < a->width; i += t.lanes)
        ((real *)a->y)[t.item * a->width + i] = (x[i] - mean) * inverse * scale[i] + bias[i];
    if (a->mean && t.lane == 0)
        ((real *)a->mean)[t.item] = mean;
    if (a->variance && t.lane == 0)
        ((real *)a->variance)[t.item] = variance;
}

/* With g = dy scale, and h the normalized x: dx = (g - mean(g) - h mean(g h)) / deviation. */
WEFT_BODY void TYPED(weft_normalize_rows_grad)(const weft_row_norm *a, weft_thread t) {
    int64_t start = t.item * a->width;
    const real *x = (const real *)a->x + start, *dy = (const real *)a->dy + start;
    const real *scale = (const real *)a->scale;
    real mean = ((const real *)a->mean)[t.item], *dx = (real *)a->y + start;
    real inverse = TYPED(weft_inverse_deviation)(((const real *)a->variance)[t.item], a->epsilon);
    double total = 0, weighted = 0;
    WEFT_UNROLL
    for (int64_t i = t.lane; i < a->width; i += t.lanes) {
        total += dy[i] * scale[i];
        weighted += dy[i] * scale[i] * (x[i] - mean);
    }
    real shift = a->centers ? (real)(weft_team_sum(t, total) / (double)a->width) : 0;
    real tilt = (real)(weft_team_sum(t, weighted) / (double)a->width * inverse * inverse);
    for (int64_t i = t.lane; i < a->width; i += t.lanes)
        dx[i] = (dy[i] * scale[i] - shift - (x[i] - mean) * tilt) * inverse;
}

#endif
