/* Tables that are split by row over the ranks: rank r has rows [bounds[r], bounds[r + 1]). Ids and
 * rows travel all-to-all, each distinct one once from each rank. Scratch is 8-byte aligned. */
#ifndef WEFT_COMM_ROWS_TABLES_H
#define WEFT_COMM_ROWS_TABLES_H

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

/* The first halves of those two, for a caller that moves the rows itself. It may give a `row_bytes`
 * of 0. What they find lies in the scratch. */
typedef struct weft_table_routes {
    const size_t *sent, *received; /* [ranks]: counts of ids */
    const int64_t *asked;          /* what was received, counting from the share's start */
    int64_t asked_count;
    const weft_tagged_id *sorted; /* of a fetch: the ids, tagged with their places */
} weft_table_routes;

WEFT_CHECKED weft_status weft_tables_ask(const weft_table_exchange *e, const int64_t *ids,
                                         void *scratch, weft_table_routes *routes);

/* `ids` ascend. */
WEFT_CHECKED weft_status weft_tables_announce(const weft_table_exchange *e, const int64_t *ids,
                                              int64_t count, void *scratch,
                                              weft_table_routes *routes);

#endif
