/* The selected-rows merge: counts, then the union of ids, then the values. */
#include "comm/rows/merge.h"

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
    size_t *sizes;       /* [ranks + 1] */
    int64_t *pool;       /* [capacity]: lists of ids, or flags */
    weft_tagged_id *ids; /* [2, capacity]; in the end, the spans of `parts` */
    weft_bucket *parts;  /* [ranks]: the rows that one rank alone has */
    int32_t *owners;     /* [capacity]: that rank for each merged row, or `ranks` if several do */
} merge;

size_t weft_merge_scratch_bytes(const weft_comm *comm, int tables, int64_t capacity) {
    size_t ranks = (size_t)weft_comm_size(comm);
    return (size_t)tables * (sizeof(weft_span) + (1 + ranks) * sizeof(int64_t)) +
           (ranks + 1) * sizeof(size_t) + ranks * sizeof(weft_bucket) +
           (size_t)capacity * (sizeof(int64_t) + 2 * sizeof(weft_tagged_id) + sizeof(int32_t));
}

static void divide_scratch(merge *m, void *scratch) {
    int64_t capacity = 0;
    m->ranks = weft_comm_size(m->comm);
    for (int t = 0; t < m->tables; t++)
        capacity += m->merged[t].capacity;
    m->spans = scratch;
    m->totals = (int64_t *)(m->spans + m->tables);
    m->counts = m->totals + m->tables;
    m->sizes = (size_t *)(m->counts + m->ranks * m->tables);
    m->pool = (int64_t *)(m->sizes + m->ranks + 1);
    m->ids = (weft_tagged_id *)(m->pool + capacity);
    m->parts = (weft_bucket *)(m->ids + 2 * capacity);
    m->owners = (int32_t *)(m->parts + m->ranks);
}

static int32_t *owners_of(const merge *m, int table) {
    int32_t *owners = m->owners;
    for (int t = 0; t < table; t++)
        owners += m->merged[t].capacity;
    return owners;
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
            m->ids[total++] = (weft_tagged_id){m->pool[m->sizes[r]++], r};
    const weft_tagged_id *sorted = weft_sort_ids(m->ids, m->ids + total, total, merged->height);
    int32_t *owners = owners_of(m, table);
    for (int64_t i = 0; i < total; i++) {
        bool first = i == 0 || sorted[i].id != sorted[i - 1].id;
        if (first)
            merged->ids[count++] = sorted[i].id;
        owners[count - 1] = first ? (int32_t)sorted[i].tag : m->ranks;
    }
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

/* A flag is `ranks` plus the rank, so a sum below twice that says who alone has the row. */
static weft_status unite_by_flags(merge *m) {
    uint32_t *flags = (uint32_t *)m->pool, ranks = (uint32_t)m->ranks;
    weft_span all = {flags, 0};
    for (int t = 0; t < m->tables; t++) {
        if (!is_dense(m, t))
            continue;
        memset(flags + all.count, 0, (size_t)m->own[t].height * sizeof *flags);
        for (int64_t i = 0; i < *m->own[t].count; i++)
            flags[all.count + m->own[t].ids[i]] = ranks + (uint32_t)weft_comm_rank(m->comm);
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
        int32_t *owners = owners_of(m, t);
        for (int64_t id = 0; id < m->merged[t].height; id++, flags++) {
            if (!*flags)
                continue;
            owners[count] = (int32_t)(*flags < 2 * ranks ? *flags - ranks : ranks);
            m->merged[t].ids[count++] = id;
        }
        *m->merged[t].count = count;
    }
    return NULL;
}

void weft_spread_rows(const weft_rows *own, const weft_rows *merged) {
    size_t bytes = weft_row_bytes(own);
    for (int64_t i = 0, next = 0; i < *merged->count; i++) {
        if (next < *own->count && own->ids[next] == merged->ids[i])
            memcpy(weft_row(merged, i), weft_row(own, next++), bytes);
        else
            memset(weft_row(merged, i), 0, bytes);
    }
}

/* Advances sizes[owner] for each run of merged rows that have one owner. With `spans`, first puts
 * the run there. */
static void list_runs(const merge *m, weft_span *spans) {
    for (int t = 0; t < m->tables; t++) {
        const weft_rows *rows = &m->merged[t];
        const int32_t *owners = owners_of(m, t);
        for (int64_t start = 0, end = 0; start < *rows->count; start = end) {
            while (end < *rows->count && owners[end] == owners[start])
                end++;
            size_t at = m->sizes[owners[start]]++;
            if (spans)
                spans[at] = (weft_span){weft_row(rows, start), (end - start) * rows->width};
        }
    }
}

static weft_status gather_and_sum(const merge *m, uint64_t *ticket) {
    weft_span *spans = (weft_span *)m->ids;
    weft_dtype dtype = m->merged[0].dtype;
    memset(m->sizes, 0, (size_t)(m->ranks + 1) * sizeof *m->sizes);
    list_runs(m, NULL);
    size_t start = 0;
    for (int owner = 0; owner <= m->ranks; owner++) {
        size_t count = m->sizes[owner];
        m->sizes[owner] = start;
        start += count;
    }
    list_runs(m, spans);
    start = 0;
    for (int r = 0; r < m->ranks; start = m->sizes[r++])
        m->parts[r] = weft_bucket_of(spans + start, (int)(m->sizes[r] - start), dtype);
    WEFT_TRY(weft_comm_gather_parts_start(m->comm, m->parts, ticket));
    return weft_comm_all_reduce_start(m->comm, spans + start, (int)(m->sizes[m->ranks] - start),
                                      dtype, ticket);
}

weft_status weft_merge_ids(weft_comm *comm, const weft_rows *own, const weft_rows *merged,
                           int tables, void *scratch) {
    merge m = {.comm = weft_comm_host(comm), .own = own, .merged = merged, .tables = tables};
    divide_scratch(&m, scratch);
    WEFT_TRY(exchange_counts(&m));
    WEFT_TRY(unite_by_lists(&m));
    return unite_by_flags(&m);
}

weft_status weft_merge_values_start(weft_comm *comm, const weft_rows *merged, int tables,
                                    void *scratch, uint64_t *ticket) {
    merge m = {.comm = comm, .merged = merged, .tables = tables};
    divide_scratch(&m, scratch);
    if (weft_comm_gathers_in_background(comm))
        return gather_and_sum(&m, ticket);
    for (int t = 0; t < tables; t++)
        m.spans[t] = (weft_span){merged[t].values, *merged[t].count * merged[t].width};
    return weft_comm_all_reduce_start(comm, m.spans, tables, merged[0].dtype, ticket);
}

weft_status weft_merge_start(weft_comm *comm, const weft_rows *own, const weft_rows *merged,
                             int tables, void *scratch, uint64_t *ticket) {
    WEFT_TRY(weft_merge_ids(comm, own, merged, tables, scratch));
    for (int t = 0; t < tables; t++)
        weft_spread_rows(&own[t], &merged[t]);
    return weft_merge_values_start(comm, merged, tables, scratch, ticket);
}
