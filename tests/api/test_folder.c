/* Two jobs that are given one folder. */
#include <unistd.h>

#include "api/folder.h"
#include "tests/support/check.h"

static void the_second_job_is_refused_while_the_first_runs_and_after(void **state) {
    (void)state;
    char path[] = "folder-XXXXXX";
    weft_arena first_job = {0}, second_job = {0};
    weft_folder first, second;
    assert_non_null(mkdtemp(path));
    assert_ok(weft_folder_check(&first_job, path, false, &first));
    assert_ok(weft_folder_check(&second_job, path, false, &second));
    assert_ok(weft_folder_claim(&first_job, &first));
    assert_refused(weft_folder_claim(&second_job, &second), "in use by another job");

    assert_ok(weft_folder_log_step(&first, &(weft_step_report){.step = 1}));
    weft_arena_release(&first_job);
    assert_refused(weft_folder_claim(&second_job, &second), "already holds a run");
    assert_int_equal(unlink(second.metrics_path), 0);
    assert_int_equal(rmdir(second.shelf), 0);
    assert_int_equal(rmdir(path), 0);
    weft_arena_release(&second_job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_second_job_is_refused_while_the_first_runs_and_after),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
