/* Two jobs that are given one folder, and the metrics that a resume keeps. */
#include <string.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "trainer/folder.h"

static void remove_folder(const weft_folder *folder) {
    assert_ok(weft_events_rewind(folder->path, 0));
    assert_int_equal(unlink(folder->own.metrics), 0);
    assert_int_equal(rmdir(folder->directory), 0);
    assert_int_equal(rmdir(folder->path), 0);
}

static void the_second_job_is_refused_while_the_first_runs_and_after(void **state) {
    (void)state;
    char path[] = "folder-XXXXXX";
    weft_arena first_job = {0}, second_job = {0};
    weft_folder first, second;
    assert_non_null(mkdtemp(path));
    assert_ok(weft_folder_check(&first_job, path, false, false, &first));
    assert_ok(weft_folder_check(&second_job, path, false, false, &second));
    assert_ok(weft_folder_claim(&first_job, &first));
    assert_refused(weft_folder_claim(&second_job, &second), "in use by another job");

    assert_ok(weft_folder_log_step(&first, &(weft_step_report){.step = 1}));
    weft_arena_release(&first_job);
    assert_refused(weft_folder_claim(&second_job, &second), "already holds a run");
    remove_folder(&second);
    weft_arena_release(&second_job);
}

static void a_resume_keeps_the_records_up_to_its_step(void **state) {
    (void)state;
    const char *kept = "{\"step\": 1}\n\n{\"st?p: 2}\n{\"step\": 3}\n{\"time\": 1}\n";
    const char *ends[] = {"{\"step\": 4}\n{\"time\": 1}\n", "{\"step\": 3}", "{\"st"};
    char path[] = "folder-XXXXXX";
    weft_arena arena = {0};
    weft_folder folder;
    assert_non_null(mkdtemp(path));
    assert_ok(weft_folder_check(&arena, path, true, false, &folder));
    assert_ok(weft_folder_claim(&arena, &folder));
    assert_true(fputs(kept, folder.metrics) >= 0);
    for (int i = 0; i < WEFT_COUNT_OF(ends); i++) {
        assert_true(fputs(ends[i], folder.metrics) >= 0);
        assert_ok(weft_folder_rewind(&folder, 3));
        assert_int_equal(ftello(folder.metrics), strlen(kept));
    }
    remove_folder(&folder);
    weft_arena_release(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_second_job_is_refused_while_the_first_runs_and_after),
        cmocka_unit_test(a_resume_keeps_the_records_up_to_its_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
