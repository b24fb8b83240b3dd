/* Stacks of matrix products: any at all, slowly, and many small ones at the speed of memory. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_PRODUCT_H
#define WEFT_DEVICES_CUDA_KERNELS_PRODUCT_H

#include "devices/cuda/kernels/thread.h"

enum {
    /* The side of the square of results that a thread makes of rows times rows. */
    WEFT_DOT_TILE = 3,
};

/* y [m, n] = a b, for each matrix of a stack. */
typedef struct weft_matrices {
    weft_walk stack; /* of y's, a's and b's matrices, in elements */
    int64_t m, n, k;
    bool transpose_a, transpose_b, adds;
    bool factors_rounded, result_rounded; /* they are bfloat16 */
    const void *a, *b, *bias;
    void *y;
} weft_matrices;

/* The same without a bias, for a stack of one axis. The items of a matrix form a grid, with
 * `across` of them in each line. */
typedef struct weft_small_matrices {
    weft_matrices of;
    weft_divisor items, across;
} weft_small_matrices;

/* An item's place in its grid, and where its matrices start. */
typedef struct weft_cell {
    int line, column;
    int64_t y, a, b;
} weft_cell;

WEFT_BODY weft_cell weft_cell_of(const weft_small_matrices *s, int64_t item) {
    uint32_t matrix = weft_quotient((uint32_t)item, s->items);
    uint32_t within = (uint32_t)item - matrix * s->items.value;
    uint32_t line = weft_quotient(within, s->across);
    const int64_t *strides = s->of.stack.strides[0];
    weft_cell cell = {(int)line, (int)(within - line * s->across.value), matrix * strides[0],
                      matrix * strides[1], matrix * strides[2]};
    return cell;
}

/* b is not transposed, and its rows are whole vectors. An item is a vector of y, which is a
 * weighted sum of b's few rows. */
WEFT_BODY void weft_combine_rows(const weft_small_matrices *s, weft_thread t) {
    const weft_matrices *p = &s->of;
    weft_cell at = weft_cell_of(s, t.item);
    int m = (int)p->m, n = (int)p->n, k = (int)p->k, column = at.column * WEFT_VECTOR;
    int64_t a = at.a + at.line * (p->transpose_a ? 1 : k), b = at.b + column;
    int64_t y = at.y + (at.line * n + column);
    weft_vector total = p->adds ? weft_load_vector(p->y, p->result_rounded, y) : weft_splat(0);
    WEFT_UNROLL
    for (int i = 0; i < k; i++, a += p->transpose_a ? m : 1, b += n) {
        float weight = weft_load_some(p->a, p->factors_rounded, a, 1).at[0];
        weft_vector row = weft_load_vector(p->b, p->factors_rounded, b);
        WEFT_UNROLL_ALL
        for (int e = 0; e < WEFT_VECTOR; e++)
            total.at[e] += weight * row.at[e];
    }
    weft_store_vector(p->y, p->result_rounded, y, total);
}

/* A tile that reaches past the last row repeats that row, and stores nothing of it. */
WEFT_BODY weft_vector weft_load_tile_row(const weft_matrices *p, const void *x, int64_t start,
                                         int row, int64_t rows) {
    return weft_load_vector(x, p->factors_rounded, start + (row < rows ? row : rows - 1) * p->k);
}

/* Only b is transposed, and both factors' rows are whole vectors. An item is a tile of y. */
WEFT_BODY void weft_dot_rows(const weft_small_matrices *s, weft_thread t) {
    const weft_matrices *p = &s->of;
    weft_cell at = weft_cell_of(s, t.item);
    int top = at.line * WEFT_DOT_TILE, left = at.column * WEFT_DOT_TILE;
    float totals[WEFT_DOT_TILE][WEFT_DOT_TILE] = {{0}};
    for (int i = 0; i < p->k; i += WEFT_VECTOR) {
        weft_vector a[WEFT_DOT_TILE], b[WEFT_DOT_TILE];
        WEFT_UNROLL_ALL
        for (int r = 0; r < WEFT_DOT_TILE; r++) {
            a[r] = weft_load_tile_row(p, p->a, at.a + i, top + r, p->m);
            b[r] = weft_load_tile_row(p, p->b, at.b + i, left + r, p->n);
        }
        WEFT_UNROLL_ALL
        for (int j = 0; j < WEFT_DOT_TILE * WEFT_DOT_TILE * WEFT_VECTOR; j++) {
            int r = j % WEFT_DOT_TILE, c = j / WEFT_DOT_TILE % WEFT_DOT_TILE;
            int e = j / (WEFT_DOT_TILE * WEFT_DOT_TILE);
            totals[r][c] += a[r].at[e] * b[c].at[e];
        }
    }
    WEFT_UNROLL_ALL
    for (int j = 0; j < WEFT_DOT_TILE * WEFT_DOT_TILE; j++) {
        int r = j / WEFT_DOT_TILE, c = j % WEFT_DOT_TILE;
        int64_t y = at.y + (top + r) * p->n + left + c;
        int width = top + r < p->m && left + c < p->n;
        float before = weft_load_some(p->y, p->result_rounded, y, p->adds ? width : 0).at[0];
        weft_store_some(p->y, p->result_rounded, y, width, weft_splat(before + totals[r][c]));
    }
}

#endif

#ifdef real

WEFT_BODY void TYPED(weft_multiply)(const weft_matrices *p, weft_thread t) {
    weft_triple at = weft_take_apart(t.item, p->m, p->n);
    weft_places starts = weft_locate(&p->stack, at.outer);
    int64_t a = starts.of[1] + at.middle * (p->transpose_a ? 1 : p->k);
    int64_t b = starts.of[2] + at.inner * (p->transpose_b ? p->k : 1);
    int64_t a_step = p->transpose_a ? p->m : 1, b_step = p->transpose_b ? 1 : p->n;
    double total = p->bias && !t.lane ? ((const real *)p->bias)[at.inner] : 0;
    for (int64_t i = t.lane; i < p->k; i += t.lanes)
        total += TYPED(weft_get)(p->a, p->factors_rounded, a + i * a_step) *
                 TYPED(weft_get)(p->b, p->factors_rounded, b + i * b_step);
    total = weft_team_sum(t, total);
    if (t.lane > 0)
        return;
    int64_t y = starts.of[0] + at.middle * p->n + at.inner;
    total += p->adds ? TYPED(weft_get)(p->y, p->result_rounded, y) : 0;
    TYPED(weft_put)(p->y, p->result_rounded, y, (real)total);
}

#endif
