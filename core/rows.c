/* The memory of selected rows, and sorting ids. */
#include "core/rows.h"

enum {
    LINE_BYTES = 64,
    DIGIT_BITS = 9,
    DIGITS = 1 << DIGIT_BITS,
};

/* The count and the ids, up to the cache line on which the values start. */
static size_t head_bytes(int64_t capacity) {
    return (((size_t)capacity + 1) * sizeof(int64_t) + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
}

size_t weft_rows_bytes(weft_dtype dtype, const weft_shape *table, int64_t capacity) {
    int64_t elements = capacity * weft_shape_span(table, 1, table->rank);
    return head_bytes(capacity) + (size_t)elements * weft_dtype_size(dtype);
}

weft_rows weft_rows_view(const weft_tensor *table, int64_t capacity) {
    weft_shape flat = weft_shape_flat_2d(&table->shape, 1);
    int64_t *head = table->data;
    return (weft_rows){table->dtype,
                       flat.dims[0],
                       flat.dims[1],
                       capacity,
                       .count = head,
                       .ids = head + 1,
                       .values = (char *)head + head_bytes(capacity)};
}

int64_t weft_rows_seek(const weft_rows *rows, int64_t id) {
    int64_t low = 0, high = *rows->count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (rows->ids[middle] < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A radix sort, lowest digit first. */
weft_tagged_id *weft_sort_ids(weft_tagged_id *ids, weft_tagged_id *spare, int64_t count,
                              int64_t height) {
    for (int shift = 0; count > 1 && (height - 1) >> shift > 0; shift += DIGIT_BITS) {
        int64_t starts[DIGITS + 1] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[(ids[i].id >> shift & (DIGITS - 1)) + 1]++;
        for (int digit = 1; digit < DIGITS; digit++)
            starts[digit] += starts[digit - 1];
        for (int64_t i = 0; i < count; i++)
            spare[starts[ids[i].id >> shift & (DIGITS - 1)]++] = ids[i];
        weft_tagged_id *sorted = spare;
        spare = ids;
        ids = sorted;
    }
    return ids;
}
