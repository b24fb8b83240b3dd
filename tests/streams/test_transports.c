/* Each transport for a device's memory, on the test device, for however many ranks were started. */
#include "comm/comm.h"
#include "comm/host_staging.h"
#include "comm/nccl.h"
#include "devices/gpu.h"
#include "tests/support/check.h"
#include "worker/run/streams.h"

enum {
    MAX_RANKS = 8,
    MAX_ELEMENTS = 1000
};

typedef struct trial {
    weft_arena arena;
    weft_device device;
    weft_streams *streams;
    weft_comm *group;
    int rank, size;
    int rank_sum; /* 1 + 2 + ... + size */
    weft_dtype dtype;
} trial;

/* Element i of the pattern is (i % 7 + 1) * factor. bfloat16 holds all sums of those exactly. */
static float pattern(int64_t index, int factor) {
    return (float)((index % 7 + 1) * factor);
}

static char *element_at(const trial *t, void *memory, int64_t index) {
    return (char *)memory + (size_t)index * weft_dtype_size(t->dtype);
}

static void *upload_pattern(trial *t, int64_t count, int factor) {
    char values[MAX_ELEMENTS * sizeof(float)];
    size_t bytes = (size_t)count * weft_dtype_size(t->dtype);
    void *memory;
    for (int64_t i = 0; i < count; i++)
        weft_convert(element_at(t, values, i), t->dtype, &(float){pattern(i, factor)}, WEFT_F32, 1);
    assert_ok(t->device.allocate(&t->arena, bytes, &memory));
    assert_ok(weft_streams_write(t->streams, memory, values, bytes));
    return memory;
}

/* `memory` has the elements [first, end) of the pattern. */
static void check_pattern(trial *t, void *memory, int64_t first, int64_t end, int factor) {
    char values[MAX_ELEMENTS * sizeof(float)];
    assert_ok(weft_streams_read(t->streams, values, memory,
                                (size_t)(end - first) * weft_dtype_size(t->dtype)));
    for (int64_t i = first; i < end; i++) {
        float found;
        weft_convert(&found, WEFT_F32, element_at(t, values, i - first), t->dtype, 1);
        assert_true(found == pattern(i, factor));
    }
}

/* Two are in flight at once, and are awaited in the other order. */
static void check_sums(trial *t, int64_t count) {
    int64_t counts[] = {count, 0, 5}, before = weft_comm_exchanged_bytes(t->group);
    weft_span spans[3];
    uint64_t tickets[2];
    for (int i = 0; i < 3; i++)
        spans[i] = (weft_span){upload_pattern(t, counts[i], t->rank + 1), counts[i]};
    assert_ok(weft_comm_all_reduce_start(t->group, spans, 2, t->dtype, &tickets[0]));
    assert_ok(weft_comm_all_reduce_start(t->group, spans + 2, 1, t->dtype, &tickets[1]));
    assert_ok(weft_comm_wait(t->group, tickets[1]));
    assert_ok(weft_comm_wait(t->group, tickets[0]));
    for (int i = 0; i < 3; i++)
        check_pattern(t, spans[i].data, 0, counts[i], t->rank_sum);
    assert_int_equal(weft_comm_exchanged_bytes(t->group) - before,
                     t->size > 1 ? (size_t)(count + 5) * weft_dtype_size(t->dtype) : 0);
}

/* The scatter writes this rank's part of the whole, and the gather takes it from there. */
static void check_scatter_and_gather(trial *t, int64_t unit, bool even) {
    int64_t bounds[MAX_RANKS + 1] = {0};
    size_t bytes[MAX_RANKS];
    for (int r = 0; r < t->size; r++) {
        bounds[r + 1] = bounds[r] + (even ? 1 : (r + 2) % 3);
        bytes[r] = (size_t)((bounds[r + 1] - bounds[r]) * unit) * weft_dtype_size(t->dtype);
    }
    int64_t count = bounds[t->size] * unit, first = bounds[t->rank] * unit;
    void *terms = upload_pattern(t, count, t->rank + 1), *whole = upload_pattern(t, count, 0);
    void *own = element_at(t, whole, first);
    assert_ok(weft_comm_reduce_scatter(t->group, terms, own, 1, bounds, unit, t->dtype));
    check_pattern(t, own, first, bounds[t->rank + 1] * unit, t->rank_sum);
    check_pattern(t, terms, 0, count, t->rank + 1);
    assert_ok(weft_comm_all_gather(t->group, own, whole, bytes));
    check_pattern(t, whole, 0, count, t->rank_sum);
}

static void check_transfer(trial *t, int64_t count) {
    int previous = (t->rank + t->size - 1) % t->size;
    size_t bytes = (size_t)count * weft_dtype_size(t->dtype);
    weft_message out = {(t->rank + 1) % t->size, upload_pattern(t, count, t->rank + 1), bytes};
    weft_message in = {previous, upload_pattern(t, count, 0), bytes};
    assert_ok(weft_comm_transfer(t->group, &out, 1, &in, 1));
    check_pattern(t, in.data, 0, count, previous + 1);
}

static weft_status drain(void *streams) {
    return weft_streams_drain(streams);
}

/* The sizes grow, and so must any buffers. */
static void check_transport(trial *t, weft_comm *host, weft_device_transport *transport) {
    static const weft_dtype dtypes[] = {WEFT_BF16, WEFT_F32};
    assert_ok(weft_gpu_device_open(&t->arena, &(weft_gpu_options){.index = weft_comm_rank(host)},
                                   &t->device));
    assert_ok(weft_streams_open(&t->arena, &t->device, &t->streams));
    weft_comm_device device = {t->device.driver, t->device.stream, drain, t->streams};
    assert_ok(weft_comm_on_device(&t->arena, host, &device, transport, &t->group));
    assert_ok(weft_comm_connect(&t->arena, t->group));
    t->rank = weft_comm_rank(host);
    t->size = weft_comm_size(host);
    t->rank_sum = t->size * (t->size + 1) / 2;
    for (int d = 0; d < WEFT_COUNT_OF(dtypes); d++)
        for (int64_t count = 1; count <= 100; count *= 10) {
            t->dtype = dtypes[d];
            check_sums(t, count);
            check_scatter_and_gather(t, count, true);
            check_scatter_and_gather(t, count, false);
            if (t->size > 1)
                check_transfer(t, count);
        }
}

static void staging_through_the_host(void **state) {
    trial t = {0};
    weft_device_transport *transport;
    assert_ok(weft_host_staging_open(&t.arena, &transport));
    check_transport(&t, *state, transport);
    assert_string_equal(weft_comm_name(t.group), t.size > 1 ? "host_staging" : "single");
    assert_int_equal(weft_comm_needs_host(t.group), t.size > 1);
    weft_arena_release(&t.arena);
}

static void nccl(void **state) {
    trial t = {0};
    weft_device_transport *transport;
    unsetenv("NCCL_GRAPH_REGISTER"); /* as if the caller had started MPI */
    weft_status status = weft_nccl_open(&t.arena, WEFT_NCCL_FILE, &transport);
#ifdef WEFT_WITH_NCCL
    assert_ok(status);
    assert_string_equal(getenv("NCCL_GRAPH_REGISTER"), "0");
    check_transport(&t, *state, transport);
    assert_string_equal(weft_comm_name(t.group), t.size > 1 ? "nccl" : "single");
    assert_false(weft_comm_needs_host(t.group));
#else
    (void)state;
    assert_refused(status, "built without NCCL");
#endif
    weft_arena_release(&t.arena);
}

int main(void) {
    weft_comm *shared, *messages;
    assert_ok(weft_comm_open(true, &shared));
    assert_ok(weft_comm_open(false, &messages));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(staging_through_the_host, shared),
        cmocka_unit_test_prestate(staging_through_the_host, messages),
        cmocka_unit_test_prestate(nccl, shared)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        weft_comm_abort(shared, 1);
    weft_comm_close(messages);
    weft_comm_close(shared);
    return failures;
}
