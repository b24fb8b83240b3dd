/* Softmax along any axis, and cross-entropy, in any floating type. softmax_rows.h has faster
 * kernels for the usual cases. An item is a line. A lane writes only elements that no other lane
 * reads, so a result may take an input's memory. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_SOFTMAX_H
#define WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_SOFTMAX_H

#include "devices/cuda/kernels/thread.h"

/* Tensors are [outer, length, step]. */
typedef struct weft_softmax_lines {
    int64_t length, step;
    const void *x;                         /* for softmax's gradient, its result */
    const void *dy;                        /* for a gradient */
    void *y;                               /* the result, the losses or the gradient */
    bool x_rounded, dy_rounded, y_rounded; /* softmax's operands may be bfloat16 */
    bool logarithm;
    const int64_t *labels;
    void *logarithms;
    weft_alarm alarm;
} weft_softmax_lines;

WEFT_BODY bool weft_label_counts(const weft_alarm *alarm, int64_t label, int64_t classes) {
    if (label != WEFT_IGNORED_LABEL && (label < 0 || label >= classes))
        weft_raise(alarm, WEFT_BAD_LABEL, label, classes, 0);
    return label >= 0 && label < classes;
}

#endif

#ifdef real

/* Finds the largest element of the line at `start`, and returns the sum of exp(x - that). */
WEFT_BODY real TYPED(weft_exponential_sum)(const weft_softmax_lines *a, weft_thread t,
                                           int64_t start, real *peak) {
    int64_t first = start + t.lane * a->step, end = start + a->length * a->step;
    real largest = -INFINITY;
    WEFT_UNROLL
    for (int64_t i = first; i < end; i += t.lanes * a->step)
        largest = fmax(largest, TYPED(weft_get)(a->x, a->x_rounded, i));
    largest = (real)weft_across(t, largest, true);
    double total = 0;
    WEFT_UNROLL
    for (int64_t i = first; i < end; i += t.lanes * a->step)
        total += exp(TYPED(weft_get)(a->x, a->x_rounded, i) - largest);
    *peak = largest;
    return (real)weft_team_sum(t, total);
}

WEFT_BODY void TYPED(weft_softmax_forward)(const weft_softmax_lines *a, weft_thread t) {
    int64_t step = a->step, start = t.item / step * a->length * step + t.item % step;
    real peak, total = TYPED(weft_exponential_sum)(a, t, start, &peak);
    real excess = log(total), inverse = 1 / total;
    for (int64_t i = start + t.lane * step; i < start + a->length * step; i += t.lanes * step) {
        real lowered = TYPED(weft_get)(a->x, a->x_rounded, i) - peak;
        real y = a->logarithm ? lowered - excess : exp(lowered) * inverse;
        TYPED(weft_put)(a->y, a->y_rounded, i, y);
    }
}

WEFT_BODY void TYPED(weft_softmax_backward)(const weft_softmax_lines *a, weft_thread t) {
    int64_t step = a->step, start = t.item / step * a->length * step + t.item % step;
    int64_t first = start + t.lane * step, end = start + a->length * step;
    double total = 0;
    for (int64_t i = first; i < end; i += t.lanes * step) {
        real dy = TYPED(weft_get)(a->dy, a->dy_rounded, i);
        total += a->logarithm ? dy : dy * TYPED(weft_get)(a->x, a->x_rounded, i);
    }
    real shared = (real)weft_team_sum(t, total);
    for (int64_t i = first; i < end; i += t.lanes * step) {
        real y = TYPED(weft_get)(a->x, a->x_rounded, i);
        real dy = TYPED(weft_get)(a->dy, a->dy_rounded, i);
        real dx = a->logarithm ? dy - exp(y) * shared : y * (dy - shared);
        TYPED(weft_put)(a->y, a->y_rounded, i, dx);
    }
}

WEFT_BODY void TYPED(weft_entropy_forward)(const weft_softmax_lines *a, weft_thread t) {
    const real *x = (const real *)a->x + t.item * a->length;
    real peak, total = TYPED(weft_exponential_sum)(a, t, t.item * a->length, &peak);
    if (t.lane > 0)
        return;
    int64_t label = a->labels[t.item];
    real excess = log(total),
         loss = weft_label_counts(&a->alarm, label, a->length) ? peak - x[label] + excess : 0;
    if (a->y)
        ((real *)a->y)[t.item] = loss;
    if (a->logarithms)
        ((real *)a->logarithms)[t.item] = peak + excess;
}

WEFT_BODY void TYPED(weft_entropy_backward)(const weft_softmax_lines *a, weft_thread t) {
    int64_t label = a->labels[t.item], start = t.item * a->length;
    int64_t width = a->length % WEFT_PACK ? 1 : WEFT_PACK;
    bool counts = weft_label_counts(&a->alarm, label, a->length);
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
