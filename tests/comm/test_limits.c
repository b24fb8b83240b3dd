/* Long waits and long messages. The cases that end the job or take long are run only by name, from
 * tests/cluster/. */
#include <sys/mman.h>
#include <unistd.h>

#include "comm/comm.h"
#include "comm/mpi/heartbeat.h"
#include "comm/mpi/job.h"
#include "comm/transport.h"
#include "core/clock.h"
#include "tests/support/check.h"

enum {
    BLOCK_BYTES = 1 << 20
};

#define ZERO_BYTES ((size_t)1 << 31)

/* In the place of the loader. The cases reach into comm/mpi/, so they must share its state with the
 * job, which a loaded copy would not. */
weft_status weft_mpi_load(const weft_mpi_module **module) {
    *module = &weft_mpi_exports;
    return NULL;
}

static weft_status meet_after_work(weft_comm *comm, double timeouts) {
    if (weft_comm_size(comm) > 1 && weft_comm_rank(comm) == 0)
        usleep((useconds_t)(timeouts * weft_comm_timeout(comm) * 1e6));
    return weft_comm_agree(comm, NULL);
}

static void long_work_is_no_silence(void **state) {
    weft_comm *comm = *state;
    double before = weft_comm_account(comm).waiting;
    assert_ok(meet_after_work(comm, 1.3));
    if (weft_comm_rank(comm) > 0)
        assert_true(weft_comm_account(comm).waiting - before > weft_comm_timeout(comm));
}

static void a_suspension_is_no_waiting(void **state) {
    weft_comm *comm = *state;
    if (!comm->job)
        skip();
    double yesterday = weft_now() - 86400;
    weft_waiter waiter = {.watch = comm->job->watch, .since = yesterday, .latest = yesterday};
    assert_ok(weft_waiter_pause(&waiter, true));
    assert_ok(weft_waiter_pause(&waiter, true));
    assert_ok(weft_comm_agree(comm, NULL));
}

/* Nobody answers these heartbeats until the end. */
static void a_suspension_is_no_silence(void **state) {
    weft_comm *comm = *state;
    if (!comm->job)
        skip();
    const double timeout = 0.05;
    weft_arena arena = {0};
    weft_heartbeats beats = {0};
    assert_ok(weft_watch_enter(comm->job->watch, MPI_COMM_WORLD));
    assert_ok(weft_heartbeats_open(&arena, MPI_COMM_WORLD, timeout, &beats));
    assert_ok(weft_heartbeats_check(&beats, timeout));
    usleep((useconds_t)(2 * timeout * 1e6));
    weft_status after_suspension = weft_heartbeats_check(&beats, timeout), status;
    while (!(status = weft_heartbeats_check(&beats, timeout)))
        usleep(1000);
    while (beats.unanswered)
        weft_heartbeats_poll(&beats);
    MPI_Comm_free(&beats.ranks);
    weft_watch_leave(comm->job->watch);
    weft_arena_release(&arena);
    assert_ok(after_suspension);
    assert_error(status, WEFT_FAILED, "has been silent");
}

static void a_stuck_rank_is_named(void **state) {
    weft_comm *comm = *state;
    weft_status status = meet_after_work(comm, 3 * WEFT_BUSY_TIMEOUTS);
    assert_error(status, WEFT_FAILED, "rank 0 on ");
    assert_true(weft_comm_is_broken(comm));
    assert_error(weft_comm_agree(comm, NULL), WEFT_FAILED, "is alive, but has kept this rank");
    weft_comm_abort(comm, 42);
}

/* 2 GiB of zeros, which are one block mapped over and over, and then a block of its own. */
static char *map_long_buffer(void) {
    char *all = mmap(NULL, ZERO_BYTES + BLOCK_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int block = memfd_create("zeros", 0);
    assert_true(all != MAP_FAILED && ftruncate(block, BLOCK_BYTES) == 0);
    for (size_t at = 0; at < ZERO_BYTES; at += BLOCK_BYTES)
        assert_ptr_equal(mmap(all + at, BLOCK_BYTES, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_FIXED | MAP_POPULATE, block, 0),
                         all + at);
    close(block);
    return all;
}

/* On two ranks. */
static void long_messages_arrive(void **state) {
    weft_comm *comm = *state;
    int rank = weft_comm_rank(comm);
    char *data = map_long_buffer(), *own = map_long_buffer();
    int32_t *last = (int32_t *)(data + ZERO_BYTES);
    size_t bytes = ZERO_BYTES + sizeof *last;
    weft_span span = {data, (int64_t)(bytes / sizeof *last)};
    uint64_t ticket;
    *last = rank + 1;
    assert_ok(weft_comm_all_reduce_start(comm, &span, 1, WEFT_I32, &ticket));
    assert_ok(weft_comm_wait(comm, ticket));
    assert_int_equal(*last, 3);

    assert_ok(
        weft_comm_reduce_scatter(comm, data, own, 1, (int64_t[]){0, 0, span.count}, 1, WEFT_I32));
    assert_ok(weft_comm_all_gather(comm, own, data, (size_t[]){0, bytes}));
    assert_int_equal(*last, 6);

    *last = rank + 7;
    assert_ok(weft_comm_broadcast(comm, data, bytes));
    assert_int_equal(*last, 7);

    *last = rank + 9;
    weft_message message = {1 - rank, data, bytes};
    assert_ok(weft_comm_transfer(comm, &message, rank, &message, 1 - rank));
    assert_int_equal(*last, 10);
}

int main(int count, char **arguments) {
    const char *name = count > 1 ? arguments[1] : "*_is_no_*";
    double timeout = count > 2 ? strtod(arguments[2], NULL) : 0.75;
    weft_comm *comm;
    assert_ok(
        weft_comm_open_with((weft_comm_options){.allow_shared = true, .timeout = timeout}, &comm));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(long_work_is_no_silence, comm),
        cmocka_unit_test_prestate(a_suspension_is_no_waiting, comm),
        cmocka_unit_test_prestate(a_suspension_is_no_silence, comm),
        cmocka_unit_test_prestate(a_stuck_rank_is_named, comm),
        cmocka_unit_test_prestate(long_messages_arrive, comm),
    };
    cmocka_set_test_filter(name);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    weft_comm_close(comm);
    return failed;
}
