/* Kernels that look rows up in many tables at once, singly or by the bag. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_TABLES_LOOKUPS_H
#define WEFT_DEVICES_CUDA_KERNELS_TABLES_LOOKUPS_H

#include "devices/cuda/kernels/tables/rows.h"

/* The ids that are looked up in one table. */
typedef struct weft_id_list {
    const int64_t *ids, *spans; /* no spans: each id is looked up alone */
    const void *weights;        /* or NULL */
    int64_t stride, length;     /* of the ids */
    int64_t bag_count, height;
    const char *origin;
} weft_id_list;

/* The row that the id at this place names, or the height. */
WEFT_BODY int64_t weft_row_at(const weft_id_list *list, weft_fault *fault, int64_t place) {
    weft_alarm alarm = {fault, list->origin};
    return weft_checked_row(&alarm, list->ids[place * list->stride], list->height);
}

/* A bag's ids are [first, end). A bad span counts as empty. */
typedef struct weft_bag_span {
    int64_t first, end;
} weft_bag_span;

WEFT_BODY weft_bag_span weft_bag_of(const weft_id_list *list, weft_fault *fault, int64_t bag) {
    weft_bag_span span = {list->spans[2 * bag], list->spans[2 * bag + 1]}, none = {0, 0};
    weft_alarm alarm = {fault, list->origin};
    if (span.first >= 0 && span.first <= span.end && span.end <= list->length)
        return span;
    weft_raise(&alarm, WEFT_BAD_BAG, span.first, span.end, list->length);
    return none;
}

typedef struct weft_id_lists {
    weft_fault *fault;
    weft_id_list of[WEFT_MOST_TABLES];
} weft_id_lists;

/* An item is a list. Bags that together have more ids than there are must overlap. */
WEFT_BODY void weft_check_bags(const weft_id_lists *a, weft_thread t) {
    const weft_id_list *list = &a->of[t.item];
    weft_alarm alarm = {a->fault, list->origin};
    int64_t total = 0;
    /* This loop raises no alarm, so that its loads can overlap. Each bag's reader does that. */
    WEFT_UNROLL
    for (int64_t bag = t.lane; bag < list->bag_count; bag += t.lanes) {
        int64_t first = list->spans[2 * bag], end = list->spans[2 * bag + 1];
        total += first >= 0 && first <= end && end <= list->length ? end - first : 0;
    }
    if (weft_team_sum(t, (double)total) <= (double)list->length || t.lane > 0)
        return;
    for (int64_t bag = 0, left = list->length; left >= 0; bag++) {
        weft_bag_span span = weft_bag_of(list, a->fault, bag);
        if ((left -= span.end - span.first) < 0)
            weft_raise(&alarm, WEFT_BAD_BAG, span.first, span.end, list->length);
    }
}

/* A part fills some columns of the result. One without ids copies its rows in order. */
typedef struct weft_lookup_part {
    const void *table;
    int64_t width, column;
    bool rounded, packed;
} weft_lookup_part;

typedef struct weft_lookups {
    weft_id_lists lists;
    weft_tensor_items items;
    weft_lookup_part parts[WEFT_MOST_TABLES];
    void *result;
    int64_t stride;
    bool rounded;
    int64_t first, end; /* the tables hold only these rows, and the others count as zeros */
} weft_lookups;

#endif

#ifdef real

WEFT_BODY TYPED(weft_pack)
    TYPED(weft_add_scaled)(TYPED(weft_pack) sum, real weight, TYPED(weft_pack) term) {
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_PACK; k++)
        sum.at[k] += weight * term.at[k];
    return sum;
}

WEFT_BODY TYPED(weft_pack)
    TYPED(weft_table_piece)(const weft_lookups *a, int part, int64_t row, weft_row_piece at) {
    bool is_held = row >= a->first && row < a->end && row < a->lists.of[part].height;
    return TYPED(weft_load)(a->parts[part].table, a->parts[part].rounded,
                            (row - a->first) * a->parts[part].width + at.column,
                            is_held ? at.width : 0);
}

WEFT_BODY TYPED(weft_pack) TYPED(weft_sum_bag)(const weft_lookups *a, int part, weft_row_piece at) {
    const weft_id_list *list = &a->lists.of[part];
    weft_bag_span span = weft_bag_of(list, a->lists.fault, at.row);
    TYPED(weft_pack) sum = {{0}};
    for (int64_t k = span.first; k < span.end; k++) {
        int64_t row = weft_row_at(list, a->lists.fault, k);
        real weight = list->weights ? ((const real *)list->weights)[k] : 1;
        if (weight != 0)
            sum = TYPED(weft_add_scaled)(sum, weight, TYPED(weft_table_piece)(a, part, row, at));
    }
    return sum;
}

/* An item is a piece of a part's row. */
WEFT_BODY void TYPED(weft_look_up_rows)(const weft_lookups *a, weft_thread t) {
    int part = weft_tensor_of_item(&a->items, t.item);
    const weft_id_list *list = &a->lists.of[part];
    weft_row_piece at = weft_piece_of_item(t.item - a->items.starts[part], a->parts[part].width,
                                           a->parts[part].packed);
    TYPED(weft_pack) x;
    if (list->spans)
        x = TYPED(weft_sum_bag)(a, part, at);
    else
        x = TYPED(weft_table_piece)(
            a, part, list->ids ? weft_row_at(list, a->lists.fault, at.row) : at.row, at);
    TYPED(weft_store)
    (a->result, a->rounded, at.row * a->stride + a->parts[part].column + at.column, at.width, x);
}

#endif
