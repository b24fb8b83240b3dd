/* The limits of control groups, in folders laid out as the kernel's are. */
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "devices/cpu/cores.h"
#include "tests/support/check.h"

static void put(const char *path, const char *text) {
    char folder[128];
    for (const char *slash = path; (slash = strchr(slash + 1, '/')) != NULL;) {
        (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        (void)mkdir(folder, S_IRWXU);
    }
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void assert_limits(const char *process, weft_resource resource, const double expected[3]) {
    weft_limit limits[WEFT_MAX_LIMITS] = {0};
    weft_cgroup_find_limits(process, resource, limits);
    for (int i = 0; i < 3; i++) {
        assert_true(limits[i].amount == expected[i]);
        assert_true(i == 0 || expected[i] == 0 || limits[i].group != limits[i - 1].group);
    }
}

static void version_2_has_limits_on_any_level(void **state) {
    (void)state;
    put("new/cgroup", "0::/job/step/task\n");
    put("new/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                         "30 22 0:26 / all\\040groups rw shared:4 - cgroup2 cgroup2 rw\n");
    put("all groups/job/memory.max", "8000\n");
    put("all groups/job/cpu.max", "max 100000\n");
    put("all groups/job/step/memory.max", "max\n");
    put("all groups/job/step/cpu.max", "250000 100000\n");
    put("all groups/job/step/task/memory.max", "5000\n");
    put("all groups/job/step/task/memory.high", "3000\n");
    assert_limits("new", WEFT_MEMORY_BYTES, (double[3]){3000, 8000, 0});
    assert_limits("new", WEFT_CPU_QUOTA, (double[3]){2.5, 0});
    put("new/cgroup", "0::/\n"); /* in a namespace */
    put("all groups/memory.max", "700\n");
    assert_limits("new", WEFT_MEMORY_BYTES, (double[3]){700, 0});
    assert_limits("absent", WEFT_MEMORY_BYTES, (double[3]){0});
}

static void version_1_in_a_container_shows_only_its_own_groups(void **state) {
    (void)state;
    put("old/cgroup", "5:cpuset:/\n4:memory:/box/inner\n3:cpu,cpuacct:/box\n0::/box\n");
    put("old/mountinfo", "31 22 0:27 / unified rw - cgroup2 cgroup2 rw\n"
                         "32 22 0:28 / sets rw - cgroup cgroup rw,cpuset\n"
                         "33 22 0:29 /bo other rw - cgroup cgroup rw,memory\n"
                         "34 22 0:29 /box memory rw - cgroup cgroup rw,memory\n"
                         "35 22 0:30 /box cpu rw - cgroup cgroup rw,cpu,cpuacct\n");
    put("memory/memory.limit_in_bytes", "4096\n");
    put("memory/inner/memory.limit_in_bytes", "9223372036854771712\n");
    put("cpu/cpu.cfs_quota_us", "150000\n");
    put("cpu/cpu.cfs_period_us", "50000\n");
    assert_limits("old", WEFT_MEMORY_BYTES, (double[3]){4096, 0});
    assert_limits("old", WEFT_CPU_QUOTA, (double[3]){3, 0});
    put("cpu/cpu.cfs_quota_us", "-1\n");
    assert_limits("old", WEFT_CPU_QUOTA, (double[3]){0});
}

static void a_limit_is_divided_among_the_ranks_that_it_covers(void **state) {
    (void)state;
    const weft_cores all[] = {
        {"a", .bound = {0xffffff}, .memory = 900, .limits = {{{1, 200}, {3, 500}}, {{3, 4.5}}}},
        {"a", .bound = {0xffffff}, .memory = 900, .limits = {{{2, 400}, {3, 500}}, {{3, 4.5}}}},
        {"a", .bound = {0xffffff}, .memory = 900},
        {"b", .bound = {0xffffff}, .memory = 900, .limits = {{{3, 500}}, {{3, 0.5}}}}};
    const double bytes[] = {200, 250, 300, 500};
    const int threads[] = {2, 2, 8, 1};
    for (int rank = 0; rank < WEFT_COUNT_OF(all); rank++) {
        assert_true(weft_cores_allowance(all, 4, rank, WEFT_MEMORY_BYTES) == bytes[rank]);
        assert_int_equal(weft_cores_share(all, 4, rank).threads, threads[rank]);
    }
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

int main(void) {
    char folder[] = P_tmpdir "/weft-cgroup-XXXXXX";
    assert_true(mkdtemp(folder) && chdir(folder) == 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_has_limits_on_any_level),
        cmocka_unit_test(version_1_in_a_container_shows_only_its_own_groups),
        cmocka_unit_test(a_limit_is_divided_among_the_ranks_that_it_covers),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) || failed;
}
