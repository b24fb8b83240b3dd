/* Routing ids to the ranks that own their rows: first the counts, then the ids. */
#include "comm/rows/tables.h"

#include <inttypes.h>

#include "core/carver.h"

typedef struct workspace {
    weft_table_routes routes;
    weft_tagged_id *tagged; /* [2, lookups] */
    int64_t *distinct;      /* [lookups] */
    size_t bytes;
} workspace;

static workspace lay_out(const weft_table_exchange *e, void *scratch) {
    workspace w = {0};
    weft_carver block = {scratch, 0};
    size_t **per_rank[] = {&w.routes.sent, &w.routes.received, &w.routes.from, &w.routes.to};
    for (int i = 0; i < WEFT_COUNT_OF(per_rank); i++)
        *per_rank[i] = weft_carve(&block, (size_t)weft_comm_size(e->comm) * sizeof(size_t));
    w.routes.asked = weft_carve(&block, (size_t)e->most_received * sizeof(int64_t));
    w.routes.places = weft_carve(&block, (size_t)e->lookups * sizeof(int64_t));
    w.tagged = weft_carve(&block, 2 * (size_t)e->lookups * sizeof *w.tagged);
    w.distinct = weft_carve(&block, (size_t)e->lookups * sizeof *w.distinct);
    w.bytes = block.used;
    return w;
}

size_t weft_tables_scratch_bytes(const weft_table_exchange *e) {
    return lay_out(e, NULL).bytes;
}

weft_status weft_tables_move(weft_comm *comm, const weft_table_routes *routes,
                             weft_route_direction direction, size_t row_bytes, const void *from,
                             void *to) {
    bool back = direction == WEFT_FROM_OWNERS;
    for (int r = 0; r < weft_comm_size(comm); r++) {
        routes->from[r] = (back ? routes->received : routes->sent)[r] * row_bytes;
        routes->to[r] = (back ? routes->sent : routes->received)[r] * row_bytes;
    }
    return weft_comm_all_to_all(comm, from, routes->from, to, routes->to);
}

weft_status weft_tables_announce(const weft_table_exchange *e, const int64_t *ids, int64_t count,
                                 void *scratch, weft_table_routes *routes) {
    weft_comm *host = weft_comm_host(e->comm);
    int ranks = weft_comm_size(host);
    int64_t next = 0;
    *routes = lay_out(e, scratch).routes;
    for (int r = 0; r < ranks; r++) {
        for (routes->sent[r] = 0; next < count && ids[next] < e->bounds[r + 1]; next++)
            routes->sent[r]++;
        routes->from[r] = sizeof(size_t);
    }
    WEFT_TRY(
        weft_comm_all_to_all(host, routes->sent, routes->from, routes->received, routes->from));
    for (int r = 0; r < ranks; r++)
        routes->asked_count += (int64_t)routes->received[r];
    if (routes->asked_count > e->most_received)
        return weft_fail("the ranks have %" PRId64
                         " rows of a table, but there is room for %" PRId64,
                         routes->asked_count, e->most_received);
    WEFT_TRY(weft_tables_move(host, routes, WEFT_TO_OWNERS, sizeof *ids, ids, routes->asked));
    for (int64_t i = 0; i < routes->asked_count; i++)
        routes->asked[i] -= e->bounds[weft_comm_rank(host)];
    return NULL;
}

weft_status weft_tables_ask(const weft_table_exchange *e, const int64_t *ids, void *scratch,
                            weft_table_routes *routes) {
    workspace w = lay_out(e, scratch);
    int64_t height = e->bounds[weft_comm_size(e->comm)], count = e->lookups, distinct = 0;
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] < -height || ids[i] >= height)
            return weft_fail("id %" PRId64 " is out of range for a table of height %" PRId64,
                             ids[i], height);
        w.tagged[i] = (weft_tagged_id){ids[i] < 0 ? ids[i] + height : ids[i], i};
    }
    const weft_tagged_id *sorted = weft_sort_ids(w.tagged, w.tagged + count, count, height);
    for (int64_t i = 0; i < count; i++) {
        if (i == 0 || sorted[i].id != sorted[i - 1].id)
            w.distinct[distinct++] = sorted[i].id;
        w.routes.places[sorted[i].tag] = distinct - 1;
    }
    return weft_tables_announce(e, w.distinct, distinct, scratch, routes);
}
