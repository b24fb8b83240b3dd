/* One rank cannot have the window of shared memory, and all use messages. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "comm/comm.h"
#include "tests/support/check.h"

static void assert_sums_by_messages(weft_comm *comm, int limited_rank, unsigned resource,
                                    rlim_t most) {
    int size = weft_comm_size(comm);
    if (size == 1)
        skip();
    struct rlimit usual;
    assert_int_equal(getrlimit(resource, &usual), 0);
    if (weft_comm_rank(comm) == limited_rank)
        assert_int_equal(setrlimit(resource, &(struct rlimit){most, usual.rlim_max}), 0);
    weft_comm *group;
    weft_status status = weft_comm_split(comm, 0, &group);
    assert_int_equal(setrlimit(resource, &usual), 0);
    assert_ok(status);
    assert_string_equal(weft_comm_name(comm), "shared");
    assert_string_equal(weft_comm_name(group), "mpi");

    int32_t term = weft_comm_rank(group) + 1;
    weft_span span = {&term, 1};
    uint64_t ticket;
    assert_ok(weft_comm_all_reduce_start(group, &span, 1, WEFT_I32, &ticket));
    assert_ok(weft_comm_wait(group, ticket));
    assert_int_equal(term, size * (size + 1) / 2);
}

static void the_first_rank_finds_no_room(void **state) {
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_sums_by_messages(*state, 0, RLIMIT_FSIZE, 4096);
}

static void another_rank_cannot_open_it(void **state) {
    int lowest_free = dup(STDERR_FILENO); /* a limit of 0 would break poll() as well */
    assert_int_equal(close(lowest_free), 0);
    assert_sums_by_messages(*state, 1, RLIMIT_NOFILE, (rlim_t)lowest_free);
}

int main(void) {
    weft_comm *comm;
    assert_ok(weft_comm_open(true, &comm));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(the_first_rank_finds_no_room, comm),
        cmocka_unit_test_prestate(another_rank_cannot_open_it, comm),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    weft_comm_close(comm);
    return failed;
}
