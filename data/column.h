/* Reading an array's rows as a model's input: converted, normalized and checked. */
#ifndef WEFT_DATA_COLUMN_H
#define WEFT_DATA_COLUMN_H

#include "data/array.h"

/* Writes rows [first, first + count) to `out`, converted and row-major. A scalar is one row.
 * Allocates nothing. A bad value is a refusal that names file, array and row. If `out` is NULL, the
 * rows are only checked. */
WEFT_CHECKED weft_status weft_column_read(const weft_column *column, int64_t first, int64_t count,
                                          void *out);

/* Likewise, for rows that lie anywhere. */
WEFT_CHECKED weft_status weft_column_gather(const weft_column *column, const int64_t *rows,
                                            int64_t count, void *out);

/* Has the system start to read just these rows of a large array from disk, and does not wait. */
void weft_column_read_ahead(const weft_column *column, const int64_t *rows, int64_t count);

/* Looks for bad values before training. It skips an array too large for that to be quick, whose
 * values are then found batch by batch. */
WEFT_CHECKED weft_status weft_column_check(const weft_column *column);

#endif
