/* The selected-rows merge: counts, then the union of ids, then the values. */
#include "comm/merge.h"

#include <inttypes.h>
#include <string.h>

typedef struct merge {
    weft_comm *comm;
    const weft_rows *own, *merged;
    int tables, ranks;
    /* In the scratch memory. */
    weft_span *spans;    /* [tables] */
    int64_t *totals;     /* [tables]: of the ranks' counts */
    int64_t *counts;     /* [ranks, tables] */
    size_t *sizes;       /* [ranks] */
    int64_t *pool;       /* [capacity]: lists of ids, or flags */
    weft_tagged_id *ids; /* [2, capacity] */
} merge;

size_t weft_merge_scratch_bytes(const weft_comm *comm, int tables, int64_t capacity) {
    size_t ranks = (size_t)weft_comm_size(comm);
    return (size_t)tables * (sizeof(weft_span) + (1 + ranks) * sizeof(int64_t)) +
           ranks * sizeof(size_t) +
           (size_t)capacity * (sizeof(int64_t) + 2 * sizeof(weft_tagged_id));
}

static void divide_scratch(merge *m, void *scratch) {
    int64_t capacity = 0;
    for (int t = 0; t < m->tables; t++)
        capacity += m->merged[t].capacity;
    m->spans = scratch;
    m->totals = (int64_t *)(m->spans + m->tables);
    m->counts = m->totals + m->tables;
    m->sizes = (size_t *)(m->counts + m->ranks * m->tables);
    m->pool = (int64_t *)(m->sizes + m->ranks);
    m->ids = (weft_tagged_id *)(m->pool + capacity);
}

/* An id costs 8 bytes to gather, and a flag twice 4 to sum. */
static bool is_dense(const merge *m, int table) {
    return m->totals[table] >= m->merged[table].height;
}

static weft_status exchange_counts(merge *m) {
    for (int t = 0; t < m->tables; t++)
        m->totals[t] = *m->own[t].count;
    for (int r = 0; r < m->ranks; r++)
        m->sizes[r] = (size_t)m->tables * sizeof(int64_t);
    WEFT_TRY(weft_comm_all_gather(m->comm, m->totals, m->counts, m->sizes));
    for (int t = 0; t < m->tables; t++) {
        m->totals[t] = 0;
        for (int r = 0; r < m->ranks; r++)
            m->totals[t] += m->counts[r * m->tables + t];
        if (m->merged[t].capacity < (is_dense(m, t) ? m->merged[t].height : m->totals[t]))
            return weft_fail("the ranks have %" PRId64
                             " rows of a table, but there is room for %" PRId64,
                             m->totals[t], m->merged[t].capacity);
    }
    return NULL;
}

/* The pool has each rank's lists, table after table. sizes[r] is where rank r's next one starts. */
static void unite_lists(merge *m, int table) {
    const weft_rows *merged = &m->merged[table];
    int64_t total = 0, count = 0;
    for (int r = 0; r < m->ranks; r++)
        for (int64_t i = 0; i < m->counts[r * m->tables + table]; i++)
            m->ids[total++].id = m->pool[m->sizes[r]++];
    const weft_tagged_id *sorted = weft_sort_ids(m->ids, m->ids + total, total, merged->height);
    for (int64_t i = 0; i < total; i++)
        if (i == 0 || sorted[i].id != sorted[i - 1].id)
            merged->ids[count++] = sorted[i].id;
    *merged->count = count;
}

static weft_status unite_by_lists(merge *m) {
    int64_t *packed = (int64_t *)m->ids, *end = packed;
    bool any = false;
    memset(m->sizes, 0, (size_t)m->ranks * sizeof *m->sizes);
    for (int t = 0; t < m->tables; t++) {
        if (is_dense(m, t))
            continue;
        any = true;
        end = mempcpy(end, m->own[t].ids, (size_t)*m->own[t].count * sizeof *end);
        for (int r = 0; r < m->ranks; r++)
            m->sizes[r] += (size_t)m->counts[r * m->tables + t] * sizeof *end;
    }
    if (!any)
        return NULL;
    WEFT_TRY(weft_comm_all_gather(m->comm, packed, m->pool, m->sizes));
    size_t start = 0;
    for (int r = 0; r < m->ranks; r++) {
        size_t length = m->sizes[r] / sizeof *end;
        m->sizes[r] = start;
        start += length;
    }
    for (int t = 0; t < m->tables; t++)
        if (!is_dense(m, t))
            unite_lists(m, t);
    return NULL;
}

static weft_status unite_by_flags(merge *m) {
    int32_t *flags = (int32_t *)m->pool;
    weft_span all = {flags, 0};
    for (int t = 0; t < m->tables; t++) {
        if (!is_dense(m, t))
            continue;
        memset(flags + all.count, 0, (size_t)m->own[t].height * sizeof *flags);
        for (int64_t i = 0; i < *m->own[t].count; i++)
            flags[all.count + m->own[t].ids[i]] = 1;
        all.count += m->own[t].height;
    }
    uint64_t ticket = 0;
    if (all.count)
        WEFT_TRY(weft_comm_all_reduce_start(m->comm, &all, 1, WEFT_I32, &ticket));
    WEFT_TRY(weft_comm_wait(m->comm, ticket));
    for (int t = 0; t < m->tables; t++) {
        if (!is_dense(m, t))
            continue;
        int64_t count = 0;
        for (int64_t id = 0; id < m->merged[t].height; id++)
            if (*flags++)
                m->merged[t].ids[count++] = id;
        *m->merged[t].count = count;
    }
    return NULL;
}

static void spread(const weft_rows *own, const weft_rows *merged) {
    size_t bytes = weft_row_bytes(own);
    for (int64_t i = 0, next = 0; i < *merged->count; i++) {
        if (next < *own->count && own->ids[next] == merged->ids[i])
            memcpy(weft_row(merged, i), weft_row(own, next++), bytes);
        else
            memset(weft_row(merged, i), 0, bytes);
    }
}

weft_status weft_merge_start(weft_comm *comm, const weft_rows *own, const weft_rows *merged,
                             int tables, void *scratch, uint64_t *ticket) {
    merge m = {.comm = comm,
               .own = own,
               .merged = merged,
               .tables = tables,
               .ranks = weft_comm_size(comm)};
    divide_scratch(&m, scratch);
    WEFT_TRY(exchange_counts(&m));
    WEFT_TRY(unite_by_lists(&m));
    WEFT_TRY(unite_by_flags(&m));
    for (int t = 0; t < tables; t++) {
        spread(&own[t], &merged[t]);
        m.spans[t] = (weft_span){merged[t].values, *merged[t].count * merged[t].width};
    }
    return weft_comm_all_reduce_start(comm, m.spans, tables, merged[0].dtype, ticket);
}
