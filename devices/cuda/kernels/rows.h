/* Kernels on bags and on selected rows. Rows are added by sorting their ids and summing each
 * segment of equal ones in order, so that no float is added atomically. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_ROWS_H
#define WEFT_DEVICES_CUDA_KERNELS_ROWS_H

#include "devices/cuda/kernels/thread.h"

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

/* A thread takes a pack of a row if rows are whole packs, and else one element. */
typedef struct weft_row_piece {
    int64_t row, column, width;
} weft_row_piece;

WEFT_BODY int64_t weft_pieces_of_row(int64_t width) {
    return width % WEFT_PACK ? width : width / WEFT_PACK;
}

WEFT_BODY weft_row_piece weft_piece_of_item(int64_t item, int64_t row_width) {
    int64_t pieces = weft_pieces_of_row(row_width), width = row_width % WEFT_PACK ? 1 : WEFT_PACK;
    int64_t row = item / pieces;
    weft_row_piece piece = {row, (item - row * pieces) * width, width};
    return piece;
}

typedef struct weft_bags {
    const int64_t *ids, *spans;
    weft_tensor weights; /* or no data */
    int64_t bag_count, length, height, width;
    weft_alarm alarm;
    const void *table; /* for summing */
    void *sums;
    weft_tagged_id *tagged; /* for tagging: each id with its place */
    int64_t *sources;       /* and each place's bag */
} weft_bags;

/* A bag's ids are [first, end). A bad span counts as empty. */
typedef struct weft_bag_span {
    int64_t first, end;
} weft_bag_span;

WEFT_BODY weft_bag_span weft_bag_of(const weft_bags *a, int64_t bag) {
    weft_bag_span span = {a->spans[2 * bag], a->spans[2 * bag + 1]}, none = {0, 0};
    if (span.first >= 0 && span.first <= span.end && span.end <= a->length)
        return span;
    weft_raise(&a->alarm, WEFT_BAD_BAG, span.first, span.end, a->length);
    return none;
}

/* One item: bags that together have more ids than there are must overlap. */
WEFT_BODY void weft_check_bags(const weft_bags *a, weft_thread t) {
    int64_t total = 0;
    for (int64_t bag = t.lane; bag < a->bag_count; bag += t.lanes) {
        weft_bag_span span = weft_bag_of(a, bag);
        total += span.end - span.first;
    }
    if (weft_team_sum(t, (double)total) <= (double)a->length || t.lane > 0)
        return;
    for (int64_t bag = 0, left = a->length; left >= 0; bag++) {
        weft_bag_span span = weft_bag_of(a, bag);
        if ((left -= span.end - span.first) < 0)
            weft_raise(&a->alarm, WEFT_BAD_BAG, span.first, span.end, a->length);
    }
}

WEFT_BODY double weft_weight_at(const weft_tensor *weights, int64_t place) {
    return weights->data ? weft_float_at(weights, place) : 1;
}

/* An item is a bag. Places that it leaves alone have been tagged as unused. */
WEFT_BODY void weft_tag_bags(const weft_bags *a, weft_thread t) {
    weft_bag_span span = weft_bag_of(a, t.item);
    for (int64_t k = span.first + t.lane; k < span.end; k += t.lanes) {
        int64_t row = weft_checked_row(&a->alarm, a->ids[k], a->height);
        a->tagged[k].id = weft_weight_at(&a->weights, k) != 0 ? row : a->height;
        a->sources[k] = t.item;
    }
}

/* The index of a row, or -1. */
WEFT_BODY int64_t weft_find_row(const weft_rows *rows, int64_t id) {
    int64_t low = 0, high = *rows->count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2, found = rows->ids[middle];
        if (found == id)
            return middle;
        low = found < id ? middle + 1 : low;
        high = found < id ? high : middle;
    }
    return -1;
}

typedef struct weft_row_term {
    weft_rows term, sum; /* a sum without ids is a whole table */
    weft_tagged_id *tagged;
    bool first; /* it is written, and not added */
} weft_row_term;

/* An item is a place for a row. The height marks an unused one, which so sorts last. */
WEFT_BODY void weft_tag_rows(const weft_row_term *a, weft_thread t) {
    bool used = a->term.count && t.item < *a->term.count;
    weft_tagged_id element = {used ? a->term.ids[t.item] : a->term.height, t.item};
    a->tagged[t.item] = element;
}

/* A segment that covers a whole block of this many places takes the block's sum ready made, so that
 * a frequent id does not hold up the launch. */
#define WEFT_SEGMENT_BLOCK 64

typedef struct weft_segments {
    const weft_tagged_id *sorted;
    int64_t length, chunk; /* segments are counted by the chunk of places that they end in */
    int64_t *tallies;      /* of each chunk */
    int64_t *ends;         /* of each segment */
    weft_rows rows;        /* gets the segments' count and ids */

    /* The terms are [outer, length, width], or else are the rows that `sources` names. */
    const void *terms;
    const int64_t *sources;
    weft_tensor weights;
    void *block_sums; /* [outer, length / WEFT_SEGMENT_BLOCK, width] */
    bool dense;       /* the values are a table [outer, height, width] to add to */
} weft_segments;

WEFT_BODY bool weft_ends_segment(const weft_segments *a, int64_t place) {
    int64_t id = a->sorted[place].id;
    return id < a->rows.height && (place + 1 == a->length || a->sorted[place + 1].id != id);
}

/* An item is a chunk. */
WEFT_BODY void weft_count_segments(const weft_segments *a, weft_thread t) {
    int64_t tally = 0, end = weft_least((t.item + 1) * a->chunk, a->length);
    for (int64_t place = t.item * a->chunk; place < end; place++)
        tally += weft_ends_segment(a, place);
    a->tallies[t.item] = tally;
}

/* Likewise. */
WEFT_BODY void weft_number_segments(const weft_segments *a, weft_thread t) {
    int64_t number = 0, end = weft_least((t.item + 1) * a->chunk, a->length);
    for (int64_t chunk = t.lane; chunk < t.item; chunk += t.lanes)
        number += a->tallies[chunk];
    number = (int64_t)weft_team_sum(t, (double)number);
    if (t.lane > 0)
        return;
    for (int64_t place = t.item * a->chunk; place < end; place++) {
        if (weft_ends_segment(a, place)) {
            a->rows.ids[number] = a->sorted[place].id;
            a->ends[number++] = place + 1;
        }
    }
    if (end == a->length)
        *a->rows.count = number;
}

#endif

#ifdef real

/* An item is an element of the sums. */
WEFT_BODY void TYPED(weft_sum_bags)(const weft_bags *a, weft_thread t) {
    weft_bag_span span = weft_bag_of(a, t.item / a->width);
    const real *column = (const real *)a->table + t.item % a->width;
    real total = 0;
    for (int64_t k = span.first; k < span.end; k++) {
        int64_t row = weft_checked_row(&a->alarm, a->ids[k], a->height);
        real weight = (real)weft_weight_at(&a->weights, k);
        if (row < a->height && weight != 0)
            total += weight * column[row * a->width];
    }
    ((real *)a->sums)[t.item] = total;
}

WEFT_BODY real TYPED(weft_sum_places)(const weft_segments *a, const weft_triple *at, int64_t first,
                                      int64_t end) {
    const real *column = (const real *)a->terms + at->outer * a->length * a->rows.width + at->inner;
    real total = 0;
    WEFT_UNROLL
    for (int64_t place = first; place < end; place++) {
        int64_t tag = a->sorted[place].tag;
        real term = column[(a->sources ? a->sources[tag] : tag) * a->rows.width];
        total += (real)weft_weight_at(&a->weights, tag) * term;
    }
    return total;
}

/* An item is an element of the blocks' sums. */
WEFT_BODY void TYPED(weft_sum_blocks)(const weft_segments *a, weft_thread t) {
    weft_triple at = weft_take_apart(t.item, a->length / WEFT_SEGMENT_BLOCK, a->rows.width);
    int64_t first = at.middle * WEFT_SEGMENT_BLOCK, end = first + WEFT_SEGMENT_BLOCK;
    int64_t id = a->sorted[first].id;
    if (id < a->rows.height && a->sorted[end - 1].id == id)
        ((real *)a->block_sums)[t.item] = TYPED(weft_sum_places)(a, &at, first, end);
}

/* An item is an element of [outer, capacity, width]. */
WEFT_BODY void TYPED(weft_sum_segments)(const weft_segments *a, weft_thread t) {
    const weft_rows *rows = &a->rows;
    weft_triple at = weft_take_apart(t.item, rows->capacity, rows->width);
    if (at.middle >= *rows->count)
        return;
    int64_t first = at.middle ? a->ends[at.middle - 1] : 0, end = a->ends[at.middle];
    int64_t block = weft_divide_up(first, WEFT_SEGMENT_BLOCK);
    int64_t blocks_before = at.outer * (a->length / WEFT_SEGMENT_BLOCK);
    real total = TYPED(weft_sum_places)(a, &at, first, weft_least(block * WEFT_SEGMENT_BLOCK, end));
    for (; block < end / WEFT_SEGMENT_BLOCK; block++)
        total += ((const real *)a->block_sums)[(blocks_before + block) * rows->width + at.inner];
    total += TYPED(weft_sum_places)(a, &at, block * WEFT_SEGMENT_BLOCK, end);
    real *values = (real *)rows->values;
    if (a->dense)
        values[(at.outer * rows->height + rows->ids[at.middle]) * rows->width + at.inner] += total;
    else
        values[t.item] = total;
}

/* An item is an element of the term if the sum is a table, and otherwise of the sum. */
WEFT_BODY void TYPED(weft_add_rows)(const weft_row_term *a, weft_thread t) {
    int64_t width = a->term.width, row = t.item / width, column = t.item % width;
    const real *term = (const real *)a->term.values;
    real *sum = (real *)a->sum.values;
    if (!a->sum.ids) {
        if (row < *a->term.count)
            sum[a->term.ids[row] * width + column] += term[t.item];
    } else if (row < *a->sum.count) {
        int64_t found = weft_find_row(&a->term, a->sum.ids[row]);
        sum[t.item] = (a->first ? 0 : sum[t.item]) + (found < 0 ? 0 : term[found * width + column]);
    }
}

#endif
