/* Reductions. Each result's elements are cut into pieces, a team folds each piece, and a second
 * kernel joins the pieces in their order. Nothing is atomic, so every run gives the same bits. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_FOLD_H
#define WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_FOLD_H

#include "devices/cuda/kernels/thread.h"

/* Beyond those of weft_reduce_function. It has two results: the sums of dy and of dy h, where h is
 * x, normalized with statistics for each place along the reduced axis. */
enum {
    WEFT_FOLD_BY_ROW = WEFT_REDUCE_COUNT,
};

typedef struct weft_fold {
    weft_walk kept;    /* of x and the results */
    weft_walk reduced; /* of x */
    int function;
    int64_t pieces;
    weft_tensor x, results[2]; /* one without data is skipped */
    const void *dy, *mean, *variance;
    double epsilon;
    const int64_t *rows; /* if not NULL, only that many rows of `row_width` elements count */
    int64_t row_width;
    bool is_signed;    /* for integers */
    uint64_t identity; /* likewise */
    void *partials;    /* [2, pieces, results] of double, or for integers of uint64_t */
} weft_fold;

/* An item is a piece of a result. Its elements are [first, end) of the reduced walk. */
typedef struct weft_piece {
    int64_t start, result, first, end;
} weft_piece;

WEFT_BODY weft_piece weft_piece_of(const weft_fold *a, int64_t item) {
    int64_t count = a->rows ? *a->rows * a->row_width : a->reduced.count;
    int64_t length = weft_divide_up(count, a->pieces), first = item / a->kept.count * length;
    weft_places at = weft_locate(&a->kept, item % a->kept.count);
    weft_piece piece = {at.of[0], at.of[1], first, weft_least(first + length, count)};
    return piece;
}

WEFT_BODY bool weft_is_extreme(int function) {
    return function == WEFT_REDUCE_MAX || function == WEFT_REDUCE_MIN;
}

/* An item is a result. A minimum has been folded as the maximum of -x. */
WEFT_BODY void weft_join_floats(const weft_fold *a, weft_thread t) {
    bool extreme = weft_is_extreme(a->function);
    for (int i = 0; i < 2; i++) {
        if (!a->results[i].data)
            continue;
        const double *partials = (const double *)a->partials + i * a->pieces * a->kept.count;
        double total = extreme ? -INFINITY : 0;
        for (int64_t piece = t.lane; piece < a->pieces; piece += t.lanes)
            total = weft_combine(total, partials[piece * a->kept.count + t.item], extreme);
        total = weft_across(t, total, extreme);
        if (t.lane == 0)
            weft_set_float(&a->results[i], weft_locate(&a->kept, t.item).of[1],
                           a->function == WEFT_REDUCE_MIN ? -total : total);
    }
}

WEFT_BODY uint64_t weft_fold_in(const weft_fold *a, uint64_t total, uint64_t x) {
    if (!weft_is_extreme(a->function))
        return total + x;
    return weft_is_less(a->is_signed, total, x) == (a->function == WEFT_REDUCE_MAX) ? x : total;
}

WEFT_BODY void weft_fold_integers(const weft_fold *a, weft_thread t) {
    weft_piece piece = weft_piece_of(a, t.item);
    uint64_t total = a->identity;
    for (int64_t i = piece.first; i < piece.end; i++) {
        uint64_t x = weft_load_integer(&a->x, piece.start + weft_locate(&a->reduced, i).of[0]);
        total = weft_fold_in(a, total, a->function == WEFT_REDUCE_SQUARES ? x * x : x);
    }
    ((uint64_t *)a->partials)[t.item] = total;
}

WEFT_BODY void weft_join_integers(const weft_fold *a, weft_thread t) {
    const uint64_t *partials = (const uint64_t *)a->partials;
    uint64_t total = a->identity;
    for (int64_t piece = 0; piece < a->pieces; piece++)
        total = weft_fold_in(a, total, partials[piece * a->kept.count + t.item]);
    weft_store_integer(&a->results[0], weft_locate(&a->kept, t.item).of[1], total);
}

#endif

#ifdef real

/* Takes in the element at `at`, which is at `place` of the reduced walk. */
WEFT_BODY void TYPED(weft_take_in)(const weft_fold *a, int function, int64_t at, int64_t place,
                                   double *totals) {
    real x = TYPED(weft_get)(a->x.data, a->x.dtype == WEFT_BF16, at);
    if (function == WEFT_FOLD_BY_ROW) {
        real dy = ((const real *)a->dy)[at], variance = ((const real *)a->variance)[place];
        real centered = x - ((const real *)a->mean)[place];
        totals[0] += dy;
        totals[1] += dy * centered * TYPED(weft_inverse_deviation)(variance, a->epsilon);
    } else if (function == WEFT_REDUCE_MAX) {
        totals[0] = weft_combine(totals[0], a->function == WEFT_REDUCE_MIN ? -x : x, true);
    } else {
        double wide = x;
        totals[0] += wide;
        totals[1] += wide * wide;
    }
}

/* `function` is a constant, so that each kind of fold has a loop without branches. */
WEFT_BODY void TYPED(weft_fold_piece)(const weft_fold *a, weft_thread t, int function,
                                      double *totals) {
    weft_piece piece = weft_piece_of(a, t.item);
    int64_t run = a->reduced.sizes[a->reduced.last], step = a->reduced.strides[a->reduced.last][0];
    for (int64_t place = piece.first; place < piece.end;) {
        int64_t start = piece.start + weft_locate(&a->reduced, place).of[0];
        int64_t length = weft_least(run - place % run, piece.end - place);
        WEFT_UNROLL
        for (int64_t i = t.lane; i < length; i += t.lanes)
            TYPED(weft_take_in)(a, function, start + i * step, place + i, totals);
        place += length;
    }
}

WEFT_BODY void TYPED(weft_fold_floats)(const weft_fold *a, weft_thread t) {
    bool extreme = weft_is_extreme(a->function);
    double totals[2] = {extreme ? -INFINITY : 0, 0};
    if (extreme)
        TYPED(weft_fold_piece)(a, t, WEFT_REDUCE_MAX, totals);
    else if (a->function == WEFT_FOLD_BY_ROW)
        TYPED(weft_fold_piece)(a, t, WEFT_FOLD_BY_ROW, totals);
    else
        TYPED(weft_fold_piece)(a, t, WEFT_REDUCE_SUM, totals);
    double first = weft_across(t, totals[0], extreme), second = weft_team_sum(t, totals[1]);
    double *partials = (double *)a->partials + t.item;
    if (t.lane == 0) {
        partials[0] = a->function == WEFT_REDUCE_SQUARES ? second : first;
        partials[a->pieces * a->kept.count] = second;
    }
}

#endif
