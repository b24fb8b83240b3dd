/* What the kernels on tables share, and those that move selected rows. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_TABLES_ROWS_H
#define WEFT_DEVICES_CUDA_KERNELS_TABLES_ROWS_H

#include "devices/cuda/kernels/thread.h"

/* What a launch takes, within the 4 KiB that it may have of arguments. */
enum {
    WEFT_MOST_TENSORS = 50,
    WEFT_MOST_TABLES = 32,
};

/* A launch's items are numbered through its tensors. */
typedef struct weft_tensor_items {
    int count;
    int64_t starts[WEFT_MOST_TENSORS + 1]; /* of each tensor, and then the end */
} weft_tensor_items;

/* On the host: adds a tensor of so many items, and returns its index. */
static inline int weft_add_tensor(weft_tensor_items *items, int64_t count) {
    items->starts[items->count + 1] = items->starts[items->count] + count;
    return items->count++;
}

static inline int64_t weft_item_count(const weft_tensor_items *items) {
    return items->starts[items->count];
}

WEFT_BODY int weft_tensor_of_item(const weft_tensor_items *items, int64_t item) {
    int low = 0, high = items->count - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (items->starts[middle] <= item)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* How many of these ascending ids are below `id`. */
WEFT_BODY int64_t weft_count_below(const int64_t *ids, int64_t count, int64_t id) {
    int64_t low = 0, high = count;
    while (low < high) {
        int64_t middle = (low + high) >> 1;
        if (ids[middle] < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* What a thread takes of a row: a pack if the rows are `packed`, and else one element. They are
 * packed if their width, and every stride and offset that places them, are whole packs. */
typedef struct weft_row_piece {
    int64_t row, column, width;
} weft_row_piece;

WEFT_BODY int64_t weft_pieces_of_row(int64_t width, bool packed) {
    return packed ? width / WEFT_PACK : width;
}

WEFT_BODY weft_row_piece weft_piece_of_item(int64_t item, int64_t row_width, bool packed) {
    int64_t pieces = weft_pieces_of_row(row_width, packed), width = packed ? WEFT_PACK : 1;
    int64_t row = item / pieces;
    weft_row_piece piece = {row, (item - row * pieces) * width, width};
    return piece;
}

typedef struct weft_row_move {
    weft_rows from, to;
    int64_t first; /* in taking a share: the id that becomes 0 */
} weft_row_move;

#endif

#ifdef real

/* An item is a piece of `from`. `to` has only values, those of a whole table. */
WEFT_BODY void TYPED(weft_add_rows)(const weft_row_move *a, weft_thread t) {
    int64_t width = a->from.width;
    weft_row_piece at = weft_piece_of_item(t.item, width, width % WEFT_PACK == 0);
    if (at.row >= *a->from.count)
        return;
    int64_t to = a->from.ids[at.row] * width + at.column;
    TYPED(weft_pack)
    term = TYPED(weft_load)(a->from.values, false, at.row * width + at.column, at.width);
    TYPED(weft_pack) sum = TYPED(weft_load)(a->to.values, false, to, at.width);
    TYPED(weft_store)(a->to.values, false, to, at.width, TYPED(weft_add_packs)(sum, term));
}

/* An item is a piece of `to`, and there is at least one. */
WEFT_BODY void TYPED(weft_take_rows)(const weft_row_move *a, weft_thread t) {
    const weft_rows *from = &a->from, *to = &a->to;
    weft_row_piece at = weft_piece_of_item(t.item, to->width, to->width % WEFT_PACK == 0);
    int64_t start = weft_count_below(from->ids, *from->count, a->first), row = start + at.row;
    if (t.item == 0)
        *to->count = weft_count_below(from->ids, *from->count, a->first + to->height) - start;
    if (row >= *from->count || from->ids[row] >= a->first + to->height)
        return;
    if (at.column == 0)
        to->ids[at.row] = from->ids[row] - a->first;
    TYPED(weft_pack)
    x = TYPED(weft_load)(from->values, false, row * to->width + at.column, at.width);
    TYPED(weft_store)(to->values, false, at.row * to->width + at.column, at.width, x);
}

#endif
