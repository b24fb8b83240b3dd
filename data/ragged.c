/* Checking and joining a ragged array's offsets, and packing its samples. */
#include "data/ragged.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "data/format.h"

static weft_status check_is_list(const weft_array *array) {
    const weft_shape *shape = &array->shape;
    if (shape->rank > 0 && weft_shape_span(shape, 1, shape->rank) == 1)
        return NULL;
    return weft_refuse("%s: \"%s\" has shape %s, but a ragged array and its offsets have one axis",
                       array->path, array->name, WEFT_SHAPE_TEXT(shape));
}

static weft_status check_offsets(const int64_t *offsets, int64_t count, int64_t length) {
    if (count == 0)
        return weft_refuse("is empty, but needs one entry more than there are samples");
    if (offsets[0] != 0)
        return weft_refuse("starts at %" PRId64 ", but must start at 0 in each file", offsets[0]);
    for (int64_t i = 1; i < count; i++)
        if (offsets[i] < offsets[i - 1])
            return weft_refuse("falls from %" PRId64 " to %" PRId64 " at row %" PRId64
                               ", but offsets are the running sum of the samples' lengths",
                               offsets[i - 1], offsets[i], i);
    if (offsets[count - 1] != length)
        return weft_refuse("ends at %" PRId64 ", but must end at the number of values, %" PRId64
                           ", with one entry more than there are samples",
                           offsets[count - 1], length);
    return NULL;
}

/* Each file's offsets count from its own first value; their 0 takes the place of the last end. */
static weft_status join_offsets(weft_arena *arena, const weft_array *offsets, weft_ragged *ragged) {
    const weft_array *values = ragged->values;
    if (offsets->part_count != values->part_count)
        return weft_refuse("\"%s\" comes from %d file%s and \"%s\" from %d; give offsets for each",
                           values->name, values->part_count, values->part_count == 1 ? "" : "s",
                           offsets->name, offsets->part_count);
    WEFT_TRY_NEW(arena, ragged->offsets, offsets->shape.dims[0]);
    for (int p = 0; p < offsets->part_count; p++) {
        const weft_array_part *part = &offsets->parts[p];
        int64_t *own = ragged->offsets + ragged->samples, count = part->shape.dims[0];
        WEFT_TRY(weft_column_read(&(weft_column){.array = offsets, .dtype = WEFT_I64},
                                  part->first_row, count, own));
        WEFT_TRY(weft_within(check_offsets(own, count, values->parts[p].shape.dims[0]),
                             "%s: \"%s\"", part->path, offsets->name));
        for (int64_t i = 0; i < count; i++)
            own[i] += values->parts[p].first_row;
        ragged->samples += count - 1;
    }
    if (ragged->samples == 0)
        return weft_refuse("%s: \"%s\" has a single entry, so there are no samples", offsets->path,
                           offsets->name);
    return NULL;
}

weft_status weft_ragged_join(weft_arena *arena, const weft_array *values, const weft_array *offsets,
                             const weft_ragged **ragged) {
    weft_ragged *made;
    WEFT_TRY_NEW(arena, made, 1);
    made->values = values;
    WEFT_TRY(check_is_list(values));
    WEFT_TRY(check_is_list(offsets));
    WEFT_TRY(join_offsets(arena, offsets, made));
    *ragged = made;
    return NULL;
}

weft_status weft_ragged_find(weft_arena *arena, weft_dataset *dataset, const char *name,
                             const weft_ragged **ragged) {
    const char *offsets_name = weft_arena_printf(arena, "%s" WEFT_OFFSETS_ENDING, name);
    WEFT_TRY_POINTER(offsets_name);
    *ragged = NULL;
    if (!weft_dataset_has(dataset, offsets_name))
        return NULL;
    const weft_array *values, *offsets;
    WEFT_TRY(weft_dataset_find(dataset, name, &values));
    WEFT_TRY(weft_dataset_find(dataset, offsets_name, &offsets));
    return weft_ragged_join(arena, values, offsets, ragged);
}

static int64_t length_of(const weft_ragged *ragged, int64_t sample) {
    return ragged->offsets[sample + 1] - ragged->offsets[sample];
}

weft_status weft_ragged_longest(const weft_ragged *ragged, int64_t count, int64_t *length) {
    int64_t most = 0;
    for (int64_t i = 0; i < ragged->samples; i++)
        most = length_of(ragged, i) > most ? length_of(ragged, i) : most;
    int64_t *tally = calloc((size_t)most + 1, sizeof *tally);
    WEFT_TRY_POINTER(tally);
    for (int64_t i = 0; i < ragged->samples; i++)
        tally[length_of(ragged, i)]++;
    for (*length = 0; most > 0 && count > 0; count -= tally[most--])
        *length += most * (tally[most] < count ? tally[most] : count);
    free(tally);
    return NULL;
}

weft_status weft_ragged_read(const weft_ragged *ragged, const weft_column *column,
                             const weft_order *order, int64_t first, int64_t count, int64_t room,
                             void *out) {
    size_t size = weft_dtype_size(column->dtype);
    char *next = out;
    for (int64_t place = first; place < first + count; place++) {
        int64_t sample = weft_order_row(order, place), length = length_of(ragged, sample);
        if ((room -= length) < 0)
            return weft_fail("%s: a batch of \"%s\" is longer than planned; all ranks must see the "
                             "same files",
                             ragged->values->path, ragged->values->name);
        WEFT_TRY(weft_column_read(column, ragged->offsets[sample], length, next));
        next += (size_t)length * size;
    }
    memset(next, 0, (size_t)room * size);
    return NULL;
}

void weft_ragged_spans(const weft_ragged *ragged, const weft_order *order, int64_t first,
                       int64_t skipped, int64_t count, int64_t *spans) {
    for (int64_t i = 0, start = 0; i < skipped + count; i++) {
        int64_t end = start + length_of(ragged, weft_order_row(order, first + i));
        if (i >= skipped) {
            *spans++ = start;
            *spans++ = end;
        }
        start = end;
    }
}
