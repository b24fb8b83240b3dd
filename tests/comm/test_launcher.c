/* What weft makes of each launcher's environment. */
#include <stdio.h>
#include <unistd.h>

#include "comm/launcher.h"
#include "tests/support/check.h"

/* Leaves only the given NAME=VALUE settings in the environment. */
#define GIVEN(...) given((char *[]){__VA_ARGS__, NULL})

static void given(char **settings) {
    assert_int_equal(clearenv(), 0);
    for (; *settings; settings++)
        assert_int_equal(putenv(*settings), 0);
}

static bool launched(void) {
    bool found;
    assert_ok(weft_launcher_detect(&found));
    return found;
}

static void starts_mpi_only_under_a_launcher(void **state) {
    (void)state;
    GIVEN("SLURM_NTASKS=4", "SLURM_PROCID=0");
    assert_false(launched());
    GIVEN("OMPI_COMM_WORLD_SIZE=1", "PMIX_RANK=0");
    assert_false(launched());
    GIVEN("OMPI_COMM_WORLD_SIZE=2", "PMIX_RANK=0");
    assert_true(launched());
    GIVEN("SLURM_STEP_NUM_TASKS=2", "PMIX_RANK=1");
    assert_true(launched());
}

static void refuses_tasks_that_would_work_alone(void **state) {
    (void)state;
    bool found;
    GIVEN("SLURM_STEP_NUM_TASKS=2", "PMI_RANK=1");
    assert_refused(weft_launcher_detect(&found), "--mpi=pmix");
    GIVEN("PMI_RANK=1", "PMI_SIZE=3");
    assert_true(launched());
    assert_ok(weft_launcher_check_world(3));
    assert_refused(weft_launcher_check_world(1), "started 3 ranks");
}

static void a_shell_in_a_step_is_no_launch(void **state) {
    (void)state;
    bool found;
    GIVEN("SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=0", "SLURM_PTY_PORT=1", "PMIX_RANK=0");
    assert_false(launched());
    GIVEN("SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=0", "SLURM_PTY_PORT=1", "OMPI_COMM_WORLD_SIZE=2");
    assert_true(launched());
    GIVEN("SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=1", "SLURM_PTY_PORT=1");
    assert_refused(weft_launcher_detect(&found), "--mpi=pmix");
    char task[32];
    (void)snprintf(task, sizeof task, "SLURM_TASK_PID=%d", (int)getpid());
    GIVEN("SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=0", "SLURM_PTY_PORT=1", task);
    assert_refused(weft_launcher_detect(&found), "--mpi=pmix");
    GIVEN("SLURM_STEP_NUM_TASKS=1", "PMIX_RANK=0");
    assert_false(launched());
}

static void leaves_the_network_and_the_users_settings_alone(void **state) {
    (void)state;
    GIVEN("OMPI_COMM_WORLD_SIZE=4", "OMPI_COMM_WORLD_LOCAL_SIZE=2", "SLURM_STEP_NUM_NODES=1");
    assert_ok(weft_launcher_set_defaults());
    assert_true(getenv("OMPI_MCA_osc") && !getenv("OMPI_MCA_btl") && !getenv("OMPI_MCA_pml"));
    GIVEN("OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_LOCAL_SIZE=2", "OMPI_MCA_pml=ucx");
    assert_ok(weft_launcher_set_defaults());
    assert_non_null(getenv("OMPI_MCA_btl"));
    assert_string_equal(getenv("OMPI_MCA_pml"), "ucx");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(starts_mpi_only_under_a_launcher),
        cmocka_unit_test(refuses_tasks_that_would_work_alone),
        cmocka_unit_test(a_shell_in_a_step_is_no_launch),
        cmocka_unit_test(leaves_the_network_and_the_users_settings_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
