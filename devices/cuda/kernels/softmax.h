/* Softmax and cross-entropy. An item is a line. A lane
 * writes only elements that no other lane reads, so a result may take an input's memory. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_SOFTMAX_H
#define WEFT_DEVICES_CUDA_KERNELS_SOFTMAX_H

#include "core/random.h"
#include "devices/cuda/kernels/thread.h"

/* Tensors are [outer, length, step]. */
typedef struct weft_softmax_lines {
    int64_t length, step;
    const void *x;  /* for softmax's gradient, its result */
    const void *dy; /* for a gradient */
    void *y;        /* the result, the losses or the gradient */
    bool logarithm;
    const int64_t *labels;
    void *logarithms;
    weft_alarm alarm;
} weft_softmax_lines;

WEFT_BODY bool weft_label_counts(const weft_softmax_lines *a, int64_t label) {
    if (label != WEFT_IGNORED_LABEL && (label < 0 || label >= a->length))
        weft_raise(&a->alarm, WEFT_BAD_LABEL, label, a->length, 0);
    return label >= 0 && label < a->length;
}

#endif

#ifdef real

/* Finds a line's largest element, and returns the sum of exp(x - that). */
WEFT_BODY double TYPED(weft_exponential_sum)(weft_thread t, const real *x, int64_t length,
                                             int64_t step, real *peak) {
    real largest = -INFINITY;
    WEFT_UNROLL
    for (int64_t i = t.lane; i < length; i += t.lanes)
        largest = x[i * step] > largest ? x[i * step] : largest;
    largest = (real)weft_across(t, largest, true);
    double total = 0;
    WEFT_UNROLL
    for (int64_t i = t.lane; i < length; i += t.lanes)
        total += exp(x[i * step] - largest);
    *peak = largest;
    return weft_team_sum(t, total);
}

WEFT_BODY void TYPED(weft_softmax_forward)(const weft_softmax_lines *a, weft_thread t) {
    int64_t step = a->step, start = t.item / step * a->length * step + t.item % step;
    const real *x = (const real *)a->x + start;
    real *y = (real *)a->y + start, peak;
    real total = (real)TYPED(weft_exponential_sum)(t, x, a->length, step, &peak);
    real excess = log(total), inverse = 1 / total;
    for (int64_t i = t.lane; i < a->length; i += t.lanes) {
        real lowered = x[i * step] - peak;
        y[i * step] = a->logarithm ? lowered - excess : exp(lowered) * inverse;
    }
}

WEFT_BODY void TYPED(weft_softmax_backward)(const weft_softmax_lines *a, weft_thread t) {
    int64_t step = a->step, start = t.item / step * a->length * step + t.item % step;
    const real *y = (const real *)a->x + start, *dy = (const real *)a->dy + start;
    real *dx = (real *)a->y + start;
    double total = 0;
    for (int64_t i = t.lane * step; i < a->length * step; i += t.lanes * step)
        total += a->logarithm ? dy[i] : dy[i] * y[i];
    real shared = (real)weft_team_sum(t, total);
    for (int64_t i = t.lane * step; i < a->length * step; i += t.lanes * step)
        dx[i] = a->logarithm ? dy[i] - exp(y[i]) * shared : y[i] * (dy[i] - shared);
}

WEFT_BODY void TYPED(weft_entropy_forward)(const weft_softmax_lines *a, weft_thread t) {
    const real *x = (const real *)a->x + t.item * a->length;
    real peak, total = (real)TYPED(weft_exponential_sum)(t, x, a->length, 1, &peak);
    if (t.lane > 0)
        return;
    int64_t label = a->labels[t.item];
    real excess = log(total), loss = weft_label_counts(a, label) ? peak - x[label] + excess : 0;
    if (a->y)
        ((real *)a->y)[t.item] = loss;
    if (a->logarithms)
        ((real *)a->logarithms)[t.item] = peak + excess;
}

WEFT_BODY void TYPED(weft_entropy_backward)(const weft_softmax_lines *a, weft_thread t) {
    int64_t label = a->labels[t.item], start = t.item * a->length;
    int64_t width = a->length % WEFT_PACK ? 1 : WEFT_PACK;
    bool counts = weft_label_counts(a, label);
    real weight = ((const real *)a->dy)[t.item], logarithm = ((const real *)a->logarithms)[t.item];
    for (int64_t i = t.lane * width; i < a->length; i += t.lanes * width) {
        TYPED(weft_pack) x = TYPED(weft_load)(a->x, false, start + i, counts ? width : 0);
        WEFT_UNROLL
        for (int k = 0; k < WEFT_PACK; k++)
            x.at[k] =
                counts ? weight * exp(x.at[k] - logarithm) - (i + k == label ? weight : 0) : 0;
        TYPED(weft_store)(a->y, false, start + i, width, x);
    }
}

#endif
