/* Batch normalization, but for its sums over samples, which are folds. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_NORM_H
#define WEFT_DEVICES_CUDA_KERNELS_NORM_H

#include "devices/cuda/kernels/thread.h"

/* Tensors are [outer, channels, inner] in memory. An item is `width` elements, which are of one
 * channel or, if `inner` is 1, of neighbouring ones. */
typedef struct weft_channel_map {
    int64_t channels, inner, width;
    const void *x, *scale, *bias, *mean, *variance; /* without bias and mean, x is only scaled */
    const double *moments; /* if not NULL, y is the gradient of the moments of x */
    double epsilon;
    void *y;
    bool adds;
} weft_channel_map;

#endif

#ifdef real

WEFT_BODY real TYPED(weft_map_channel)(const weft_channel_map *a, int64_t c, real x) {
    if (a->moments) /* in float64, since the two terms nearly cancel where the mean is large */
        return (real)(a->moments[c] + 2 * a->moments[a->channels + c] * x);
    real gain = ((const real *)a->scale)[c] *
                TYPED(weft_inverse_deviation)(((const real *)a->variance)[c], a->epsilon);
    return a->mean ? (x - ((const real *)a->mean)[c]) * gain + ((const real *)a->bias)[c]
                   : x * gain;
}

WEFT_BODY void TYPED(weft_map_channels)(const weft_channel_map *a, weft_thread t) {
    int64_t at = t.item * a->width, c = at / a->inner % a->channels;
    TYPED(weft_pack) x = TYPED(weft_load)(a->x, false, at, a->width);
    WEFT_UNROLL
    for (int k = 0; k < WEFT_PACK; k++)
        if (k < a->width)
            x.at[k] = TYPED(weft_map_channel)(a, a->inner == 1 ? c + k : c, x.at[k]);
    if (a->adds)
        x = TYPED(weft_add_packs)(x, TYPED(weft_load)(a->y, false, at, a->width));
    TYPED(weft_store)(a->y, false, at, a->width, x);
}

#endif
