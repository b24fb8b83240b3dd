/* Selected rows: a table of which all but some rows are zero, such as a lookup's gradient. */
#ifndef WEFT_CORE_ROWS_H
#define WEFT_CORE_ROWS_H

#include "core/tensor.h"

/* A view, like weft_tensor. Its ids are distinct and ascending, so duplicates have been added up,
 * and any two can be merged in one pass. */
typedef struct weft_rows {
    weft_dtype dtype;
    int64_t height, width; /* of the table, in rows and in elements */
    int64_t capacity;      /* planned: the most rows that it can hold */
    int64_t *count;        /* at run time */
    int64_t *ids;
    void *values; /* [count, width] */
} weft_rows;

/* Count, ids and values share one block of memory. `table` is the dense shape, of rank 1 or more.
 */
size_t weft_rows_bytes(weft_dtype dtype, const weft_shape *table, int64_t capacity);

/* Views table->data as such a block. */
weft_rows weft_rows_view(const weft_tensor *table, int64_t capacity);

static inline size_t weft_row_bytes(const weft_rows *rows) {
    return (size_t)rows->width * weft_dtype_size(rows->dtype);
}

static inline void *weft_row(const weft_rows *rows, int64_t index) {
    return (char *)rows->values + (size_t)index * weft_row_bytes(rows);
}

/* The index of the first row whose id is not below `id`. */
int64_t weft_rows_seek(const weft_rows *rows, int64_t id);

/* An id, and where it came from. */
typedef struct weft_tagged_id {
    int64_t id, tag;
} weft_tagged_id;

/* Sorts ids from [0, height) in linear time; equal ones keep their order. `spare` has room for as
 * many. Returns whichever of the two arrays has the result. */
weft_tagged_id *weft_sort_ids(weft_tagged_id *ids, weft_tagged_id *spare, int64_t count,
                              int64_t height);

#endif
