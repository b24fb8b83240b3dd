/* Finding a rank's cores, and dividing a host's among its ranks. */
#include <sched.h>

#include "devices/cpu/cores.h"
#include "tests/support/check.h"

static void check_share(const weft_cores *all, int count, int rank, weft_core_share expected) {
    weft_core_share share = weft_cores_share(all, count, rank);
    assert_memory_equal(&share, &expected, sizeof share);
}

static void divides_cores_among_the_ranks_bound_to_them(void **state) {
    (void)state;
    const weft_cores all[] = {{.host = "a", .bound = {0x3f}}, {.host = "a", .bound = {0x3f}},
                              {.host = "a", .bound = {0x3f}}, {.host = "a", .bound = {0, 0xf}},
                              {.host = "b", .bound = {0x1}},  {.host = "b", .bound = {0x1}},
                              {.host = "c", .bound = {0x7}},  {.host = "c", .bound = {0x7}}};
    check_share(all, 1, 0, (weft_core_share){6, 6, 1, 6});
    check_share(all, 8, 0, (weft_core_share){2, 6, 4, 10});
    check_share(all, 8, 3, (weft_core_share){4, 4, 4, 10});
    check_share(all, 8, 5, (weft_core_share){1, 1, 2, 1});
    check_share(all, 8, 7, (weft_core_share){1, 3, 2, 3});
}

static void follows_the_affinity_mask(void **state) {
    (void)state;
    assert_false(unsetenv("OMP_PROC_BIND") || unsetenv("OMP_PLACES"));
    weft_cores before, after;
    assert_ok(weft_cores_find(&before));
    assert_true(weft_cores_share(&before, 1, 0).bound <= before.on_host);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_ok(weft_cores_find(&after));
    check_share(&after, 1, 0, (weft_core_share){1, 1, 1, 1});
    assert_int_equal(after.on_host, before.on_host);
}

static void counts_cores_and_not_hardware_threads(void **state) {
    (void)state;
    assert_int_equal(setenv("HWLOC_SYNTHETIC", "package:2 core:3 pu:2", 1), 0);
    weft_cores cores;
    assert_ok(weft_cores_find(&cores));
    assert_int_equal(unsetenv("HWLOC_SYNTHETIC"), 0);
    assert_int_equal(cores.on_host, 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(divides_cores_among_the_ranks_bound_to_them),
        cmocka_unit_test(counts_cores_and_not_hardware_threads),
        cmocka_unit_test(follows_the_affinity_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
