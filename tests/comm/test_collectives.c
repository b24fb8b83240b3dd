/* Every collective on both transports, for however many ranks were started. */
#include <stdio.h>

#include "comm/comm.h"
#include "core/arena.h"
#include "tests/support/check.h"

typedef struct job {
    weft_arena arena;
    weft_comm *comm;
    int rank, size;
    const char *transport;
} job;

static void *allocate(job *j, int64_t count, size_t size) {
    void *memory = weft_arena_alloc(&j->arena, count, size);
    if (!memory)
        give_up("out of memory");
    return memory;
}

static void names_its_transport(void **state) {
    job *j = *state;
    const char *launched = getenv("OMPI_COMM_WORLD_SIZE");
    assert_int_equal(j->size, launched ? strtol(launched, NULL, 10) : 1);
    const char *local = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    bool spread = launched && local && strcmp(launched, local) != 0;
    const char *several = spread ? "mpi" : j->transport;
    assert_string_equal(weft_comm_name(j->comm), j->size == 1 ? "single" : several);
}

/* Element i of the bucket is (i % 1009 - 500) * (rank + 1), which every dtype sums exactly. */
static void check_sum(job *j, weft_dtype dtype, const int64_t *counts, int count) {
    weft_span *spans = allocate(j, count, sizeof *spans);
    size_t size = weft_dtype_size(dtype);
    for (int64_t s = 0, first = 0; s < count; first += counts[s++]) {
        spans[s] = (weft_span){allocate(j, counts[s], size), counts[s]};
        int32_t *values = allocate(j, counts[s], sizeof *values);
        for (int64_t i = 0; i < counts[s]; i++)
            values[i] = (int32_t)((first + i) % 1009 - 500) * (j->rank + 1);
        weft_convert(spans[s].data, dtype, values, WEFT_I32, counts[s]);
    }
    uint64_t ticket;
    assert_ok(weft_comm_all_reduce_start(j->comm, spans, count, dtype, &ticket));
    assert_ok(weft_comm_wait(j->comm, ticket));
    for (int64_t s = 0, first = 0; s < count; first += counts[s++]) {
        int32_t *values = allocate(j, counts[s], sizeof *values);
        weft_convert(values, WEFT_I32, spans[s].data, dtype, counts[s]);
        for (int64_t i = 0; i < counts[s]; i++)
            if (values[i] != ((first + i) % 1009 - 500) * j->size * (j->size + 1) / 2)
                give_up("element %ld of span %ld is %d", (long)i, (long)s, values[i]);
    }
    weft_arena_release(&j->arena);
}

static void sums_buckets_of_every_size_and_dtype(void **state) {
    static const weft_dtype dtypes[] = {WEFT_F32, WEFT_F64, WEFT_I32, WEFT_I64};
    static const int64_t counts[] = {0,     1,     7,     0,     2049,  4097,  32768,  32769,
                                     60000, 60001, 60002, 60003, 60004, 65536, 300007, 3};
    for (int d = 0; d < WEFT_COUNT_OF(dtypes); d++) {
        for (int i = 0; i < WEFT_COUNT_OF(counts); i++)
            check_sum(*state, dtypes[d], &counts[i], 1);
        for (int count = 0; count <= WEFT_COUNT_OF(counts); count += 4)
            check_sum(*state, dtypes[d], counts, count);
    }
    check_sum(*state, WEFT_F64, (int64_t[]){(1 << 21) + 5}, 1); /* more than one MPI call takes */
    uint64_t ticket;
    assert_error(weft_comm_all_reduce_start(((job *)*state)->comm, NULL, 0, WEFT_F16, &ticket),
                 WEFT_FAILED, "cannot sum float16");
}

static void rounds_alike_on_all_ranks(void **state) {
    job *j = *state;
    for (int count = 100; count <= 100000; count *= 10) {
        float *own = allocate(j, count, sizeof *own);
        for (int i = 0; i < count; i++)
            own[i] = (j->rank % 2 ? -1e3F : 1.0F) / (float)(3 + i + 7 * j->rank);
        weft_span span = {own, count};
        uint64_t ticket;
        assert_ok(weft_comm_all_reduce_start(j->comm, &span, 1, WEFT_F32, &ticket));
        assert_ok(weft_comm_wait(j->comm, ticket));
        size_t bytes = (size_t)count * sizeof *own;
        void *first = memcpy(allocate(j, 1, bytes), own, bytes);
        assert_ok(weft_comm_broadcast(j->comm, first, bytes));
        assert_memory_equal(own, first, bytes);
    }
}

/* 256 on one rank and 1 on the others. Rounding after each term would lose the ones. */
static float bf16_term(int rank, int64_t i) {
    return (i % 4 == rank ? 256.0F : 1.0F) * (float)(1 << i % 3) * (i % 5 ? 1.0F : -1.0F);
}

static weft_bf16 *bf16_terms(job *j, int64_t count) {
    weft_bf16 *terms = allocate(j, count, sizeof *terms);
    for (int64_t i = 0; i < count; i++)
        weft_convert(&terms[i], WEFT_BF16, &(float){bf16_term(j->rank, i)}, WEFT_F32, 1);
    return terms;
}

static void check_bf16_sums(const job *j, const weft_bf16 *sums, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i++) {
        float exact = 0;
        weft_bf16 rounded;
        for (int rank = 0; rank < j->size; rank++)
            exact += bf16_term(rank, i);
        weft_convert(&rounded, WEFT_BF16, &exact, WEFT_F32, 1);
        assert_int_equal(sums[i - first].bits, rounded.bits);
    }
}

static void rounds_a_bf16_sum_once(void **state) {
    job *j = *state;
    static const int64_t counts[] = {0, 1, 1001, 70001, 1100003};
    for (int c = 0; c < WEFT_COUNT_OF(counts); c++) {
        int64_t count = counts[c], *bounds = allocate(j, j->size + 1, sizeof *bounds);
        weft_bf16 *terms = bf16_terms(j, count), *own = allocate(j, count, sizeof *own);
        for (int rank = 0; rank <= j->size; rank++)
            bounds[rank] = count * rank / j->size;
        assert_ok(weft_comm_reduce_scatter(j->comm, terms, own, 1, bounds, 1, WEFT_BF16));
        check_bf16_sums(j, own, bounds[j->rank], bounds[j->rank + 1]);
        weft_span spans[] = {{terms, count / 3}, {terms + count / 3, count - count / 3}};
        uint64_t ticket;
        assert_ok(weft_comm_all_reduce_start(j->comm, spans, 2, WEFT_BF16, &ticket));
        assert_ok(weft_comm_wait(j->comm, ticket));
        /* Ranks that share memory on each of several nodes round twice. */
        if (strcmp(weft_comm_name(j->comm), j->transport) == 0 || j->size == 1)
            check_bf16_sums(j, terms, 0, count);
        weft_arena_release(&j->arena);
    }
}

static void keeps_many_sums_in_flight_among_other_calls(void **state) {
    job *j = *state;
    int64_t values[700];
    weft_span spans[WEFT_COUNT_OF(values)];
    uint64_t tickets[WEFT_COUNT_OF(values)];
    for (int i = 0; i < WEFT_COUNT_OF(values); i++) {
        values[i] = i;
        spans[i] = (weft_span){&values[i], 1};
        assert_ok(weft_comm_all_reduce_start(j->comm, &spans[i], 1, WEFT_I64, &tickets[i]));
        if (i == 100) {
            int number = 42 + j->rank;
            assert_ok(weft_comm_broadcast(j->comm, &number, sizeof number));
            assert_int_equal(number, 42);
        }
    }
    for (int i = WEFT_COUNT_OF(values) - 1; i >= 0; i--) {
        assert_ok(weft_comm_wait(j->comm, tickets[i]));
        assert_int_equal(values[i], i * j->size);
    }
}

/* Rank 0 gives nothing. With the larger unit, every other share takes several MPI calls. */
static void gathers_uneven_shares(void **state) {
    job *j = *state;
    for (size_t unit = 0; unit <= 1 << 24; unit = unit ? unit << 24 : 1) {
        size_t *bytes = allocate(j, j->size, sizeof *bytes), total = 0;
        for (int rank = 0; rank < j->size; rank++)
            total += bytes[rank] = rank && unit ? unit + (size_t)rank : 0;
        char *own = memset(allocate(j, 1, bytes[j->rank]), j->rank, bytes[j->rank]);
        char *all = allocate(j, 1, total);
        assert_ok(weft_comm_all_gather(j->comm, own, all, bytes));
        for (int rank = 1; rank < j->size && unit; all += bytes[rank++])
            assert_true(all[0] == rank && !memcmp(all, all + 1, bytes[rank] - 1));
        weft_arena_release(&j->arena);
    }
}

static void agrees_on_the_lowest_failing_rank(void **state) {
    job *j = *state;
    assert_ok(weft_comm_agree(j->comm, NULL));
    for (int lowest = 0; lowest < j->size; lowest++) {
        weft_status own = j->rank < lowest    ? NULL
                          : j->rank == lowest ? weft_refuse("100%% wrong")
                                              : weft_fail("later");
        weft_status agreed = weft_comm_agree(j->comm, own);
        char start[32];
        int length = snprintf(start, sizeof start, lowest ? "rank %d on " : "10%d", lowest);
        assert_memory_equal(weft_status_message(agreed), start, (size_t)length);
        assert_refused(agreed, "100% wrong");
    }
    bool equal;
    assert_ok(weft_comm_all_equal(j->comm, UINT64_MAX, &equal));
    assert_true(equal);
    assert_ok(weft_comm_all_equal(j->comm, (uint64_t)(j->rank == 1) << 63, &equal));
    assert_int_equal(equal, j->size == 1);
}

/* Element i of rank r's terms is (i % 1009) * (r + 1). Rank 1's part is empty. */
static void check_reduce_scatter(job *j, int64_t runs, int64_t unit) {
    int64_t *bounds = allocate(j, j->size + 1, sizeof *bounds);
    for (int rank = 0; rank < j->size; rank++)
        bounds[rank + 1] = bounds[rank] + (rank == 1 ? 0 : 2 + rank);
    int64_t stride = bounds[j->size] * unit, start = bounds[j->rank] * unit;
    int64_t length = bounds[j->rank + 1] * unit - start;
    float *terms = allocate(j, runs * stride, sizeof *terms);
    float *own = allocate(j, runs * length, sizeof *own);
    for (int64_t i = 0; i < runs * stride; i++)
        terms[i] = (float)(i % 1009 * (j->rank + 1));
    assert_ok(weft_comm_reduce_scatter(j->comm, terms, own, runs, bounds, unit, WEFT_F32));
    int64_t wrong = 0, factor = j->size * (j->size + 1) / 2;
    for (int64_t i = 0; i < runs * length; i++)
        wrong += own[i] != (float)((i / length * stride + start + i % length) % 1009 * factor);
    for (int64_t i = 0; i < runs * stride; i++)
        wrong += terms[i] != (float)(i % 1009 * (j->rank + 1));
    assert_int_equal(wrong, 0);
    weft_arena_release(&j->arena);
}

static void scatters_sums_in_uneven_parts(void **state) {
    static const int64_t cases[][2] = {{0, 3}, {3, 0}, {1, 1}, {5, 3}, {1, 300007}, {20011, 7}};
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++)
        check_reduce_scatter(*state, cases[i][0], cases[i][1]);
}

static bool is_filled(const char *data, size_t bytes, int value) {
    return bytes == 0 || (data[0] == value && !memcmp(data, data + 1, bytes - 1));
}

/* Sent in one call and received in three. The last is longer than any one message of MPI's. */
static void transfers_messages_in_order(void **state) {
    job *j = *state;
    int next = (j->rank + 1) % j->size, previous = (j->rank + j->size - 1) % j->size;
    assert_error(weft_comm_transfer(j->comm, &(weft_message){.peer = j->rank}, 1, NULL, 0),
                 WEFT_FAILED, "has no peer");
    static const size_t sizes[] = {5, 0, (16 << 20) + 3};
    weft_message sends[3], receives[3];
    for (int i = 0; i < 3; i++) {
        sends[i] = (weft_message){next, allocate(j, 1, sizes[i]), sizes[i]};
        receives[i] = (weft_message){previous, allocate(j, 1, sizes[i]), sizes[i]};
        memset(sends[i].data, 10 * j->rank + i + 1, sizes[i]);
    }
    if (j->rank == 0 && j->size > 1)
        assert_ok(weft_comm_transfer(j->comm, sends, 3, receives, 3));
    for (int i = 0; i < 3 && j->rank; i++)
        assert_ok(weft_comm_transfer(j->comm, NULL, 0, &receives[i], 1));
    if (j->rank)
        assert_ok(weft_comm_transfer(j->comm, sends, 3, NULL, 0));
    for (int i = 0; i < 3 && j->size > 1; i++)
        assert_true(is_filled(receives[i].data, sizes[i], 10 * previous + i + 1));
    weft_arena_release(&j->arena);
}

static void exchanges_all_to_all(void **state) {
    job *j = *state;
    size_t *sent = allocate(j, j->size, sizeof *sent);
    size_t *received = allocate(j, j->size, sizeof *received);
    char *from = allocate(j, j->size, 200000), *to = allocate(j, j->size, 200000), *at = from;
    for (int rank = 0; rank < j->size; at += sent[rank++]) {
        sent[rank] = (size_t)((2 * j->rank + rank + 1) % 3) * 70001;
        received[rank] = (size_t)((2 * rank + j->rank + 1) % 3) * 70001;
        memset(at, 10 * j->rank + rank + 1, sent[rank]);
    }
    assert_ok(weft_comm_all_to_all(j->comm, from, sent, to, received));
    for (int rank = 0; rank < j->size; to += received[rank++])
        assert_true(is_filled(to, received[rank], 10 * rank + j->rank + 1));
}

/* A sum is in flight in one group while another transfers and sums. */
static void works_in_crossing_groups(void **state) {
    job *j = *state, column = {0};
    weft_comm *row;
    assert_ok(weft_comm_split(j->comm, j->rank / 2, &row));
    assert_ok(weft_comm_split(j->comm, j->rank % 2, &column.comm));
    column.rank = weft_comm_rank(column.comm);
    column.size = weft_comm_size(column.comm);
    assert_int_equal(column.rank, j->rank / 2);
    assert_int_equal(column.size, (j->size + 1 - j->rank % 2) / 2);
    if (column.size == 1)
        assert_string_equal(weft_comm_name(column.comm), "single");
    int64_t before = weft_comm_exchanged_bytes(j->comm), value = j->rank;
    weft_span span = {&value, 1};
    uint64_t ticket;
    assert_ok(weft_comm_all_reduce_start(row, &span, 1, WEFT_I64, &ticket));
    bool paired = weft_comm_size(row) == 2;
    assert_int_equal(weft_comm_exchanged_bytes(j->comm) - before, paired ? sizeof value : 0);
    transfers_messages_in_order(&(void *){&column});
    check_sum(&column, WEFT_F32, (int64_t[]){100003}, 1);
    assert_ok(weft_comm_wait(row, ticket));
    assert_int_equal(value, paired ? j->rank + (j->rank ^ 1) : j->rank);
}

static job *current; /* cmocka passes a group's set-up nothing */

static int set_up(void **state) {
    *state = current;
    return 0;
}

/* MPI starts once in a process, so the first job stays open around the second. */
int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_its_transport),
        cmocka_unit_test(sums_buckets_of_every_size_and_dtype),
        cmocka_unit_test(rounds_alike_on_all_ranks),
        cmocka_unit_test(rounds_a_bf16_sum_once),
        cmocka_unit_test(keeps_many_sums_in_flight_among_other_calls),
        cmocka_unit_test(gathers_uneven_shares),
        cmocka_unit_test(scatters_sums_in_uneven_parts),
        cmocka_unit_test(transfers_messages_in_order),
        cmocka_unit_test(exchanges_all_to_all),
        cmocka_unit_test(works_in_crossing_groups),
        cmocka_unit_test(agrees_on_the_lowest_failing_rank),
    };
    job jobs[] = {{.transport = "mpi"}, {.transport = "shared"}};
    int failed = 0;
    for (int i = 0; i < WEFT_COUNT_OF(jobs); i++) {
        assert_ok(weft_comm_open(i == 1, &jobs[i].comm));
        jobs[i].rank = weft_comm_rank(jobs[i].comm);
        jobs[i].size = weft_comm_size(jobs[i].comm);
        current = &jobs[i];
        failed += cmocka_run_group_tests_name(jobs[i].transport, tests, set_up, NULL);
        weft_arena_release(&jobs[i].arena);
    }
    current = NULL;
    weft_comm_close(jobs[1].comm);
    weft_comm_close(jobs[0].comm);
    return failed;
}
