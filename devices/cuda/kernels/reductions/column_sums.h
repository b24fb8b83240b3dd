/* Sums down the columns of matrices, such as a bias's gradient, in float32. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_COLUMN_SUMS_H
#define WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_COLUMN_SUMS_H

#include "devices/cuda/kernels/thread.h"

enum {
    WEFT_MOST_SUMMED = 3,
};

/* Each of `from` is [stack, rows, width], and each of `to` is [stack, pieces, width]: piece p is
 * the sum of every `pieces`-th band of rows. An item is a block, which sums one piece of a tile
 * that is `across` vectors wide. Its lanes lie row by row over a band of that tile. */
typedef struct weft_column_sums {
    weft_array from[WEFT_MOST_SUMMED], to[WEFT_MOST_SUMMED];
    int64_t stack, rows, width; /* the width is whole vectors */
    int count;
    uint32_t pieces, tiles, across; /* `across` divides WEFT_BLOCK */
} weft_column_sums;

WEFT_BODY weft_vector weft_sum_down(weft_array x, int64_t at, int64_t end, int64_t step) {
    enum {
        IN_FLIGHT = 4
    };
    weft_vector total = weft_splat(0);
    for (; at < end; at += IN_FLIGHT * step) {
        weft_fetched rows[IN_FLIGHT];
        WEFT_UNROLL_ALL
        for (int i = 0; i < IN_FLIGHT; i++)
            rows[i] = weft_fetch(x, at + i * step, at + i * step < end);
        WEFT_UNROLL_ALL
        for (int i = 0; i < IN_FLIGHT; i++)
            total = weft_add_vectors(total, weft_unpack(x, rows[i]));
    }
    return total;
}

WEFT_BODY void weft_sum_columns(const weft_column_sums *a, weft_thread t) {
    WEFT_SHARED(float, of_lane, WEFT_BLOCK *WEFT_VECTOR);
    uint32_t item = (uint32_t)t.item, lane = (uint32_t)t.lane, band = WEFT_BLOCK / a->across;
    uint32_t piece = item / a->tiles % a->pieces, matrix = item / a->tiles / a->pieces;
    uint32_t array = matrix / (uint32_t)a->stack;
    int64_t layer = matrix % (uint32_t)a->stack;
    int64_t column = ((int64_t)(item % a->tiles) * a->across + lane % a->across) * WEFT_VECTOR;
    int64_t row = layer * a->rows + (int64_t)piece * band + lane / a->across;
    int64_t end = column < a->width ? (layer + 1) * a->rows * a->width : 0;
    weft_vector total = weft_sum_down(a->from[array], row * a->width + column, end,
                                      (int64_t)a->pieces * band * a->width);
    weft_store_vector(of_lane, false, (int64_t)lane * WEFT_VECTOR, total);
    weft_barrier();
    if (lane >= a->across || column >= a->width)
        return;
    for (int64_t below = lane + a->across; below < WEFT_BLOCK; below += a->across)
        total = weft_add_vectors(total, weft_load_vector(of_lane, false, below * WEFT_VECTOR));
    weft_write(a->to[array], (layer * a->pieces + piece) * a->width + column, total);
}

#endif
