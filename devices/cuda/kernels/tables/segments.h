/* Kernels that add rows up by id, with no float added atomically. Each table has a line of ids,
 * which are tagged with their places and sorted. A segment is a run of equal ids, and its rows are
 * summed in an order that depends on the ids alone. All lines of a launch have one length. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_TABLES_SEGMENTS_H
#define WEFT_DEVICES_CUDA_KERNELS_TABLES_SEGMENTS_H

#include "devices/cuda/kernels/tables/lookups.h"

/* The id of a place that adds nothing. It sorts last. */
#define WEFT_UNUSED_ID INT64_MAX

/* A frequent id must not hold up the launch. So small blocks of places are summed first, then large
 * blocks of those, and a segment takes the blocks that it covers ready made. */
enum {
    WEFT_SMALL_BLOCK = 16,
    WEFT_LARGE_BLOCK = WEFT_SMALL_BLOCK * WEFT_SMALL_BLOCK,
};

/* ---- Tagging ---- */

typedef struct weft_tagging {
    weft_id_lists lists;
    weft_tagged_id *tagged; /* [lines, length] */
    int64_t *bags;          /* likewise: the bag of each place */
    int64_t length, most_bags;
    weft_dtype dtype; /* of the weights */
} weft_tagging;

/* An item is a place. Those of bags are left unused, for the next kernel. */
WEFT_BODY void weft_tag_lookups(const weft_tagging *a, weft_thread t) {
    int64_t line = t.item / a->length, place = t.item - line * a->length;
    const weft_id_list *list = &a->lists.of[line];
    bool is_used = !list->spans && place < list->length;
    int64_t row = is_used ? weft_row_at(list, a->lists.fault, place) : list->height;
    weft_tagged_id element = {row < list->height ? row : WEFT_UNUSED_ID, place};
    a->tagged[t.item] = element;
}

/* An item is one of [lines, most_bags]. */
WEFT_BODY void weft_tag_bags(const weft_tagging *a, weft_thread t) {
    int64_t line = t.item / a->most_bags, bag = t.item - line * a->most_bags;
    const weft_id_list *list = &a->lists.of[line];
    if (bag >= list->bag_count)
        return;
    weft_bag_span span = weft_bag_of(list, a->lists.fault, bag);
    for (int64_t k = span.first + t.lane; k < span.end; k += t.lanes) {
        int64_t row = weft_row_at(list, a->lists.fault, k);
        bool has_weight =
            !list->weights || (a->dtype == WEFT_F32 ? ((const float *)list->weights)[k] != 0
                                                    : ((const double *)list->weights)[k] != 0);
        if (has_weight && row < list->height)
            a->tagged[line * a->length + k].id = row;
        a->bags[line * a->length + k] = bag;
    }
}

/* The terms of a sum of selected rows. Each fills one sorted run of a line, and tags its ids with
 * where their rows start, in elements. */
typedef struct weft_row_terms {
    weft_tagged_id *tagged;
    int64_t run, width;
    struct {
        const int64_t *head; /* the count, and then the ids */
        int64_t start;
    } terms[WEFT_MOST_TENSORS];
} weft_row_terms;

/* An item is a place. */
WEFT_BODY void weft_tag_rows(const weft_row_terms *a, weft_thread t) {
    int64_t term = t.item / a->run, row = t.item - term * a->run;
    const int64_t *head = a->terms[term].head;
    weft_tagged_id element = {row < head[0] ? head[1 + row] : WEFT_UNUSED_ID,
                              a->terms[term].start + row * a->width};
    a->tagged[t.item] = element;
}

/* ---- Finding the segments ---- */

/* A warp takes a chunk of places, and counts the segments that end there. */
typedef struct weft_segments {
    const weft_tagged_id *sorted;     /* [lines, length] */
    int64_t length, chunk, chunks;    /* a chunk is a whole number of warps long */
    int64_t *tallies;                 /* [lines, chunks] */
    int64_t *ends;                    /* [lines, length]: of each segment */
    int64_t *heads[WEFT_MOST_TABLES]; /* each gets its line's count of segments, then their ids */
} weft_segments;

WEFT_BODY bool weft_ends_segment(const weft_tagged_id *line, int64_t length, int64_t place) {
    int64_t id = place < length ? line[place].id : WEFT_UNUSED_ID;
    return id != (place + 1 < length ? line[place + 1].id : WEFT_UNUSED_ID);
}

/* An item is a chunk. */
WEFT_BODY void weft_count_segments(const weft_segments *a, weft_thread t) {
    int64_t line = t.item / a->chunks, first = (t.item - line * a->chunks) * a->chunk;
    int tally = 0;
    WEFT_UNROLL
    for (int64_t place = first + t.lane; place < first + a->chunk; place += t.lanes)
        tally += weft_ends_segment(a->sorted + line * a->length, a->length, place);
    double total = weft_team_sum(t, tally);
    if (t.lane == 0)
        a->tallies[t.item] = (int64_t)total;
}

WEFT_BODY int weft_count_bits(uint32_t bits) {
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    return (int)(((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24);
}

/* Likewise. The lanes learn which of them end a segment from a sum of one bit each. */
WEFT_BODY void weft_number_segments(const weft_segments *a, weft_thread t) {
    int64_t line = t.item / a->chunks, first = (t.item - line * a->chunks) * a->chunk, number = 0;
    const weft_tagged_id *sorted = a->sorted + line * a->length;
    uint32_t own_bit = UINT32_C(1) << t.lane;
    WEFT_UNROLL
    for (int64_t chunk = line * a->chunks + t.lane; chunk < t.item; chunk += t.lanes)
        number += a->tallies[chunk];
    number = (int64_t)weft_team_sum(t, (double)number);
    for (int64_t place = first + t.lane; place < first + a->chunk; place += t.lanes) {
        bool ends = weft_ends_segment(sorted, a->length, place);
        uint32_t bits = (uint32_t)weft_team_sum(t, ends ? own_bit : 0);
        if (ends) {
            int64_t segment = number + weft_count_bits(bits & (own_bit - 1));
            a->heads[line][1 + segment] = sorted[place].id;
            a->ends[line * a->length + segment] = place + 1;
        }
        number += weft_count_bits(bits);
    }
    if (first + a->chunk >= a->length && t.lane == 0)
        a->heads[line][0] = number;
}

/* ---- Summing them ---- */

typedef struct weft_line_terms {
    const void *terms, *weights; /* the weights, which may be NULL, are by place */
    const int64_t *bags;         /* if not NULL, the term of a place is the row of its bag */
    int64_t stride;
    const int64_t *head;
    void *sums;
    int64_t capacity;
} weft_line_terms;

typedef struct weft_segment_sums {
    const weft_tagged_id *sorted;
    const int64_t *ends;
    int64_t length, width;
    bool packed;
    /* For a dense scatter, which has one line: the terms are [outer, length, width], and the sums
     * are added to a table [outer, height, width]. Otherwise `outer` is 1, and `height` is 0. */
    int64_t outer, height;
    /* [lines * outer, blocks, width] each, or NULL if the segments are all short. */
    void *small_sums, *large_sums;
    int64_t block; /* the size of those that this launch sums */
    weft_tensor_items items;
    weft_line_terms lines[WEFT_MOST_TABLES];
} weft_segment_sums;

/* The columns that a thread sums, of one line and one index of `outer`. */
typedef struct weft_strip {
    int64_t line, outer, column, width;
} weft_strip;

/* Where the strip has the sum of a block of this size. */
WEFT_BODY int64_t weft_block_place(const weft_segment_sums *a, weft_strip at, int64_t size,
                                   int64_t block) {
    return ((at.line * a->outer + at.outer) * (a->length / size) + block) * a->width + at.column;
}

#endif

#ifdef real

WEFT_BODY TYPED(weft_pack)
    TYPED(weft_add_places)(const weft_segment_sums *a, weft_strip at, TYPED(weft_pack) sum,
                           int64_t first, int64_t end) {
    const weft_line_terms *line = &a->lines[at.line];
    const weft_tagged_id *sorted = a->sorted + at.line * a->length;
    int64_t start = at.outer * a->length * a->width + at.column;
    /* The usual case has a loop without branches, whose loads can overlap. */
    if (a->packed && !line->bags) {
        WEFT_UNROLL
        for (int64_t place = first; place < end; place++)
            sum = TYPED(weft_add_packs)(
                sum, TYPED(weft_load)(line->terms, false, start + sorted[place].tag * line->stride,
                                      WEFT_PACK));
        return sum;
    }
    for (int64_t place = first; place < end; place++) {
        int64_t tag = sorted[place].tag, row = line->bags ? line->bags[tag] : tag;
        sum = TYPED(weft_add_scaled)(
            sum, line->weights ? ((const real *)line->weights)[tag] : 1,
            TYPED(weft_load)(line->terms, false, start + row * line->stride, at.width));
    }
    return sum;
}

/* Adds the blocks of this size that lie between two places. */
WEFT_BODY TYPED(weft_pack)
    TYPED(weft_add_blocks)(const weft_segment_sums *a, weft_strip at, TYPED(weft_pack) sum,
                           int64_t size, int64_t first, int64_t end) {
    const void *sums = size == WEFT_SMALL_BLOCK ? a->small_sums : a->large_sums;
    WEFT_UNROLL
    for (int64_t block = first / size; block < end / size; block++)
        sum = TYPED(weft_add_packs)(
            sum, TYPED(weft_load)(sums, false, weft_block_place(a, at, size, block), at.width));
    return sum;
}

/* An item is a piece of a block's sum. Only a block within one segment is needed. */
WEFT_BODY void TYPED(weft_sum_blocks)(const weft_segment_sums *a, weft_thread t) {
    bool is_small = a->block == WEFT_SMALL_BLOCK;
    int64_t blocks = is_small ? a->length / WEFT_SMALL_BLOCK : a->length / WEFT_LARGE_BLOCK;
    weft_row_piece piece = weft_piece_of_item(t.item, a->width, a->packed);
    weft_triple block = weft_take_apart(piece.row, a->outer, blocks);
    weft_strip at = {block.outer, block.middle, piece.column, piece.width};
    const weft_tagged_id *sorted = a->sorted + at.line * a->length;
    int64_t first = block.inner * a->block, end = first + a->block;
    if (sorted[first].id == WEFT_UNUSED_ID || sorted[first].id != sorted[end - 1].id)
        return;
    TYPED(weft_pack) sum = {{0}};
    sum = is_small ? TYPED(weft_add_places)(a, at, sum, first, end)
                   : TYPED(weft_add_blocks)(a, at, sum, WEFT_SMALL_BLOCK, first, end);
    TYPED(weft_store)
    (is_small ? a->small_sums : a->large_sums, false, piece.row * a->width + at.column, at.width,
     sum);
}

/* Single places, small blocks, large blocks, small blocks and single places. */
WEFT_BODY TYPED(weft_pack)
    TYPED(weft_sum_segment)(const weft_segment_sums *a, weft_strip at, int64_t first, int64_t end) {
    const int64_t small = WEFT_SMALL_BLOCK, large = WEFT_LARGE_BLOCK;
    int64_t small_first = (first + small - 1) / small * small, small_end = end / small * small;
    bool has_blocks = a->small_sums && small_first < small_end;
    TYPED(weft_pack) sum = {{0}};
    sum = TYPED(weft_add_places)(a, at, sum, first, has_blocks ? small_first : end);
    if (!has_blocks)
        return sum;
    int64_t large_first = weft_least((first + large - 1) / large * large, small_end);
    int64_t large_end = weft_greatest(end / large * large, large_first);
    sum = TYPED(weft_add_blocks)(a, at, sum, small, small_first, large_first);
    sum = TYPED(weft_add_blocks)(a, at, sum, large, large_first, large_end);
    sum = TYPED(weft_add_blocks)(a, at, sum, small, large_end, small_end);
    return TYPED(weft_add_places)(a, at, sum, small_end, end);
}

/* An item is a piece of a line's [outer, capacity] rows. */
WEFT_BODY void TYPED(weft_sum_segments)(const weft_segment_sums *a, weft_thread t) {
    int index = weft_tensor_of_item(&a->items, t.item);
    const weft_line_terms *line = &a->lines[index];
    weft_row_piece piece = weft_piece_of_item(t.item - a->items.starts[index], a->width, a->packed);
    weft_strip at = {index, a->outer > 1 ? piece.row / line->capacity : 0, piece.column,
                     piece.width};
    int64_t segment = piece.row - at.outer * line->capacity;
    if (segment >= line->head[0])
        return;
    const int64_t *end = a->ends + index * a->length + segment;
    TYPED(weft_pack) sum = TYPED(weft_sum_segment)(a, at, segment ? end[-1] : 0, *end);
    int64_t row = a->height ? at.outer * a->height + line->head[1 + segment] : segment;
    int64_t to = row * a->width + at.column;
    if (a->height)
        sum = TYPED(weft_add_packs)(TYPED(weft_load)(line->sums, false, to, at.width), sum);
    TYPED(weft_store)(line->sums, false, to, at.width, sum);
}

#endif
