/* Layer and RMS normalization with the sums around them (ops/fused/residual_norm.h), on rows that
 * stay in registers, so that each array is passed over once.
 *
 * An item is a block. A group of its warps holds a row, with one, two or four vectors in each lane,
 * and as many groups as fit work side by side. An array without data is absent or skipped. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_RESIDUAL_NORM_H
#define WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_RESIDUAL_NORM_H

#include "devices/cuda/kernels/thread.h"
#include "ops/fused/residual_norm.h"

enum {
    WEFT_WARPS = WEFT_BLOCK / WEFT_WARP,
    WEFT_MOST_HELD = 4, /* vectors in a lane */
};

typedef struct weft_held_rows {
    int64_t count;
    int width;         /* whole vectors */
    int warps, groups; /* of a group, and of a block */
    float epsilon;
    bool centers;
    const float *scale;
    float *mean, *variance;
} weft_held_rows;

typedef struct weft_residual_norm {
    weft_held_rows rows;
    weft_array x, addend, y, rounded_y, sum, normalized;
    const float *bias;
} weft_residual_norm;

/* The blocks go through the rows in turns. Each group leaves one row in each of the partial sums.
 */
typedef struct weft_residual_norm_grad {
    weft_held_rows rows;
    int64_t blocks;
    weft_array dy[WEFT_NORM_MOST_TERMS], x, residual, dx, rounded_dx;
    weft_array partial_dscale, partial_dbias, partial_dx;
    bool is_normalized;
} weft_residual_norm_grad;

/* A lane's place in its block. Its vector v starts at column + v step. */
typedef struct weft_seat {
    int group, column, step;
} weft_seat;

WEFT_BODY weft_seat weft_seat_of(const weft_held_rows *rows, weft_thread t) {
    int lanes = rows->warps * WEFT_WARP;
    weft_seat seat = {t.lane / lanes, t.lane % lanes * WEFT_VECTOR, lanes * WEFT_VECTOR};
    if (seat.group >= rows->groups) /* a spare warp holds no columns */
        seat.column = rows->width;
    return seat;
}

/* Replaces `count` numbers by their means over the lane's row. The whole block calls it, and two
 * calls in a row must not have the same `shared`, of `count` times WEFT_WARPS floats. */
WEFT_BODY void weft_row_means(const weft_held_rows *rows, weft_thread t, weft_seat seat,
                              float *shared, float *numbers, int count) {
    WEFT_UNROLL_ALL
    for (int i = 0; i < count; i++) {
        float total = weft_team_sum_f32(weft_in_warp(t), numbers[i]);
        if (t.lane % WEFT_WARP == 0)
            shared[t.lane / WEFT_WARP * count + i] = total;
        numbers[i] = 0;
    }
    weft_barrier();
    int first = seat.group < rows->groups ? seat.group * rows->warps : 0;
    for (int warp = first; warp < first + rows->warps; warp++) {
        WEFT_UNROLL_ALL
        for (int i = 0; i < count; i++)
            numbers[i] += shared[warp * count + i];
    }
    WEFT_UNROLL_ALL
    for (int i = 0; i < count; i++)
        numbers[i] /= (float)rows->width;
}

WEFT_BODY void weft_write_normalized(const weft_residual_norm *a, int64_t start, int column,
                                     weft_vector centered, float inverse) {
    weft_vector y = weft_load_vector(a->rows.scale, false, column);
    weft_vector bias = weft_load_vector(a->bias, false, column);
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++) {
        centered.at[k] *= inverse;
        y.at[k] = centered.at[k] * y.at[k] + bias.at[k];
    }
    weft_write(a->normalized, start + column, centered);
    weft_write(a->y, start + column, y);
    weft_write(a->rounded_y, start + column, y);
}

/* `held` is a constant, so that the arrays are registers. */
WEFT_BODY void weft_hold_norm(const weft_residual_norm *a, weft_thread t, int held) {
    WEFT_SHARED(float, shared, 2 * WEFT_WARPS);
    const weft_held_rows *rows = &a->rows;
    weft_seat seat = weft_seat_of(rows, t);
    int64_t row = t.item * rows->groups + seat.group, start = row * rows->width;
    int end = row < rows->count ? rows->width : 0;
    weft_vector x[WEFT_MOST_HELD];
    float mean = 0, variance = 0;
    WEFT_UNROLL_ALL
    for (int v = 0; v < held; v++) {
        int column = seat.column + v * seat.step;
        weft_fetched first = weft_fetch(a->x, start + column, column < end);
        weft_fetched second = weft_fetch(a->addend, start + column, column < end);
        x[v] = weft_add_vectors(weft_unpack(a->x, first), weft_unpack(a->addend, second));
        if (a->sum.rounded) /* the statistics must be those of what the gradient reads */
            x[v] = weft_widen_vector(weft_round_vector(x[v]));
        WEFT_UNROLL_ALL
        for (int k = 0; k < WEFT_VECTOR; k++)
            mean += rows->centers ? x[v].at[k] : 0;
    }
    if (rows->centers)
        weft_row_means(rows, t, seat, shared, &mean, 1);
    WEFT_UNROLL_ALL
    for (int v = 0; v < held; v++) {
        if (seat.column + v * seat.step >= end)
            continue;
        weft_write(a->sum, start + seat.column + v * seat.step, x[v]);
        WEFT_UNROLL_ALL
        for (int k = 0; k < WEFT_VECTOR; k++) {
            x[v].at[k] -= mean;
            variance += x[v].at[k] * x[v].at[k];
        }
    }
    weft_row_means(rows, t, seat, shared + WEFT_WARPS, &variance, 1);
    float inverse = 1 / sqrtf(variance + rows->epsilon);
    WEFT_UNROLL_ALL
    for (int v = 0; v < held; v++)
        if (seat.column + v * seat.step < end)
            weft_write_normalized(a, start, seat.column + v * seat.step, x[v], inverse);
    if (rows->mean && seat.column == 0 && end)
        rows->mean[row] = mean;
    if (rows->variance && seat.column == 0 && end)
        rows->variance[row] = variance;
}

/* What a lane holds of one vector's columns: h, which is x normalized, and g = dy scale. */
typedef struct weft_held_gradient {
    weft_vector h, g;
    weft_fetched residual;
    weft_vector dscale, dbias, dx; /* summed over the lane's rows */
} weft_held_gradient;

/* Adds the sums of g and of g h to `totals`. */
WEFT_BODY void weft_take_gradient(const weft_residual_norm_grad *a, int64_t row, int column,
                                  weft_held_gradient *held, float *inverse, float *totals) {
    int64_t at = row * a->rows.width + column;
    weft_fetched terms[WEFT_NORM_MOST_TERMS], x = weft_fetch(a->x, at, true);
    WEFT_UNROLL_ALL
    for (int i = 0; i < WEFT_NORM_MOST_TERMS; i++)
        terms[i] = weft_fetch(a->dy[i], at, true);
    held->residual = weft_fetch(a->residual, at, true);
    float mean = a->is_normalized ? 0 : a->rows.mean[row], variance = a->rows.variance[row];
    weft_vector scale = weft_load_vector(a->rows.scale, false, column);
    weft_vector dy = weft_unpack(a->dy[0], terms[0]);
    WEFT_UNROLL_ALL
    for (int i = 1; i < WEFT_NORM_MOST_TERMS; i++)
        if (a->dy[i].data)
            dy = weft_add_vectors(dy, weft_unpack(a->dy[i], terms[i]));
    *inverse = 1 / sqrtf(variance + a->rows.epsilon);
    held->h = weft_unpack(a->x, x);
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++) {
        float h = held->h.at[k] = (held->h.at[k] - mean) * (a->is_normalized ? 1 : *inverse);
        float g = held->g.at[k] = dy.at[k] * scale.at[k];
        held->dscale.at[k] += dy.at[k] * h;
        held->dbias.at[k] += dy.at[k];
        totals[0] += g;
        totals[1] += g * h;
    }
}

/* dx = (g - mean(g) - h mean(g h)) / deviation, and the residual's gradient. */
WEFT_BODY void weft_give_gradient(const weft_residual_norm_grad *a, int64_t at,
                                  weft_held_gradient *held, float inverse, const float *means) {
    weft_vector dx = weft_unpack(a->residual, held->residual);
    float shift = a->rows.centers ? means[0] : 0;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_VECTOR; k++)
        dx.at[k] += (held->g.at[k] - shift - held->h.at[k] * means[1]) * inverse;
    held->dx = weft_add_vectors(held->dx, dx);
    weft_write(a->dx, at, dx);
    weft_write(a->rounded_dx, at, dx);
}

WEFT_BODY void weft_hold_norm_grad(const weft_residual_norm_grad *a, weft_thread t, int count) {
    WEFT_SHARED(float, shared, 4 * WEFT_WARPS);
    const weft_held_rows *rows = &a->rows;
    weft_seat seat = weft_seat_of(rows, t);
    weft_held_gradient held[WEFT_MOST_HELD];
    WEFT_UNROLL_ALL
    for (int v = 0; v < count; v++)
        held[v].h = held[v].g = held[v].dscale = held[v].dbias = held[v].dx = weft_splat(0);
    int64_t first = t.item * rows->groups;
    for (int turn = 0; first < rows->count; first += a->blocks * rows->groups, turn = !turn) {
        int64_t row = first + seat.group;
        int end = row < rows->count ? rows->width : 0;
        float means[2] = {0, 0}, inverse = 0;
        WEFT_UNROLL_ALL
        for (int v = 0; v < count; v++)
            if (seat.column + v * seat.step < end)
                weft_take_gradient(a, row, seat.column + v * seat.step, &held[v], &inverse, means);
        weft_row_means(rows, t, seat, turn ? shared + 2 * WEFT_WARPS : shared, means, 2);
        WEFT_UNROLL_ALL
        for (int v = 0; v < count; v++)
            if (seat.column + v * seat.step < end)
                weft_give_gradient(a, row * rows->width + seat.column + v * seat.step, &held[v],
                                   inverse, means);
    }
    WEFT_UNROLL_ALL
    for (int v = 0; v < count; v++) {
        int column = seat.column + v * seat.step;
        int64_t at = (t.item * rows->groups + seat.group) * rows->width + column;
        if (column >= rows->width)
            continue;
        weft_write(a->partial_dscale, at, held[v].dscale);
        weft_write(a->partial_dbias, at, held[v].dbias);
        weft_write(a->partial_dx, at, held[v].dx);
    }
}

/* Each number of vectors has kernels of its own, so that short rows leave room for more blocks. */
#define WEFT_HOLDING(held)                                                                         \
    WEFT_BODY void weft_norm_of_##held(const weft_residual_norm *a, weft_thread t) {               \
        weft_hold_norm(a, t, held);                                                                \
    }                                                                                              \
    WEFT_BODY void weft_norm_grad_of_##held(const weft_residual_norm_grad *a, weft_thread t) {     \
        weft_hold_norm_grad(a, t, held);                                                           \
    }
WEFT_HOLDING(1)
WEFT_HOLDING(2)
WEFT_HOLDING(4)

#endif
