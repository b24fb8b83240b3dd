/* Tables that are split by row over the ranks: rank r owns rows [bounds[r], bounds[r + 1]).
 *
 * Each rank first sends its distinct ids to their owners, through the host. That fixes the routes.
 * A row for each id then travels along them, or back, in the memory that the group exchanges. */
#ifndef WEFT_COMM_ROWS_TABLES_H
#define WEFT_COMM_ROWS_TABLES_H

#include "comm/comm.h"
#include "core/rows.h"

typedef struct weft_table_exchange {
    weft_comm *comm;
    const int64_t *bounds;
    int64_t lookups;       /* ids that this rank looks up; 0 for weft_tables_announce */
    int64_t most_received; /* distinct ids of each rank that fall in this one's share, in all */
} weft_table_exchange;

/* Its arrays lie in the scratch. */
typedef struct weft_table_routes {
    size_t *sent, *received; /* [ranks]: counts of ids */
    size_t *from, *to;       /* [ranks]: sizes of one all-to-all */
    int64_t *asked;          /* the ids that came, rank after rank, from the share's start */
    int64_t asked_count;
    int64_t *places; /* [lookups]: where each lookup's id is among those that were sent */
} weft_table_routes;

/* Of the host's memory, 8-byte aligned. Not collective. */
size_t weft_tables_scratch_bytes(const weft_table_exchange *e);

/* Collective. Sends `count` ids that are distinct and ascend. */
WEFT_CHECKED weft_status weft_tables_announce(const weft_table_exchange *e, const int64_t *ids,
                                              int64_t count, void *scratch,
                                              weft_table_routes *routes);

/* Collective. Sends the ids of the lookups, which come in any order and may repeat. A negative id
 * counts from the end. */
WEFT_CHECKED weft_status weft_tables_ask(const weft_table_exchange *e, const int64_t *ids,
                                         void *scratch, weft_table_routes *routes);

typedef enum weft_route_direction {
    WEFT_TO_OWNERS,
    WEFT_FROM_OWNERS
} weft_route_direction;

/* Collective. Moves one row for each id that was sent. */
WEFT_CHECKED weft_status weft_tables_move(weft_comm *comm, const weft_table_routes *routes,
                                          weft_route_direction direction, size_t row_bytes,
                                          const void *from, void *to);

#endif
