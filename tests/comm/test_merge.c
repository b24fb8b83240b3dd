/* The selected-rows merge, on both transports, for however many ranks were started. */
#include "comm/rows/merge.h"
#include "core/arena.h"
#include "core/random.h"
#include "tests/support/check.h"

enum {
    WIDTH = 16,
    MAX_TABLES = 3
};

typedef struct table {
    int64_t height;
    /* Each rank has a row with this chance; the last rank of several has none at all. */
    float chance;
} table;

static bool has_row(const weft_comm *comm, int rank, const table *t, int64_t id) {
    if (rank > 0 && rank == weft_comm_size(comm) - 1 && t->chance < 1)
        return false;
    return weft_random_uniform(weft_random_key((uint64_t)t->height, (uint64_t)rank), (uint64_t)id) <
           t->chance;
}

static float term(int rank, int64_t id, int column) {
    return (float)((rank + 1) * (id % 100 + column));
}

static weft_rows new_rows(weft_arena *arena, int64_t height, int64_t capacity) {
    weft_tensor tensor = {.dtype = WEFT_F32, .shape = WEFT_SHAPE(height, WIDTH)};
    size_t bytes = weft_rows_bytes(WEFT_F32, &tensor.shape, capacity);
    tensor.data = weft_arena_alloc(arena, 1, bytes);
    if (!tensor.data)
        give_up("out of memory");
    memset(tensor.data, 0xff, bytes);
    return weft_rows_view(&tensor, capacity);
}

static int64_t count_rows(const weft_comm *comm, int rank, const table *t) {
    int64_t count = 0;
    for (int64_t id = 0; id < t->height; id++)
        count += has_row(comm, rank, t, id);
    return count;
}

static weft_rows own_rows(weft_arena *arena, const weft_comm *comm, const table *t) {
    int rank = weft_comm_rank(comm);
    weft_rows rows = new_rows(arena, t->height, count_rows(comm, rank, t));
    *rows.count = 0;
    for (int64_t id = 0; id < t->height; id++) {
        if (!has_row(comm, rank, t, id))
            continue;
        for (int i = 0; i < WIDTH; i++)
            ((float *)weft_row(&rows, *rows.count))[i] = term(rank, id, i);
        rows.ids[(*rows.count)++] = id;
    }
    return rows;
}

static void check_merged(const weft_comm *comm, const table *t, const weft_rows *merged) {
    int64_t next = 0;
    for (int64_t id = 0; id < t->height; id++) {
        float sum[WIDTH] = {0};
        bool touched = false;
        for (int rank = 0; rank < weft_comm_size(comm); rank++) {
            touched = touched || has_row(comm, rank, t, id);
            for (int i = 0; i < WIDTH && has_row(comm, rank, t, id); i++)
                sum[i] += term(rank, id, i);
        }
        if (touched) {
            assert_int_equal(merged->ids[next], id);
            assert_memory_equal(weft_row(merged, next++), sum, sizeof sum);
        }
    }
    assert_int_equal(*merged->count, next);
}

/* The result is right, and the traffic is the counts, the distinct rows once, and for each table
 * the ranks' ids or one flag a row, whichever is fewer. */
static void check_merge(weft_comm *comm, const table *tables, int count) {
    weft_arena arena = {0};
    weft_rows own[MAX_TABLES], merged[MAX_TABLES];
    int64_t capacity = 0, expected = 8 * count * weft_comm_size(comm);
    for (int t = 0; t < count; t++) {
        int64_t ids = 0, height = tables[t].height;
        for (int rank = 0; rank < weft_comm_size(comm); rank++)
            ids += count_rows(comm, rank, &tables[t]);
        own[t] = own_rows(&arena, comm, &tables[t]);
        merged[t] = new_rows(&arena, height, ids < height ? ids : height);
        capacity += merged[t].capacity;
        expected += ids < height ? 8 * ids : 4 * height;
    }
    void *scratch = weft_arena_alloc(&arena, 1, weft_merge_scratch_bytes(comm, count, capacity));
    int64_t before = weft_comm_exchanged_bytes(comm);
    uint64_t ticket;
    assert_ok(weft_merge_start(comm, own, merged, count, scratch, &ticket));
    assert_ok(weft_comm_wait(comm, ticket));
    for (int t = 0; t < count; t++) {
        check_merged(comm, &tables[t], &merged[t]);
        expected += *merged[t].count * WIDTH * 4;
    }
    assert_int_equal(weft_comm_exchanged_bytes(comm) - before,
                     weft_comm_size(comm) > 1 ? expected : 0);
    weft_arena_release(&arena);
}

static void a_few_rows_of_a_tall_table(void **state) {
    check_merge(*state, &(table){300000, 0.001F}, 1);
}

static void no_rows_on_any_rank(void **state) {
    check_merge(*state, &(table){50, 0}, 1);
}

static void all_or_most_rows_go_densely(void **state) {
    check_merge(*state, &(table){5000, 1}, 1);
    check_merge(*state, &(table){5000, 0.7F}, 1);
}

static void sparse_and_dense_tables_share_an_exchange(void **state) {
    check_merge(*state, (table[]){{1000, 0.1F}, {7, 1}, {70000, 0.01F}}, 3);
}

int main(void) {
    weft_comm *comms[2];
    int failures = 0;
    for (int shared = 0; shared < 2; shared++) {
        assert_ok(weft_comm_open(shared, &comms[shared]));
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(a_few_rows_of_a_tall_table, comms[shared]),
            cmocka_unit_test_prestate(no_rows_on_any_rank, comms[shared]),
            cmocka_unit_test_prestate(all_or_most_rows_go_densely, comms[shared]),
            cmocka_unit_test_prestate(sparse_and_dense_tables_share_an_exchange, comms[shared]),
        };
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    weft_comm_close(comms[1]);
    weft_comm_close(comms[0]);
    return failures;
}
