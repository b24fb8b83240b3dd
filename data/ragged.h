/* Ragged arrays: NAME holds every sample's values in a row, and NAME.offsets where each starts. */
#ifndef WEFT_DATA_RAGGED_H
#define WEFT_DATA_RAGGED_H

#include "data/dataset.h"

typedef struct weft_ragged {
    const weft_array *values;
    int64_t samples;  /* at least 1 */
    int64_t *offsets; /* one more than samples, into the joined values; checked */
} weft_ragged;

/* Checks and joins the offsets, of which each part counts from its own part of the values. The
 * arena owns the result. */
WEFT_CHECKED weft_status weft_ragged_join(weft_arena *arena, const weft_array *values,
                                          const weft_array *offsets, const weft_ragged **ragged);

/* *ragged is NULL if the data has no NAME.offsets. The arena owns it. */
WEFT_CHECKED weft_status weft_ragged_find(weft_arena *arena, weft_dataset *dataset,
                                          const char *name, const weft_ragged **ragged);

/* The most values that `count` of the samples have together. */
WEFT_CHECKED weft_status weft_ragged_longest(const weft_ragged *ragged, int64_t count,
                                             int64_t *length);

/* Writes the values of the samples at places [first, first + count) of the order to `out`, packed
 * and converted as the column says, and zeros up to `room` values. */
WEFT_CHECKED weft_status weft_ragged_read(const weft_ragged *ragged, const weft_column *column,
                                          const weft_order *order, int64_t first, int64_t count,
                                          int64_t room, void *out);

/* Where the values start and end, if packed from place `first`, for `count` samples after the first
 * `skipped`. */
void weft_ragged_spans(const weft_ragged *ragged, const weft_order *order, int64_t first,
                       int64_t skipped, int64_t count, int64_t *spans);

#endif
