/* Batch normalization, with its residual and its activation.
 *
 * A tensor is a table of groups, in which a column keeps to the same channels. A thread stays in
 * one column, so it holds those channels' constants in registers, and it loads several rows before
 * it uses the first. A block takes a tile of neighbouring columns and a piece of the rows.
 *
 * The kernels that sum go from the last row to the first, and the others from the first to the
 * last. Each then starts on what the kernel before it has left in the L2 cache. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_IMAGES_BATCH_NORM_H
#define WEFT_DEVICES_CUDA_KERNELS_IMAGES_BATCH_NORM_H

#include "devices/cpu/support/statistics.h"
#include "devices/cuda/kernels/images/channels.h"

enum {
    WEFT_ROWS_IN_FLIGHT = 4,
    /* The most channels of a tile. Each has two sums, and a lane finishes each sum. */
    WEFT_TILE_CHANNELS = WEFT_BLOCK / 2,
};

/* The tensor is [outer, channels, inner] in memory. If `inner` is 1, a group has neighbouring
 * channels. Otherwise a column is one channel, and its rows are the groups of all its planes. */
typedef struct weft_channel_table {
    weft_access access;
    int64_t channels, inner;
    int64_t rows, columns;
    int64_t plane_rows;
    int64_t tiles, pieces; /* an item is a tile of a piece */
    int64_t piece_rows;    /* for the kernels that do not sum */
    int tile_columns;
    int depth; /* the rows that a block's lanes cover at once */
} weft_channel_table;

/* Where the activation's gradient finds its slope. */
typedef enum weft_slope_source {
    WEFT_NO_SLOPE,
    WEFT_SLOPE_RECOMPUTED, /* from x */
    WEFT_SLOPE_KEPT,       /* from `other` */
    WEFT_SLOPE_MASKED,     /* from `mask` */
} weft_slope_source;

/* What the gradient's sums also write, with g the gated dy. */
typedef enum weft_side_result {
    WEFT_GATED,         /* g */
    WEFT_FROZEN_DX,     /* g gain, which is dx if the statistics are fixed */
    WEFT_FORWARD_AGAIN, /* activation(norm(x)) */
} weft_side_result;

typedef struct weft_channel_norm {
    weft_channel_table table;
    weft_array x, dy, result;
    weft_array other; /* the residual, or what the activation kept */
    uint8_t *mask;    /* a byte for each vector, or NULL */
    const void *scale, *bias, *mean, *variance;
    double epsilon;

    bool is_activated;
    weft_slope_source slope;
    weft_unary_function function;
    double alpha, beta;

    double *partials; /* [2, channels, pieces] */
    weft_side_result side_result;
    const void *dscale, *dbias;
    const double *count;
    const double *dmoments; /* if not NULL, the norm's map is the gradient of the moments */
} weft_channel_norm;

/* Adds up the pieces of a channel's two sums. */
typedef struct weft_channel_totals {
    const double *partials;
    int64_t channels, pieces;
    weft_tensor results[3]; /* the two sums, or with a count the statistics. Each may be skipped */
    const double *count;
    weft_tensor variance; /* if it has data, the second sum is divided by the deviation */
    double epsilon;
} weft_channel_totals;

/* The rows of one thread: from `row` on, `step` apart. It has none if its lane is left over. */
typedef struct weft_column_walk {
    int64_t piece, column, row, step, end;
} weft_column_walk;

/* The pieces of a sum are interleaved, so that its few blocks go through memory side by side. */
WEFT_BODY weft_column_walk weft_walk_column(const weft_channel_table *s, weft_thread t, bool sums) {
    int level = t.lane / s->tile_columns;
    weft_column_walk w;
    w.piece = t.item / s->tiles;
    w.column = (t.item - w.piece * s->tiles) * s->tile_columns + t.lane % s->tile_columns;
    w.row = w.piece * (sums ? s->depth : s->piece_rows) + level;
    w.step = sums ? s->pieces * s->depth : s->depth;
    w.end = sums ? s->rows : weft_least(s->rows, (w.piece + 1) * s->piece_rows);
    if (level >= s->depth || w.column >= s->columns)
        w.column = w.end = 0;
    return w;
}

WEFT_BODY bool weft_has_row(const weft_column_walk *w, int ahead) {
    return w->row + ahead * w->step < w->end;
}

/* bfloat16 vectors are only for tensors with the channels last. */
WEFT_BODY bool weft_has_planes(const weft_channel_table *s, weft_access access) {
    return access != WEFT_BY_BF16_VECTOR && s->inner > 1;
}

/* The first element of a row's group. Past the end it is the present row's, so that a load needs no
 * branch. */
WEFT_BODY int64_t weft_group_at(const weft_channel_table *s, const weft_column_walk *w, int ahead,
                                bool sums, weft_access access) {
    int64_t row = weft_has_row(w, ahead) ? w->row + ahead * w->step : w->row;
    row = sums ? s->rows - 1 - row : row;
    if (!weft_has_planes(s, access))
        return row * s->channels + w->column * weft_group_width(access);
    int64_t plane = row / s->plane_rows;
    return (plane * s->channels + w->column) * s->inner +
           (row - plane * s->plane_rows) * weft_group_width(access);
}

WEFT_BODY int64_t weft_channel_of(const weft_channel_table *s, const weft_column_walk *w, int k,
                                  weft_access access) {
    return weft_has_planes(s, access) ? w->column : w->column * weft_group_width(access) + k;
}

/* float32 vectors take twice the registers. */
WEFT_BODY int weft_rows_in_flight(weft_access access) {
    return access == WEFT_BY_VECTOR ? WEFT_ROWS_IN_FLIGHT / 2 : WEFT_ROWS_IN_FLIGHT;
}

#define WEFT_FOR_ROWS(u, rows) WEFT_UNROLL_ALL for (int u = 0; u < (rows); u++)

/* `shared` is [2, width, lanes], and holds each lane's two sums for each element of its group. This
 * adds up those of a channel, and stores the piece's partial sums. */
WEFT_BODY void weft_store_partials(const weft_channel_norm *a, weft_thread t, const double *shared,
                                   weft_access access) {
    const weft_channel_table *s = &a->table;
    int width = weft_group_width(access);
    int64_t piece = t.item / s->tiles, first_column = t.item % s->tiles * s->tile_columns;
    if (weft_has_planes(s, access)) {
        for (int sum = 0; sum < 2; sum++) {
            double total = 0;
            WEFT_FOR_GROUP (k, access)
                total += shared[(sum * width + k) * WEFT_BLOCK + t.lane];
            total = weft_team_sum(t, total);
            if (t.lane == 0)
                a->partials[(sum * s->channels + first_column) * s->pieces + piece] = total;
        }
        return;
    }
    weft_barrier();
    int line = t.lane / s->tile_columns, column = t.lane % s->tile_columns;
    if (line >= 2 * width || first_column + column >= s->columns)
        return;
    double total = 0;
    WEFT_UNROLL
    for (int level = 0; level < s->depth; level++)
        total += shared[line * WEFT_BLOCK + level * s->tile_columns + column];
    int64_t channel = (first_column + column) * width + line % width;
    a->partials[(line / width * s->channels + channel) * s->pieces + piece] = total;
}

/* An item is a channel. */
WEFT_BODY void weft_total_channels(const weft_channel_totals *a, weft_thread t) {
    const double *partials = a->partials + t.item * a->pieces;
    double first = 0, second = 0;
    WEFT_UNROLL
    for (int64_t piece = t.lane; piece < a->pieces; piece += t.lanes) {
        first += partials[piece];
        second += partials[a->channels * a->pieces + piece];
    }
    first = weft_team_sum(t, first);
    second = weft_team_sum(t, second);
    if (t.lane > 0)
        return;
    if (a->count) {
        weft_set_statistics(a->results, t.item, first, second, *a->count);
        return;
    }
    if (a->variance.data)
        second /= sqrt(weft_statistic(&a->variance, t.item) + a->epsilon);
    weft_put_statistic(&a->results[0], t.item, first);
    weft_put_statistic(&a->results[1], t.item, second);
}

typedef enum weft_channel_formula {
    WEFT_STATISTICS,
    WEFT_STATISTICS_GRAD,
    WEFT_BATCH_NORM_GRAD_STATISTICS,
} weft_channel_formula;

typedef struct weft_channel_arithmetic {
    weft_channel_vectors vectors;
    weft_channel_formula formula;
} weft_channel_arithmetic;

/* An item is a channel. */
WEFT_BODY void weft_compute_channels(const weft_channel_arithmetic *a, weft_thread t) {
    if (a->formula == WEFT_STATISTICS)
        weft_statistics_at(&a->vectors, t.item);
    else if (a->formula == WEFT_STATISTICS_GRAD)
        weft_statistics_grad_at(&a->vectors, t.item);
    else
        weft_batch_norm_grad_statistics_at(&a->vectors, t.item);
}

/* The activations that a norm takes in. Each costs code in every loop. */
#define WEFT_NORM_ACTIVATIONS(X) X(WEFT_RELU) X(WEFT_CLIP) X(WEFT_HARD_SWISH) X(WEFT_SWISH)

#endif

#ifdef real

/* A thread's numbers from an array that has one for each channel. */
WEFT_BODY TYPED(weft_group)
    TYPED(weft_by_channel)(const weft_channel_table *s, const weft_column_walk *w,
                           const void *numbers, weft_access access) {
    if (access != WEFT_BY_ELEMENT && !weft_has_planes(s, access))
        return TYPED(weft_group_of)(weft_load_vector(numbers, false, w->column * WEFT_VECTOR));
    TYPED(weft_group) group = {{0}};
    WEFT_FOR_GROUP (k, access)
        group.at[k] = ((const real *)numbers)[w->column];
    return group;
}

/* The norm is (x - center) gain + shift. */
typedef struct {
    TYPED(weft_group) center, gain, shift, inverse_deviation;
} TYPED(weft_affine);

WEFT_BODY TYPED(weft_affine) TYPED(weft_affine_of)(const weft_channel_norm *a,
                                                   const weft_column_walk *w, weft_access access) {
    TYPED(weft_affine)
    f = {TYPED(weft_by_channel)(&a->table, w, a->mean, access),
         TYPED(weft_by_channel)(&a->table, w, a->scale, access),
         {{0}},
         TYPED(weft_by_channel)(&a->table, w, a->variance, access)};
    if (a->bias)
        f.shift = TYPED(weft_by_channel)(&a->table, w, a->bias, access);
    WEFT_FOR_GROUP (k, access) {
        f.inverse_deviation.at[k] =
            TYPED(weft_inverse_deviation)(f.inverse_deviation.at[k], a->epsilon);
        f.gain.at[k] *= f.inverse_deviation.at[k];
    }
    return f;
}

/* The gradient of the moments is d0 + 2 d1 x. Its terms nearly cancel where the mean is large, so
 * it is centered where it is about zero. */
WEFT_BODY TYPED(weft_affine)
    TYPED(weft_affine_of_moments)(const weft_channel_norm *a, const weft_column_walk *w,
                                  weft_access access) {
    TYPED(weft_affine) f = {{{0}}, {{0}}, {{0}}, {{0}}};
    WEFT_FOR_GROUP (k, access) {
        const double *d = a->dmoments + weft_channel_of(&a->table, w, k, access);
        double gain = 2 * d[a->table.channels];
        real center = -(real)d[0] / (real)gain;
        f.center.at[k] = fabs(center) < (real)0x1p60 ? center : 0;
        f.gain.at[k] = (real)gain;
        f.shift.at[k] = (real)(d[0] + gain * f.center.at[k]);
    }
    return f;
}

/* An explicit fma, so that a gradient that recomputes it gets the same bits. */
WEFT_BODY TYPED(weft_group) TYPED(weft_apply_affine)(const TYPED(weft_affine) * f,
                                                     TYPED(weft_group) x, weft_access access) {
    WEFT_FOR_GROUP (k, access)
        x.at[k] = fma(x.at[k] - f->center.at[k], f->gain.at[k], f->shift.at[k]);
    return x;
}

WEFT_BODY TYPED(weft_group)
    TYPED(weft_activate)(const weft_channel_norm *a, TYPED(weft_group) x, weft_access access) {
    real alpha = (real)a->alpha, beta = (real)a->beta;
#define WEFT_ACTIVATE(name)                                                                        \
    if (a->function == (name)) {                                                                   \
        WEFT_FOR_GROUP (k, access)                                                                 \
            x.at[k] = TYPED(weft_unary_value)(name, alpha, beta, x.at[k]);                         \
        return x;                                                                                  \
    }
    WEFT_NORM_ACTIVATIONS(WEFT_ACTIVATE)
#undef WEFT_ACTIVATE
    return x;
}

/* dy times the activation's slope at `kept`. */
WEFT_BODY TYPED(weft_group)
    TYPED(weft_activate_back)(const weft_channel_norm *a, TYPED(weft_group) dy,
                              TYPED(weft_group) kept, weft_access access) {
    real alpha = (real)a->alpha, beta = (real)a->beta;
#define WEFT_ACTIVATE(name)                                                                        \
    if (a->function == (name)) {                                                                   \
        WEFT_FOR_GROUP (k, access)                                                                 \
            dy.at[k] = TYPED(weft_gate)(TYPED(weft_unary_slope)(name, alpha, beta, kept.at[k]),    \
                                        dy.at[k]);                                                 \
        return dy;                                                                                 \
    }
    WEFT_NORM_ACTIVATIONS(WEFT_ACTIVATE)
#undef WEFT_ACTIVATE
    return dy;
}

/* The sums of x and of x^2. Their difference, the variance, may be tiny beside them, so a thread
 * sums the distances from its first row, and only then changes to float64. */
WEFT_BODY void TYPED(weft_sum_moments_with)(const weft_channel_norm *a, weft_thread t,
                                            double *shared, weft_access access) {
    const weft_channel_table *s = &a->table;
    const int rows = 2 * weft_rows_in_flight(access); /* there is only one tensor to load */
    weft_column_walk w = weft_walk_column(s, t, true);
    TYPED(weft_group) origin = {{0}}, sum = {{0}}, squares = {{0}};
    int count = 0;
    for (; w.row < w.end; w.row += rows * w.step) {
        TYPED(weft_pending) xs[2 * WEFT_ROWS_IN_FLIGHT];
        WEFT_FOR_ROWS (u, rows)
            xs[u] = TYPED(weft_fetch_group)(a->x, weft_group_at(s, &w, u, true, access), access);
        if (count == 0)
            origin = TYPED(weft_open)(a->x, xs[0], access);
        WEFT_FOR_ROWS (u, rows) {
            TYPED(weft_group) x = TYPED(weft_open)(a->x, xs[u], access);
            bool exists = weft_has_row(&w, u);
            count += exists;
            WEFT_FOR_GROUP (k, access) {
                real distance = exists ? x.at[k] - origin.at[k] : 0;
                sum.at[k] += distance;
                squares.at[k] += distance * distance;
            }
        }
    }
    WEFT_FOR_GROUP (k, access) {
        double total = sum.at[k] + (double)origin.at[k] * count;
        shared[k * WEFT_BLOCK + t.lane] = total;
        shared[(weft_group_width(access) + k) * WEFT_BLOCK + t.lane] =
            squares.at[k] + origin.at[k] * (total + sum.at[k]);
    }
    weft_store_partials(a, t, shared, access);
}

WEFT_BODY void TYPED(weft_sum_moments)(const weft_channel_norm *a, weft_thread t) {
    WEFT_SHARED(double, shared, 2 * WEFT_VECTOR * WEFT_BLOCK);
    WEFT_WITH_ACCESS(a->table.access, TYPED(weft_sum_moments_with), a, t, shared);
}

/* result = activation(norm(x) + other) */
WEFT_BODY void TYPED(weft_normalize_channels_with)(const weft_channel_norm *a, weft_thread t,
                                                   weft_access access) {
    const weft_channel_table *s = &a->table;
    const int rows = weft_rows_in_flight(access);
    weft_column_walk w = weft_walk_column(s, t, false);
    TYPED(weft_affine)
    f = a->dmoments ? TYPED(weft_affine_of_moments)(a, &w, access)
                    : TYPED(weft_affine_of)(a, &w, access);
    for (; w.row < w.end; w.row += rows * w.step) {
        TYPED(weft_pending) xs[WEFT_ROWS_IN_FLIGHT], others[WEFT_ROWS_IN_FLIGHT];
        int64_t at[WEFT_ROWS_IN_FLIGHT];
        WEFT_FOR_ROWS (u, rows) {
            at[u] = weft_group_at(s, &w, u, false, access);
            xs[u] = TYPED(weft_fetch_group)(a->x, at[u], access);
            others[u] = TYPED(weft_fetch_group)(a->other, at[u], access);
        }
        WEFT_FOR_ROWS (u, rows) {
            TYPED(weft_group)
            y = TYPED(weft_apply_affine)(&f, TYPED(weft_open)(a->x, xs[u], access), access);
            TYPED(weft_group) other = TYPED(weft_open)(a->other, others[u], access);
            WEFT_FOR_GROUP (k, access)
                y.at[k] += other.at[k];
            if (a->mask && weft_has_row(&w, u)) {
                unsigned bits = 0;
                WEFT_FOR_GROUP (k, access)
                    bits |= y.at[k] <= 0 ? 0 : 1U << k;
                a->mask[(uint64_t)at[u] / WEFT_VECTOR] = (uint8_t)bits;
            }
            if (a->is_activated)
                y = TYPED(weft_activate)(a, y, access);
            if (a->result.data && weft_has_row(&w, u))
                TYPED(weft_store_group)(a->result, at[u], y, access);
        }
    }
}

WEFT_BODY void TYPED(weft_normalize_channels)(const weft_channel_norm *a, weft_thread t) {
    WEFT_WITH_ACCESS(a->table.access, TYPED(weft_normalize_channels_with), a, t);
}

/* The gradient at the norm's own result, for the group at `at`, whose byte of the mask is `bits`.
 */
WEFT_BODY TYPED(weft_group)
    TYPED(weft_gated)(const weft_channel_norm *a, const TYPED(weft_affine) * f,
                      TYPED(weft_group) dy, TYPED(weft_group) x, int64_t at, unsigned bits,
                      weft_access access) {
    if (a->slope == WEFT_NO_SLOPE)
        return dy;
    if (a->slope == WEFT_SLOPE_MASKED) {
        WEFT_FOR_GROUP (k, access)
            dy.at[k] = bits >> k & 1 ? dy.at[k] : TYPED(weft_gate)((real)a->alpha, dy.at[k]);
        return dy;
    }
    x = a->slope == WEFT_SLOPE_KEPT ? TYPED(weft_load_group)(a->other, at, access)
                                    : TYPED(weft_apply_affine)(f, x, access);
    return TYPED(weft_activate_back)(a, dy, x, access);
}

/* With g the gated dy: the sums of g and of g (x - mean), and perhaps a side result. */
WEFT_BODY void TYPED(weft_sum_norm_gradients_with)(const weft_channel_norm *a, weft_thread t,
                                                   double *shared, weft_access access) {
    const weft_channel_table *s = &a->table;
    const int rows = weft_rows_in_flight(access);
    weft_column_walk w = weft_walk_column(s, t, true);
    TYPED(weft_affine) f = TYPED(weft_affine_of)(a, &w, access);
    TYPED(weft_group) sum = {{0}}, weighted = {{0}};
    for (; w.row < w.end; w.row += rows * w.step) {
        TYPED(weft_pending) xs[WEFT_ROWS_IN_FLIGHT], dys[WEFT_ROWS_IN_FLIGHT];
        unsigned bits[WEFT_ROWS_IN_FLIGHT];
        WEFT_FOR_ROWS (u, rows) {
            int64_t at = weft_group_at(s, &w, u, true, access);
            xs[u] = TYPED(weft_fetch_group)(a->x, at, access);
            dys[u] = TYPED(weft_fetch_group)(a->dy, at, access);
            bits[u] = a->mask ? a->mask[(uint64_t)at / WEFT_VECTOR] : 0;
        }
        WEFT_FOR_ROWS (u, rows) {
            if (!weft_has_row(&w, u))
                continue;
            int64_t at = weft_group_at(s, &w, u, true, access);
            TYPED(weft_group) x = TYPED(weft_open)(a->x, xs[u], access);
            TYPED(weft_group) g = TYPED(weft_open)(a->dy, dys[u], access);
            g = TYPED(weft_gated)(a, &f, g, x, at, bits[u], access);
            WEFT_FOR_GROUP (k, access) {
                sum.at[k] += g.at[k];
                weighted.at[k] += g.at[k] * (x.at[k] - f.center.at[k]);
                g.at[k] *= a->side_result == WEFT_FROZEN_DX ? f.gain.at[k] : 1;
            }
            if (a->side_result == WEFT_FORWARD_AGAIN)
                g = TYPED(weft_activate)(a, TYPED(weft_apply_affine)(&f, x, access), access);
            if (a->result.data)
                TYPED(weft_store_group)(a->result, at, g, access);
        }
    }
    WEFT_FOR_GROUP (k, access) {
        shared[k * WEFT_BLOCK + t.lane] = sum.at[k];
        shared[(weft_group_width(access) + k) * WEFT_BLOCK + t.lane] = weighted.at[k];
    }
    weft_store_partials(a, t, shared, access);
}

WEFT_BODY void TYPED(weft_sum_norm_gradients)(const weft_channel_norm *a, weft_thread t) {
    WEFT_SHARED(double, shared, 2 * WEFT_VECTOR * WEFT_BLOCK);
    WEFT_WITH_ACCESS(a->table.access, TYPED(weft_sum_norm_gradients_with), a, t, shared);
}

/* dx = gain (g - dbias / count - (x - mean) / deviation dscale / count) */
WEFT_BODY void TYPED(weft_normalize_channels_back_with)(const weft_channel_norm *a, weft_thread t,
                                                        weft_access access) {
    const weft_channel_table *s = &a->table;
    const int rows = weft_rows_in_flight(access);
    weft_column_walk w = weft_walk_column(s, t, false);
    TYPED(weft_affine) f = TYPED(weft_affine_of)(a, &w, access);
    TYPED(weft_group) offset = TYPED(weft_by_channel)(s, &w, a->dbias, access);
    TYPED(weft_group) tilt = TYPED(weft_by_channel)(s, &w, a->dscale, access);
    real share = 1 / (real)*a->count;
    WEFT_FOR_GROUP (k, access) {
        offset.at[k] *= share;
        tilt.at[k] *= share * f.inverse_deviation.at[k];
    }
    for (; w.row < w.end; w.row += rows * w.step) {
        TYPED(weft_pending) xs[WEFT_ROWS_IN_FLIGHT], dys[WEFT_ROWS_IN_FLIGHT];
        WEFT_FOR_ROWS (u, rows) {
            int64_t at = weft_group_at(s, &w, u, false, access);
            xs[u] = TYPED(weft_fetch_group)(a->x, at, access);
            dys[u] = TYPED(weft_fetch_group)(a->dy, at, access);
        }
        WEFT_FOR_ROWS (u, rows) {
            TYPED(weft_group) x = TYPED(weft_open)(a->x, xs[u], access);
            TYPED(weft_group) g = TYPED(weft_open)(a->dy, dys[u], access);
            if (a->slope == WEFT_SLOPE_RECOMPUTED)
                g = TYPED(weft_activate_back)(a, g, TYPED(weft_apply_affine)(&f, x, access),
                                              access);
            WEFT_FOR_GROUP (k, access)
                g.at[k] = (g.at[k] - offset.at[k] - (x.at[k] - f.center.at[k]) * tilt.at[k]) *
                          f.gain.at[k];
            int64_t at = weft_group_at(s, &w, u, false, access);
            if (weft_has_row(&w, u))
                TYPED(weft_store_group)(a->result, at, g, access);
        }
    }
}

WEFT_BODY void TYPED(weft_normalize_channels_back)(const weft_channel_norm *a, weft_thread t) {
    WEFT_WITH_ACCESS(a->table.access, TYPED(weft_normalize_channels_back_with), a, t);
}

#endif
