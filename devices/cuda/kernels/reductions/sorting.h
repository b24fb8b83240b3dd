/* A stable merge sort of many lines at once, in which each element finds its own place, and the
 * kernels on lines that fill it, read it, or need none. An item is an element unless noted. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_SORTING_H
#define WEFT_DEVICES_CUDA_KERNELS_REDUCTIONS_SORTING_H

#include "devices/cuda/kernels/thread.h"

/* Each launch merges this many runs into one, so 32,768 ids take five. */
#define WEFT_MERGED_RUNS 8

/* Lines of `length`, below 2^30, with sorted runs of `run` elements. */
typedef struct weft_merge {
    const weft_tagged_id *from;
    weft_tagged_id *to;
    int length, run;
    int64_t first_step; /* the largest power of two that is at most `run` */
} weft_merge;

/* An element goes after the elements before it in its own run, and after those of the other runs
 * that are smaller, or are equal and came first. The searches of the other runs go in step and
 * without branches, so that their loads overlap. */
WEFT_BODY void weft_merge_runs(const weft_merge *a, weft_thread t) {
    int place = (int)(t.item % a->length), own = place / a->run;
    int first = own - own % WEFT_MERGED_RUNS;
    const weft_tagged_id *line = a->from + (t.item - place);
    weft_tagged_id element = line[place];
    int64_t to = t.item - (int64_t)(own - first) * a->run;
    int passed[WEFT_MERGED_RUNS - 1], ends[WEFT_MERGED_RUNS - 1];
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_MERGED_RUNS - 1; k++) {
        int64_t start = (int64_t)(first + k + (first + k >= own)) * a->run;
        passed[k] = (int)weft_least(start, a->length);
        ends[k] = (int)weft_least(start + a->run, a->length);
        to -= passed[k];
    }
    for (int step = (int)a->first_step; step > 0; step /= 2) {
        WEFT_UNROLL_ALL
        for (int k = 0; k < WEFT_MERGED_RUNS - 1; k++) {
            int probe = passed[k] + step - 1;
            int64_t id = line[probe < ends[k] ? probe : place].id;
            bool is_before = probe < place ? id <= element.id : id < element.id;
            passed[k] += probe < ends[k] && is_before ? step : 0;
        }
    }
    WEFT_UNROLL_ALL
    for (int k = 0; k < WEFT_MERGED_RUNS - 1; k++)
        to += passed[k];
    a->to[to] = element;
}

/* x is [outer, length, inner], y is [outer, count, inner], and `tagged` is [outer, inner, length].
 */
typedef struct weft_lines {
    weft_tensor x, y;
    weft_tagged_id *tagged;
    int64_t length, count, inner;
    int64_t function, size; /* for scattering; the size of an element */
    bool is_signed;
    bool reverse; /* or, in finding an extreme, the last among equals */
    weft_alarm alarm;
} weft_lines;

WEFT_BODY int64_t weft_line_place(const weft_lines *a, int64_t line, int64_t length, int64_t k) {
    return (line / a->inner * length + k) * a->inner + line % a->inner;
}

/* A number whose order is that of x's elements, with NaN the largest. */
WEFT_BODY int64_t weft_key_of(const weft_lines *a, int64_t at) {
    if (a->x.dtype > WEFT_F64)
        return (int64_t)(weft_load_integer(&a->x, at) ^ (a->is_signed ? 0 : UINT64_C(1) << 63));
    double x = weft_float_at(&a->x, at);
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return x != x ? INT64_MAX : bits < 0 ? -(bits & INT64_MAX) : bits;
}

WEFT_BODY void weft_tag_keys(const weft_lines *a, weft_thread t) {
    int64_t k = t.item % a->length;
    int64_t key = weft_key_of(a, weft_line_place(a, t.item / a->length, a->length, k));
    weft_tagged_id element = {a->reverse ? ~key : key, k};
    a->tagged[t.item] = element;
}

/* x holds ids, of which `count` is the height. */
WEFT_BODY void weft_tag_ids(const weft_lines *a, weft_thread t) {
    int64_t k = t.item % a->length;
    int64_t id = ((const int64_t *)a->x.data)[weft_line_place(a, t.item / a->length, a->length, k)];
    weft_tagged_id element = {weft_checked_row(&a->alarm, id, a->count), k};
    a->tagged[t.item] = element;
}

/* An item is an element of y. */
WEFT_BODY void weft_read_tags(const weft_lines *a, weft_thread t) {
    weft_triple at = weft_take_apart(t.item, a->count, a->inner);
    int64_t line = at.outer * a->inner + at.inner;
    ((int64_t *)a->y.data)[t.item] = a->tagged[line * a->length + at.middle].tag;
}

/* An item is a line. NaN is the most extreme either way. */
WEFT_BODY void weft_find_extreme(const weft_lines *a, weft_thread t) {
    int64_t best = 0, best_key = INT64_MIN, start = weft_line_place(a, t.item, a->length, 0);
    for (int64_t k = 0; k < a->length; k++) {
        int64_t key = weft_key_of(a, start + k * a->inner);
        bool is_nan = a->x.dtype <= WEFT_F64 && key == INT64_MAX;
        key = a->function == WEFT_REDUCE_MIN && !is_nan ? ~key : key;
        if (key > best_key || (key == best_key && a->reverse)) {
            best = k;
            best_key = key;
        }
    }
    ((int64_t *)a->y.data)[t.item] = best;
}

/* An item is a line. */
WEFT_BODY void weft_sum_prefixes(const weft_lines *a, weft_thread t) {
    int64_t start = weft_line_place(a, t.item, a->length, 0);
    double total = 0;
    uint64_t whole_total = 0;
    for (int64_t k = 0; k < a->length; k++) {
        int64_t at = start + (a->reverse ? a->length - 1 - k : k) * a->inner;
        if (a->x.dtype <= WEFT_F64)
            weft_set_float(&a->y, at, total += weft_float_at(&a->x, at));
        else
            weft_store_integer(&a->y, at, whole_total += weft_load_integer(&a->x, at));
    }
}

#endif

#ifdef real

/* x holds the updates. Of those that go to one element, the first in the sorted line applies all.
 * Integers take the float32 instance. */
WEFT_BODY void TYPED(weft_apply_updates)(const weft_lines *a, weft_thread t) {
    weft_binary_function function = (weft_binary_function)a->function;
    int64_t line = t.item / a->length, k = t.item % a->length, id = a->tagged[t.item].id;
    const weft_tagged_id *sorted = a->tagged + line * a->length;
    if (id == a->count || (k > 0 && sorted[k - 1].id == id))
        return;
    int64_t to = weft_line_place(a, line, a->count, id);
    for (; k < a->length && sorted[k].id == id; k++) {
        int64_t from = weft_line_place(a, line, a->length, sorted[k].tag);
        if (a->function == WEFT_REPLACE) {
            weft_copy_unit(a->y.data, to, a->x.data, from, a->size);
        } else if (a->x.dtype <= WEFT_F64) {
            real *y = (real *)a->y.data + to;
            *y = TYPED(weft_binary_value)(function, *y, ((const real *)a->x.data)[from]);
        } else {
            uint64_t y = weft_load_integer(&a->y, to), x = weft_load_integer(&a->x, from);
            weft_store_integer(&a->y, to, weft_integer_binary(function, a->is_signed, y, x));
        }
    }
}

#endif
