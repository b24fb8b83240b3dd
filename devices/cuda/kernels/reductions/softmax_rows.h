/* Softmax and cross-entropy along rows of float32 or bfloat16, with 16-byte accesses wherever a row
 * starts. An item is a row. A lane writes only elements that no other lane reads, so a result may
 * take an input's memory. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_SOFTMAX_ROWS_H
#define WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_SOFTMAX_ROWS_H

#include <float.h>

#include "devices/cuda/kernels/reductions/softmax.h"

enum {
    /* The vectors of bfloat16 logits that a lane keeps in registers between its two passes. A block
     * so holds 32,768 logits, and two blocks fit on a multiprocessor. */
    WEFT_HELD_VECTORS = 16,
};

typedef struct weft_entropy_rows {
    int classes, stride; /* a row has padding between the two */
    const void *logits;
    const int64_t *labels;
    const void *dlosses;
    void *losses, *dlogits; /* either may be NULL */
    bool logits_rounded, dlosses_rounded, losses_rounded, dlogits_rounded;
    weft_alarm alarm;
} weft_entropy_rows;

/* A row is cut into pieces: first its aligned vectors, then the `head` elements that come before
 * those, and last the `tail` after them. */
typedef struct weft_cut_row {
    int64_t start;
    int head, vectors, tail, pieces;
} weft_cut_row;

WEFT_BODY weft_cut_row weft_cut(int64_t start, int length) {
    int gap = (int)(-start & (WEFT_VECTOR - 1)), head = gap < length ? gap : length;
    int vectors = (length - head) / WEFT_VECTOR, tail = (length - head) % WEFT_VECTOR;
    weft_cut_row row = {start, head, vectors, tail, vectors + (tail ? 2 : head ? 1 : 0)};
    return row;
}

WEFT_BODY int weft_first_column(weft_cut_row row, int piece) {
    if (piece == row.vectors)
        return 0;
    return row.head + WEFT_VECTOR * (piece < row.vectors ? piece : row.vectors);
}

/* A short piece is completed with `filler`. */
WEFT_BODY weft_vector weft_load_piece(const void *x, bool rounded, weft_cut_row row, int piece,
                                      float filler) {
    int64_t at = row.start + weft_first_column(row, piece);
    if (piece < row.vectors)
        return weft_load_vector(x, rounded, at);
    int width = piece == row.vectors ? row.head : row.tail;
    weft_vector v = weft_load_some(x, rounded, at, width);
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++)
        v.at[k] = k < width ? v.at[k] : filler;
    return v;
}

WEFT_BODY void weft_store_piece(void *y, bool rounded, weft_cut_row row, int piece, weft_vector v) {
    int64_t at = row.start + weft_first_column(row, piece);
    if (piece < row.vectors)
        weft_store_vector(y, rounded, at, v);
    else
        weft_store_some(y, rounded, at, piece == row.vectors ? row.head : row.tail, v);
}

/* A GPU has an instruction for powers of two. */
WEFT_BODY float weft_quick_exp(float x) {
    return exp2f(x * 1.44269504F);
}

/* Of the elements seen so far: the largest, and the sum of exp(x - largest). This is the online
 * softmax of Milakov and Gimelshein, 2018. A NaN among them makes the sum NaN. */
typedef struct weft_exponentials {
    float peak, total;
} weft_exponentials;

/* The peak starts finite, so that an element of -inf adds 0 and not NaN. */
WEFT_BODY weft_exponentials weft_no_exponentials(void) {
    weft_exponentials none = {-FLT_MAX, 0};
    return none;
}

WEFT_BODY weft_exponentials weft_add_exponentials(weft_exponentials before, weft_vector x) {
    weft_exponentials after = before;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++)
        after.peak = fmaxf(after.peak, x.at[k]);
    after.total *= weft_quick_exp(before.peak - after.peak);
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++)
        after.total += weft_quick_exp(x.at[k] - after.peak);
    return after;
}

/* Adds the pieces from `first` on to what each lane has seen, and joins the lanes' sums. */
WEFT_BODY weft_exponentials weft_finish_exponentials(weft_thread t, weft_exponentials own,
                                                     const void *x, bool rounded, weft_cut_row row,
                                                     int first) {
    int piece = first + t.lane;
    for (; piece + t.lanes < row.vectors; piece += 2 * t.lanes) { /* two loads in flight */
        int64_t at = row.start + row.head + (int64_t)piece * WEFT_VECTOR;
        weft_vector one = weft_load_vector(x, rounded, at);
        weft_vector other = weft_load_vector(x, rounded, at + (int64_t)t.lanes * WEFT_VECTOR);
        own = weft_add_exponentials(weft_add_exponentials(own, one), other);
    }
    for (; piece < row.pieces; piece += t.lanes)
        own = weft_add_exponentials(own, weft_load_piece(x, rounded, row, piece, -INFINITY));
    weft_exponentials all = {weft_team_max_f32(t, own.peak), 0};
    all.total = weft_team_sum_f32(t, own.total * weft_quick_exp(own.peak - all.peak));
    return all;
}

WEFT_BODY void weft_softmax_of_rows(const weft_softmax_lines *a, weft_thread t) {
    weft_cut_row row = weft_cut(t.item * a->length, (int)a->length);
    weft_exponentials e =
        weft_finish_exponentials(t, weft_no_exponentials(), a->x, a->x_rounded, row, 0);
    float excess = logf(e.total), inverse = 1 / e.total;
    for (int piece = t.lane; piece < row.pieces; piece += t.lanes) {
        weft_vector v = weft_load_piece(a->x, a->x_rounded, row, piece, 0);
        WEFT_UNROLL_ALL
        for (int k = 0; k < WEFT_VECTOR; k++) {
            float lowered = v.at[k] - e.peak;
            v.at[k] = a->logarithm ? lowered - excess : weft_quick_exp(lowered) * inverse;
        }
        weft_store_piece(a->y, a->y_rounded, row, piece, v);
    }
}

WEFT_BODY void weft_softmax_grad_of_rows(const weft_softmax_lines *a, weft_thread t) {
    weft_cut_row row = weft_cut(t.item * a->length, (int)a->length);
    float total = 0;
    for (int piece = t.lane; piece < row.pieces; piece += t.lanes) {
        weft_vector dy = weft_load_piece(a->dy, a->dy_rounded, row, piece, 0);
        weft_vector y =
            a->logarithm ? weft_splat(1) : weft_load_piece(a->x, a->x_rounded, row, piece, 0);
        WEFT_UNROLL_ALL
        for (int k = 0; k < WEFT_VECTOR; k++)
            total += dy.at[k] * y.at[k];
    }
    total = weft_team_sum_f32(t, total);
    for (int piece = t.lane; piece < row.pieces; piece += t.lanes) {
        weft_vector d = weft_load_piece(a->dy, a->dy_rounded, row, piece, 0);
        weft_vector y = weft_load_piece(a->x, a->x_rounded, row, piece, 0);
        WEFT_UNROLL_ALL
        for (int k = 0; k < WEFT_VECTOR; k++)
            d.at[k] = a->logarithm ? d.at[k] - weft_quick_exp(y.at[k]) * total
                                   : y.at[k] * (d.at[k] - total);
        weft_store_piece(a->y, a->y_rounded, row, piece, d);
    }
}

WEFT_BODY float weft_load_one(const void *x, bool rounded, int64_t at) {
    return weft_load_some(x, rounded, at, 1).at[0];
}

/* weight (softmax(x) - one_hot(label)), of a vector whose element `label_at` is the label's. */
WEFT_BODY weft_vector weft_entropy_gradient(weft_vector x, float peak, float weight_over_total,
                                            float weight, int label_at) {
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++)
        x.at[k] = weight_over_total * weft_quick_exp(x.at[k] - peak);
    if (label_at >= 0 && label_at < WEFT_VECTOR) {
        WEFT_UNROLL_ALL
        for (int k = 0; k < WEFT_VECTOR; k++)
            x.at[k] -= k == label_at ? weight : 0;
    }
    return x;
}

/* Returns the loss, and writes the gradient if it is wanted. What the registers cannot hold of a
 * row is read twice. It is read last and written first, so the second read finds it in the cache.
 */
WEFT_BODY float weft_entropy_of_row(const weft_entropy_rows *a, weft_thread t, int label) {
    weft_cut_row row = weft_cut(t.item * a->stride, a->classes);
    bool all_rounded = a->logits_rounded && (a->dlogits_rounded || !a->dlogits);
    int room = all_rounded ? WEFT_HELD_VECTORS * t.lanes : 0;
    int kept = row.vectors < room ? row.vectors : room;
    int64_t own = row.start + row.head + (int64_t)t.lane * WEFT_VECTOR;
    int64_t step = (int64_t)t.lanes * WEFT_VECTOR;
    float chosen = t.lane ? 0 : weft_load_one(a->logits, a->logits_rounded, row.start + label);

    weft_16_bytes held[WEFT_HELD_VECTORS] = {{{0}}};
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_HELD_VECTORS; i++)
        if (t.lane + i * t.lanes < kept)
            held[i] = weft_load_16_bytes((const uint16_t *)a->logits + own + i * step);
    weft_exponentials e = weft_no_exponentials();
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_HELD_VECTORS; i++)
        if (t.lane + i * t.lanes < kept)
            e = weft_add_exponentials(e, weft_widen_vector(held[i]));
    e = weft_finish_exponentials(t, e, a->logits, a->logits_rounded, row, kept);
    /* Through this sum, the label's logit has been read before any lane overwrites it. */
    float loss = e.peak - weft_team_sum_f32(t, chosen) + logf(e.total);
    if (!a->dlogits)
        return loss;

    float weight = weft_load_one(a->dlosses, a->dlosses_rounded, t.item), share = weight / e.total;
    for (int piece = kept + t.lane; piece < row.pieces; piece += t.lanes) {
        weft_vector x = weft_load_piece(a->logits, a->logits_rounded, row, piece, 0);
        x = weft_entropy_gradient(x, e.peak, share, weight, label - weft_first_column(row, piece));
        weft_store_piece(a->dlogits, a->dlogits_rounded, row, piece, x);
    }
    uint16_t *to = (uint16_t *)a->dlogits + own;
    int label_at = label - row.head - t.lane * WEFT_VECTOR;
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_HELD_VECTORS; i++)
        if (t.lane + i * t.lanes < kept)
            weft_store_vector(to, true, i * step,
                              weft_entropy_gradient(weft_widen_vector(held[i]), e.peak, share,
                                                    weight, label_at - i * (int)step));
    return loss;
}

/* The logits of a row whose label does not count are not read. */
WEFT_BODY void weft_fused_entropy(const weft_entropy_rows *a, weft_thread t) {
    int64_t label = a->labels[t.item];
    bool counts = weft_label_counts(&a->alarm, label, a->classes);
    float loss = counts ? weft_entropy_of_row(a, t, (int)label) : 0;
    if (a->losses && t.lane == 0)
        weft_store_some(a->losses, a->losses_rounded, t.item, 1, weft_splat(loss));
    int written = counts ? a->classes : 0;
    weft_cut_row zeros = weft_cut(t.item * a->stride + written, a->stride - written);
    for (int piece = t.lane; a->dlogits && piece < zeros.pieces; piece += t.lanes)
        weft_store_piece(a->dlogits, a->dlogits_rounded, zeros, piece, weft_splat(0));
}

#endif
