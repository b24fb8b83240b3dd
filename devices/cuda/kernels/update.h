/* Kernels that change variables, the gradients' norm for clipping, and the flag that gates them. A
 * launch serves many tensors. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_UPDATE_H
#define WEFT_DEVICES_CUDA_KERNELS_UPDATE_H

#include "devices/cuda/kernels/tables/rows.h"

/* The elements whose squares one block sums. */
#define WEFT_SQUARED_CHUNK (64 * WEFT_BLOCK)

/* Dense, or selected rows. */
typedef struct weft_gradient {
    const void *values;
    const int64_t *head; /* of selected rows, or NULL: their count, and then their ids */
    int64_t width;       /* of a row, or of all of a dense gradient */
} weft_gradient;

/* The index of the row with this id, or -1. */
WEFT_BODY int64_t weft_find_gradient_row(const weft_gradient *g, int64_t id) {
    int64_t count = g->head[0], index = weft_count_below(g->head + 1, count, id);
    return index < count && g->head[1 + index] == id ? index : -1;
}

typedef struct weft_updated {
    void *parameter, *state[2]; /* NULL where the optimizer has none */
    void *rounded;              /* the parameter's bfloat16 copy, or NULL */
    weft_gradient gradient;
} weft_updated;

typedef struct weft_updates {
    weft_update_attributes attributes;
    const double *rate, *scale;
    const int64_t *number;
    void *step;      /* a weft_step, which one thread works out for all */
    bool skips_rows; /* the rows of a table that have no gradient do not change */
    weft_tensor_items items;
    weft_updated tensors[WEFT_MOST_TENSORS];
} weft_updates;

typedef struct weft_averages {
    double keep;
    bool starts_at_x;      /* in step 1, keep is 0 */
    const int64_t *number; /* of the step, or NULL */
    weft_tensor_items items;
    struct {
        void *variable;
        const void *x;
    } tensors[WEFT_MOST_TENSORS];
} weft_averages;

typedef struct weft_squares {
    double *partials; /* one for each item */
    weft_tensor_items items;
    weft_gradient tensors[WEFT_MOST_TENSORS];
} weft_squares;

typedef struct weft_partial_sums {
    const double *partials;
    int64_t count;
    double *total;
} weft_partial_sums;

/* One item. */
WEFT_BODY void weft_sum_partials(const weft_partial_sums *a, weft_thread t) {
    double total = 0;
    WEFT_UNROLL
    for (int64_t i = t.lane; i < a->count; i += t.lanes)
        total += a->partials[i];
    total = weft_team_sum(t, total);
    if (t.lane == 0)
        *a->total = total;
}

typedef struct weft_fault_flag {
    const weft_fault *fault;
    double *flag;
} weft_fault_flag;

WEFT_BODY void weft_flag_fault(const weft_fault_flag *a, weft_thread t) {
    a->flag[t.item] = *(const volatile int *)&a->fault->claimed != 0;
}

#endif

#ifdef real

/* An item is a chunk. Those past a table's selected rows are empty. */
WEFT_BODY void TYPED(weft_sum_squares)(const weft_squares *a, weft_thread t) {
    int tensor = weft_tensor_of_item(&a->items, t.item);
    const weft_gradient *g = &a->tensors[tensor];
    int64_t first = (t.item - a->items.starts[tensor]) * WEFT_SQUARED_CHUNK;
    int64_t end = weft_least(first + WEFT_SQUARED_CHUNK, g->width * (g->head ? g->head[0] : 1));
    real total = 0;
    WEFT_UNROLL
    for (int64_t at = first + t.lane * WEFT_PACK; at < end; at += t.lanes * WEFT_PACK) {
        TYPED(weft_pack) x = TYPED(weft_load)(g->values, false, at, end - at);
        WEFT_UNROLL
        for (int k = 0; k < WEFT_PACK; k++)
            total += x.at[k] * x.at[k];
    }
    double sum = weft_team_sum(t, total);
    if (t.lane == 0)
        a->partials[t.item] = sum;
}

WEFT_BODY void TYPED(weft_plan_step)(const weft_updates *a, weft_thread t) {
    ((TYPED(weft_step) *)a->step)[t.item] =
        TYPED(weft_step_of)(&a->attributes, *a->rate, *a->number, *a->scale);
}

WEFT_BODY void TYPED(weft_update_pack)(const weft_updates *a, const weft_updated *x, int64_t at,
                                       int64_t width, TYPED(weft_pack) g) {
    if (*a->number < 1)
        return;
    const TYPED(weft_step) step = *(const TYPED(weft_step) *)a->step;
    TYPED(weft_pack) p = TYPED(weft_load)(x->parameter, false, at, width);
    TYPED(weft_pack) first = TYPED(weft_load)(x->state[0], false, at, x->state[0] ? width : 0);
    TYPED(weft_pack) second = TYPED(weft_load)(x->state[1], false, at, x->state[1] ? width : 0);
    WEFT_UNROLL
    for (int k = 0; k < WEFT_PACK; k++) {
        switch ((weft_optimizer_kind)a->attributes.optimizer) {
        case WEFT_OPTIMIZER_SGD:
            p.at[k] = x->state[0] ? TYPED(weft_sgd_momentum)(&step, p.at[k], g.at[k], &first.at[k])
                                  : TYPED(weft_sgd)(&step, p.at[k], g.at[k]);
            break;
        case WEFT_OPTIMIZER_ADAM:
        case WEFT_OPTIMIZER_ADAMW:
            p.at[k] = TYPED(weft_adam)(&step, p.at[k], g.at[k], &first.at[k], &second.at[k]);
            break;
        case WEFT_OPTIMIZER_MUON:
            p.at[k] = TYPED(weft_muon)(&step, p.at[k], g.at[k], &first.at[k], second.at[k]);
            break;
        case WEFT_OPTIMIZER_ADAGRAD:
            p.at[k] = TYPED(weft_adagrad)(&step, p.at[k], g.at[k], &first.at[k]);
            break;
        }
    }
    TYPED(weft_store)(x->parameter, false, at, width, p);
    TYPED(weft_store)(x->state[0], false, at, x->state[0] ? width : 0, first);
    /* In the second state's place Muon has its direction, which is only read. */
    if (x->state[1] && a->attributes.optimizer != WEFT_OPTIMIZER_MUON)
        TYPED(weft_store)(x->state[1], false, at, width, second);
    TYPED(weft_store)(x->rounded, true, at, x->rounded ? width : 0, p);
}

/* An item is a pack. */
WEFT_BODY void TYPED(weft_update_tensors)(const weft_updates *a, weft_thread t) {
    int tensor = weft_tensor_of_item(&a->items, t.item);
    const weft_updated *x = &a->tensors[tensor];
    int64_t at = (t.item - a->items.starts[tensor]) * WEFT_PACK, width = x->gradient.width - at;
    TYPED(weft_update_pack)
    (a, x, at, width, TYPED(weft_load)(x->gradient.values, false, at, width));
}

/* An item is a piece of a row: of the gradient if the other rows are skipped, and else of the
 * table. */
WEFT_BODY void TYPED(weft_update_rows)(const weft_updates *a, weft_thread t) {
    int tensor = weft_tensor_of_item(&a->items, t.item);
    const weft_updated *x = &a->tensors[tensor];
    const weft_gradient *rows = &x->gradient;
    weft_row_piece at = weft_piece_of_item(t.item - a->items.starts[tensor], rows->width,
                                           rows->width % WEFT_PACK == 0);
    if (a->skips_rows && at.row >= rows->head[0])
        return;
    int64_t id = a->skips_rows ? rows->head[1 + at.row] : at.row;
    int64_t index = a->skips_rows ? at.row : weft_find_gradient_row(rows, id);
    TYPED(weft_pack)
    g = TYPED(weft_load)(rows->values, false, index * rows->width + at.column,
                         index < 0 ? 0 : at.width);
    TYPED(weft_update_pack)(a, x, id * rows->width + at.column, at.width, g);
}

/* An item is an element. */
WEFT_BODY void TYPED(weft_move_averages)(const weft_averages *a, weft_thread t) {
    if (a->number && *a->number < 1)
        return;
    int tensor = weft_tensor_of_item(&a->items, t.item);
    int64_t at = t.item - a->items.starts[tensor];
    real *variable = (real *)a->tensors[tensor].variable + at;
    real x = ((const real *)a->tensors[tensor].x)[at];
    double keep = a->starts_at_x && a->number && *a->number == 1 ? 0 : a->keep;
    *variable = keep == 0 ? x : (real)(keep * *variable + (1 - keep) * x);
}

#endif
