/* Both exchanges start alike: counts, then ids, go to the ranks that have those rows. */
#include "comm/rows/tables.h"

#include <inttypes.h>
#include <string.h>

#include "comm/bucket.h"

typedef struct workspace {
    size_t *sent, *received, *from, *to; /* [ranks]: counts of ids; sizes of one all-to-all */
    weft_tagged_id *tagged;              /* [2, the more of own and received] */
    int64_t *distinct, *asked;           /* [own], [received] */
    char *incoming, *fetched;            /* rows: [received], [own] */
    int64_t asked_count;
    size_t bytes;
} workspace;

static void *carve(workspace *w, char *scratch, int64_t count, size_t size) {
    char *start = scratch ? scratch + w->bytes : NULL;
    w->bytes += ((size_t)count * size + 7) / 8 * 8;
    return start;
}

static workspace lay_out(const weft_table_exchange *e, void *scratch) {
    workspace w = {0};
    size_t **per_rank[] = {&w.sent, &w.received, &w.from, &w.to};
    for (int i = 0; i < WEFT_COUNT_OF(per_rank); i++)
        *per_rank[i] = carve(&w, scratch, weft_comm_size(e->comm), sizeof(size_t));
    w.tagged =
        carve(&w, scratch, 2 * (e->most_own ? e->most_own : e->most_received), sizeof *w.tagged);
    w.distinct = carve(&w, scratch, e->most_own, sizeof *w.distinct);
    w.asked = carve(&w, scratch, e->most_received, sizeof *w.asked);
    w.incoming = carve(&w, scratch, e->most_received, e->row_bytes);
    w.fetched = carve(&w, scratch, e->most_own, e->row_bytes);
    return w;
}

size_t weft_tables_scratch_bytes(const weft_table_exchange *exchange) {
    return lay_out(exchange, NULL).bytes;
}

/* An item of `size` bytes for each id: the way that the ids went, or back. */
static weft_status move_items(const weft_table_exchange *e, const workspace *w, bool back,
                              size_t size, const void *from, void *to) {
    for (int r = 0; r < weft_comm_size(e->comm); r++) {
        w->from[r] = (back ? w->received : w->sent)[r] * size;
        w->to[r] = (back ? w->sent : w->received)[r] * size;
    }
    return weft_comm_all_to_all(e->comm, from, w->from, to, w->to);
}

/* `ids` ascend. Leaves those that the ranks have for this one in w->asked, from its share's start.
 */
static weft_status send_ids(const weft_table_exchange *e, workspace *w, const int64_t *ids,
                            int64_t count) {
    int ranks = weft_comm_size(e->comm);
    int64_t next = 0;
    for (int r = 0; r < ranks; r++) {
        for (w->sent[r] = 0; next < count && ids[next] < e->bounds[r + 1]; next++)
            w->sent[r]++;
        w->from[r] = sizeof(size_t);
    }
    WEFT_TRY(weft_comm_all_to_all(e->comm, w->sent, w->from, w->received, w->from));
    for (int r = 0; r < ranks; r++)
        w->asked_count += (int64_t)w->received[r];
    if (w->asked_count > e->most_received)
        return weft_fail("the ranks have %" PRId64
                         " rows of a table, but there is room for %" PRId64,
                         w->asked_count, e->most_received);
    WEFT_TRY(move_items(e, w, false, sizeof *ids, ids, w->asked));
    for (int64_t i = 0; i < w->asked_count; i++)
        w->asked[i] -= e->bounds[weft_comm_rank(e->comm)];
    return NULL;
}

weft_status weft_tables_announce(const weft_table_exchange *e, const int64_t *ids, int64_t count,
                                 void *scratch, weft_table_routes *routes) {
    workspace w = lay_out(e, scratch);
    WEFT_TRY(send_ids(e, &w, ids, count));
    *routes = (weft_table_routes){w.sent, w.received, w.asked, w.asked_count, NULL};
    return NULL;
}

weft_status weft_tables_ask(const weft_table_exchange *e, const int64_t *ids, void *scratch,
                            weft_table_routes *routes) {
    workspace w = lay_out(e, scratch);
    int64_t height = e->bounds[weft_comm_size(e->comm)], count = e->most_own, distinct = 0;
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] < -height || ids[i] >= height)
            return weft_fail("id %" PRId64 " is out of range for a table of height %" PRId64,
                             ids[i], height);
        w.tagged[i] = (weft_tagged_id){ids[i] < 0 ? ids[i] + height : ids[i], i};
    }
    const weft_tagged_id *sorted = weft_sort_ids(w.tagged, w.tagged + count, count, height);
    for (int64_t i = 0; i < count; i++)
        if (i == 0 || sorted[i].id != sorted[i - 1].id)
            w.distinct[distinct++] = sorted[i].id;
    WEFT_TRY(weft_tables_announce(e, w.distinct, distinct, scratch, routes));
    routes->sorted = sorted;
    return NULL;
}

weft_status weft_tables_fetch(const weft_table_exchange *e, const void *share, const int64_t *ids,
                              void *rows, void *scratch) {
    workspace w = lay_out(e, scratch);
    weft_table_routes routes;
    WEFT_TRY(weft_tables_ask(e, ids, scratch, &routes));
    const weft_tagged_id *sorted = routes.sorted;
    for (int64_t i = 0; i < routes.asked_count; i++)
        memcpy(w.incoming + (size_t)i * e->row_bytes,
               (const char *)share + (size_t)w.asked[i] * e->row_bytes, e->row_bytes);
    WEFT_TRY(move_items(e, &w, true, e->row_bytes, w.incoming, w.fetched));
    const char *row = w.fetched;
    for (int64_t i = 0; i < e->most_own; i++) {
        row += i && sorted[i].id != sorted[i - 1].id ? e->row_bytes : 0;
        memcpy((char *)rows + (size_t)sorted[i].tag * e->row_bytes, row, e->row_bytes);
    }
    return NULL;
}

weft_status weft_tables_route(const weft_table_exchange *e, const weft_rows *own,
                              const weft_rows *sum, void *scratch) {
    workspace w = lay_out(e, scratch);
    WEFT_TRY(send_ids(e, &w, own ? own->ids : scratch, own ? *own->count : 0));
    WEFT_TRY(move_items(e, &w, false, e->row_bytes, own ? own->values : scratch, w.incoming));
    for (int64_t i = 0; i < w.asked_count; i++)
        w.tagged[i] = (weft_tagged_id){w.asked[i], i};
    const weft_tagged_id *sorted =
        weft_sort_ids(w.tagged, w.tagged + w.asked_count, w.asked_count, sum->height);
    int64_t count = 0;
    for (int64_t i = 0; i < w.asked_count; i++) {
        const char *term = w.incoming + (size_t)sorted[i].tag * e->row_bytes;
        if (i && sorted[i].id == sorted[i - 1].id) {
            weft_add_terms(sum->dtype, weft_row(sum, count - 1), term, e->row_bytes);
        } else {
            sum->ids[count] = sorted[i].id;
            memcpy(weft_row(sum, count++), term, e->row_bytes);
        }
    }
    *sum->count = count;
    return NULL;
}
