/* The rotary embedding and its gradient. A thread reads all its numbers before it writes any, so
 * the result may take x's memory. The tables are small, and stay in the cache. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_ATTENTION_ROTARY_H
#define WEFT_DEVICES_CUDA_KERNELS_ATTENTION_ROTARY_H

#include "devices/cuda/kernels/thread.h"

enum {
    WEFT_TURNED_AT_ONCE = 2 * WEFT_VECTOR, /* numbers, by an item of turn_vectors */
};

typedef struct weft_turning {
    const void *x, *cosines, *sines;
    void *y;
    int64_t width, turned, entries; /* of a row of x, of its pairs' numbers, of a table's row */
    weft_walk rows;                 /* of x and of the tables */
    /* For turn_vectors: the items in a row, and the sizes of the walk's axes. */
    weft_divisor items, sizes[WEFT_MAX_RANK];
    bool interleaved, x_rounded, y_rounded;
    bool back; /* for the gradient: a pair's two sines are negated and swapped */
} weft_turning;

/* The first and the second numbers of eight pairs. */
typedef struct weft_pairs {
    weft_vector a, b;
} weft_pairs;

/* The pairs from `first` on, in the row that begins at `start`. */
WEFT_BODY weft_pairs weft_load_pairs(const weft_turning *a, const void *x, bool rounded,
                                     int64_t start, int64_t first) {
    int64_t at = start + (a->interleaved ? 2 * first : first);
    int64_t gap = a->interleaved ? WEFT_VECTOR : a->turned / 2;
    weft_pairs loaded = {weft_load_vector(x, rounded, at), weft_load_vector(x, rounded, at + gap)};
    if (!a->interleaved)
        return loaded;
    weft_pairs pairs;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR / 2; k++) {
        pairs.a.at[k] = loaded.a.at[2 * k];
        pairs.b.at[k] = loaded.a.at[2 * k + 1];
        pairs.a.at[k + WEFT_VECTOR / 2] = loaded.b.at[2 * k];
        pairs.b.at[k + WEFT_VECTOR / 2] = loaded.b.at[2 * k + 1];
    }
    return pairs;
}

WEFT_BODY void weft_store_pairs(const weft_turning *a, int64_t start, int64_t first,
                                weft_pairs pairs) {
    int64_t at = start + (a->interleaved ? 2 * first : first);
    int64_t gap = a->interleaved ? WEFT_VECTOR : a->turned / 2;
    weft_pairs stored = pairs;
    WEFT_UNROLL_ALL
    for (int k = 0; a->interleaved && k < WEFT_VECTOR / 2; k++) {
        stored.a.at[2 * k] = pairs.a.at[k];
        stored.a.at[2 * k + 1] = pairs.b.at[k];
        stored.b.at[2 * k] = pairs.a.at[k + WEFT_VECTOR / 2];
        stored.b.at[2 * k + 1] = pairs.b.at[k + WEFT_VECTOR / 2];
    }
    weft_store_vector(a->y, a->y_rounded, at, stored.a);
    weft_store_vector(a->y, a->y_rounded, at + gap, stored.b);
}

WEFT_BODY weft_pairs weft_load_entries(const weft_turning *a, const void *table, int64_t start,
                                       int64_t first) {
    if (a->entries == a->turned)
        return weft_load_pairs(a, table, false, start, first);
    weft_vector shared = weft_load_vector(table, false, start + first);
    weft_pairs pairs = {shared, shared};
    return pairs;
}

/* Where the tables have the entries for a row of x. */
WEFT_BODY int64_t weft_table_start(const weft_turning *a, uint32_t row) {
    int64_t start = 0;
    for (int axis = a->rows.last; axis >= 0; axis--) {
        uint32_t outer = weft_quotient(row, a->sizes[axis]);
        start += (row - outer * a->sizes[axis].value) * a->rows.strides[axis][1];
        row = outer;
    }
    return start;
}

/* An item is eight pairs, or as many numbers of the rest of a row. There are fewer than 2^31. */
WEFT_BODY void weft_turn_vectors(const weft_turning *a, weft_thread t) {
    uint32_t row = weft_quotient((uint32_t)t.item, a->items);
    int64_t start = row * a->width;
    int64_t first = (int64_t)((uint32_t)t.item - row * a->items.value) * WEFT_VECTOR;
    if (2 * first >= a->turned) {
        WEFT_UNROLL_ALL
        for (int k = 0; k < WEFT_TURNED_AT_ONCE; k += WEFT_VECTOR)
            weft_store_vector(a->y, a->y_rounded, start + 2 * first + k,
                              weft_load_vector(a->x, a->x_rounded, start + 2 * first + k));
        return;
    }
    weft_pairs x = weft_load_pairs(a, a->x, a->x_rounded, start, first), y;
    int64_t table_start = weft_table_start(a, row);
    weft_pairs cosines = weft_load_entries(a, a->cosines, table_start, first);
    weft_pairs sines = weft_load_entries(a, a->sines, table_start, first);
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++) {
        float first_sine = a->back ? -sines.b.at[k] : sines.a.at[k];
        float second_sine = a->back ? -sines.a.at[k] : sines.b.at[k];
        y.a.at[k] = x.a.at[k] * cosines.a.at[k] - x.b.at[k] * first_sine;
        y.b.at[k] = x.b.at[k] * cosines.b.at[k] + x.a.at[k] * second_sine;
    }
    weft_store_pairs(a, start, first, y);
}

#endif

#ifdef real

/* For any width. An item is one pair, or up to two numbers of the rest of a row. */
WEFT_BODY void TYPED(weft_turn_pairs)(const weft_turning *a, weft_thread t) {
    int64_t items = (a->width + 1) / 2, row = t.item / items, pair = t.item % items;
    int64_t start = row * a->width;
    if (2 * pair >= a->turned) {
        for (int64_t at = start + 2 * pair; at < start + 2 * pair + 2 && at < start + a->width;
             at++)
            TYPED(weft_put)(a->y, a->y_rounded, at, TYPED(weft_get)(a->x, a->x_rounded, at));
        return;
    }
    int64_t first = a->interleaved ? 2 * pair : pair;
    int64_t second = first + (a->interleaved ? 1 : a->turned / 2);
    int64_t table_start = weft_locate(&a->rows, row).of[1];
    int64_t i = table_start + (a->entries == a->turned ? first : pair);
    int64_t k = table_start + (a->entries == a->turned ? second : pair);
    const real *cosines = (const real *)a->cosines, *sines = (const real *)a->sines;
    real first_sine = a->back ? -sines[k] : sines[i], second_sine = a->back ? -sines[i] : sines[k];
    real x = TYPED(weft_get)(a->x, a->x_rounded, start + first);
    real y = TYPED(weft_get)(a->x, a->x_rounded, start + second);
    TYPED(weft_put)(a->y, a->y_rounded, start + first, x * cosines[i] - y * first_sine);
    TYPED(weft_put)(a->y, a->y_rounded, start + second, y * cosines[k] + x * second_sine);
}

#endif
