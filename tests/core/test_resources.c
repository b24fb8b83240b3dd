/* Statuses, arenas, tables and files. */
#include <stdio.h>
#include <unistd.h>

#include "core/file.h"
#include "core/table.h"
#include "tests/support/check.h"

static void builds_errors_on_one_line(void **state) {
    (void)state;
    assert_refused(weft_within(weft_refuse("a\nb\x1b"), "file %d", 7), "file 7: a?b?");
    assert_refused(weft_recode(weft_fail("late"), WEFT_REFUSED), "late");
    assert_refused(weft_first_error(weft_refuse("first"), weft_fail("second")), "first");
    assert_refused(weft_first_error(NULL, weft_refuse("second")), "second");
    assert_ok(weft_within(weft_recode(NULL, WEFT_FAILED), "nothing"));
}

static void append_one(void *number) {
    *(int *)number = *(int *)number * 10 + 1;
}

static void append_two(void *number) {
    *(int *)number = *(int *)number * 10 + 2;
}

static void releases_newest_first_and_once(void **state) {
    (void)state;
    weft_arena arena = {0};
    int digits = 0;
    assert_ok(weft_arena_defer(&arena, append_one, &digits));
    assert_ok(weft_arena_defer(&arena, append_two, &digits));
    assert_null(weft_arena_alloc(&arena, INT64_MAX, 4));
    assert_null(weft_arena_alloc(&arena, -1, 1));
    assert_string_equal(weft_arena_printf(&arena, "%s%d", "a", 1), "a1");
    weft_arena_release(&arena);
    weft_arena_release(&arena);
    assert_int_equal(digits, 21);
}

static weft_status count_up(weft_arena *arena, int **numbers, int end) {
    for (int count = 0; count < end;)
        WEFT_TRY_APPEND(arena, *numbers, count, count);
    return NULL;
}

static void keeps_entries_while_growing(void **state) {
    (void)state;
    weft_arena arena = {0};
    weft_table table = {0};
    int *numbers = NULL;
    assert_null(weft_table_find(&table, ""));
    assert_ok(count_up(&arena, &numbers, 1000));
    for (int i = 0; i < 1000; i++)
        assert_ok(weft_table_put(&arena, &table, &i, sizeof i, &numbers[i]));
    for (int i = 0; i < 1000; i++)
        assert_memory_equal(weft_table_get(&table, &i, sizeof i), &i, sizeof i);
    assert_null(weft_table_get(&table, &(int){1000}, sizeof(int)));
    assert_ok(weft_table_name(&arena, &table, "", &arena));
    assert_ok(weft_table_name(&arena, &table, "", &table));
    assert_ptr_equal(weft_table_find(&table, ""), &table);
    assert_int_equal(table.count, 1001);
    weft_arena_release(&arena);
}

static void replaces_a_file_only_on_commit(void **state) {
    (void)state;
    weft_arena arena = {0};
    char folder[] = P_tmpdir "/weft-core-XXXXXX", path[sizeof folder + 2];
    assert_non_null(mkdtemp(folder));
    (void)snprintf(path, sizeof path, "%s/a", folder);
    weft_bytes bytes;
    assert_refused(weft_file_map(&arena, path, &bytes), "/a: No such file");
    assert_refused(weft_file_map(&arena, folder, &bytes), "is a folder");
    weft_new_file *file;
    assert_ok(weft_file_create(&arena, path, &file));
    assert_ok(weft_file_write(file, "old", 3));
    assert_int_equal(access(path, F_OK), -1);
    assert_ok(weft_file_commit(file));
    assert_ok(weft_file_create(&arena, path, &file));
    assert_ok(weft_file_write(file, "newer", 5));
    weft_arena_release(&arena);
    assert_ok(weft_file_map(&arena, path, &bytes));
    assert_true(bytes.size == 3 && !memcmp(bytes.data, "old", 3));
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0); /* so no temporary file was left */
    assert_error(weft_file_create(&arena, path, &file), WEFT_FAILED, "cannot write");
    weft_arena_release(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(builds_errors_on_one_line),
        cmocka_unit_test(releases_newest_first_and_once),
        cmocka_unit_test(keeps_entries_while_growing),
        cmocka_unit_test(replaces_a_file_only_on_commit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
