/* Kernels that change variables, and the flag that gates them. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_UPDATE_H
#define WEFT_DEVICES_CUDA_KERNELS_UPDATE_H

#include "devices/cuda/kernels/rows.h"

/* As many as fit in the 4 KiB that a launch may have of arguments. */
#define WEFT_MOST_UPDATES 72

typedef struct weft_updated {
    void *parameter, *state[2]; /* NULL where the optimizer has none */
    const void *gradient;
    int64_t count;
    int64_t first_item; /* an item is a pack, and they are counted through the tensors */
} weft_updated;

typedef struct weft_updates {
    weft_update_attributes attributes;
    const double *rate, *scale;
    const int64_t *number;
    void *step; /* a weft_step, which one thread works out for all */
    int count;
    weft_updated tensors[WEFT_MOST_UPDATES];
    weft_rows rows; /* the gradient of one tensor, if it is selected rows */
    bool skips_rows;
} weft_updates;

typedef struct weft_average {
    void *variable;
    const void *x;
    double keep;
    const int64_t *number; /* of the step, or NULL */
} weft_average;

typedef struct weft_fault_flag {
    const weft_fault *fault;
    double *flag;
} weft_fault_flag;

WEFT_BODY void weft_flag_fault(const weft_fault_flag *a, weft_thread t) {
    a->flag[t.item] = *(const volatile int *)&a->fault->claimed != 0;
}

#endif

#ifdef real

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
        case WEFT_OPTIMIZER_ADAGRAD:
            p.at[k] = TYPED(weft_adagrad)(&step, p.at[k], g.at[k], &first.at[k]);
            break;
        }
    }
    TYPED(weft_store)(x->parameter, false, at, width, p);
    TYPED(weft_store)(x->state[0], false, at, x->state[0] ? width : 0, first);
    TYPED(weft_store)(x->state[1], false, at, x->state[1] ? width : 0, second);
}

WEFT_BODY void TYPED(weft_update_tensors)(const weft_updates *a, weft_thread t) {
    int low = 0, high = a->count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (a->tensors[middle].first_item <= t.item)
            low = middle;
        else
            high = middle - 1;
    }
    const weft_updated *x = &a->tensors[low];
    int64_t at = (t.item - x->first_item) * WEFT_PACK, width = x->count - at;
    TYPED(weft_update_pack)(a, x, at, width, TYPED(weft_load)(x->gradient, false, at, width));
}

/* An item is an element of the gradient if the other rows are skipped, and else of the table. */
WEFT_BODY void TYPED(weft_update_rows)(const weft_updates *a, weft_thread t) {
    const weft_rows *rows = &a->rows;
    int64_t row = t.item / rows->width, column = t.item % rows->width;
    if (a->skips_rows && row >= *rows->count)
        return;
    int64_t id = a->skips_rows ? rows->ids[row] : row;
    int64_t index = a->skips_rows ? row : weft_find_row(rows, id);
    TYPED(weft_pack) g = {{0}};
    if (index >= 0)
        g.at[0] = ((const real *)rows->values)[index * rows->width + column];
    TYPED(weft_update_pack)(a, &a->tensors[0], id * rows->width + column, 1, g);
}

WEFT_BODY void TYPED(weft_move_average)(const weft_average *a, weft_thread t) {
    if (a->number && *a->number < 1)
        return;
    real *variable = (real *)a->variable + t.item;
    *variable = (real)(a->keep * *variable + (1 - a->keep) * ((const real *)a->x)[t.item]);
}

#endif
