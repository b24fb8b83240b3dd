/* Tables that are split by row over the ranks: rank r has rows [bounds[r], bounds[r + 1]). Ids and
 * rows travel all-to-all, each distinct one once from each rank. Scratch is 8-byte aligned. */
#ifndef WEFT_COMM_TABLES_H
#define WEFT_COMM_TABLES_H

#include "comm/comm.h"
#include "core/rows.h"

typedef struct weft_table_exchange {
    weft_comm *comm;
    const int64_t *bounds;
    size_t row_bytes;
    int64_t most_own;      /* ids that this rank looks up; 0 for weft_tables_route */
    int64_t most_received; /* distinct ids of each rank that fall in this one's share, in all */
} weft_table_exchange;

/* Not collective. */
size_t weft_tables_scratch_bytes(const weft_table_exchange *exchange);

/* Collective. Writes the row of each of `most_own` ids to `rows`. A negative id counts from the
 * end. */
WEFT_CHECKED weft_status weft_tables_fetch(const weft_table_exchange *exchange, const void *share,
                                           const int64_t *ids, void *rows, void *scratch);

/* Collective. Sums, in the order of the ranks, their selected rows that fall in this one's share.
 * The ids of `sum` count from the share's start. `own` may be NULL. */
WEFT_CHECKED weft_status weft_tables_route(const weft_table_exchange *exchange,
                                           const weft_rows *own, const weft_rows *sum,
                                           void *scratch);

#endif
