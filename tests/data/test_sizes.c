/* Many files, compressed ones that are large or say so, and ones that are not in memory. */
#include <stdio.h>
#include <stdlib.h>
#include <zip.h>

#include "data/disk_watch.h"
#include "data/format.h"
#include "tests/data/files.h"

static void joins_thousands_of_files_in_the_order_of_their_numbers(void **state) {
    enum {
        FILES = 2000
    };
    for (int i = 0; i < FILES; i++) {
        char path[32];
        (void)snprintf(path, sizeof path, "part%d.npy", i);
        PUT_NPY(path, "<i4", "(1,)", int32_t, i);
    }
    int32_t values[FILES];
    assert_ok(read_x(*state, "x=part*.npy", (weft_column){.dtype = WEFT_I32}, values));
    for (int i = 0; i < FILES; i++)
        assert_int_equal(values[i], i);
    PUT_NPY("part[12].npy", "<i4", "(1,)", int32_t, -1);
    assert_ok(read_x(*state, "x=part[12].npy", (weft_column){.dtype = WEFT_I32}, values));
    assert_int_equal(values[0], -1);
    assert_refused(read_x(*state, "x=prat*", (weft_column){0}, values), "prat*: No such file");
}

static void refuses_too_many_files(void **state) {
    static const char *sources[50001];
    weft_dataset *dataset;
    PUT_NPY("x.npy", "<i4", "(1,)", int32_t, 1);
    for (int i = 0; i < WEFT_COUNT_OF(sources); i++)
        sources[i] = "x=x.npy";
    weft_data_options options = {.sources = {sources, WEFT_COUNT_OF(sources)}};
    assert_refused(weft_dataset_open(*state, &options, &dataset), "limit of 50000 data files");
}

static void holds_a_gzip_file_to_its_header(void **state) {
    static const uint8_t zeros[50000];
    static const char *const cases[][2] = {{"50000", NULL},
                                           {"49999", "longer than its header says"},
                                           {"50001", "truncated"},
                                           {"9000000000", "promises 9000000"},
                                           {"20000000000", "18.63 GiB or more, past the limit"}};
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        const char *dictionary = weft_arena_printf(
            *state, "{'descr': '|u1', 'fortran_order': False, 'shape': (%s,), }", cases[i][0]);
        put_npy("x.npy", 1, dictionary, zeros, sizeof zeros);
        put_gzip("x.gz", "x.npy");
        const weft_array *array;
        weft_status status = find_x(*state, "x=x.gz", &array);
        if (cases[i][1])
            assert_refused(status, cases[i][1]);
        else
            assert_ok(status);
    }
}

static void holds_a_member_to_what_its_archive_can_hold(void **state) {
    enum {
        METHOD_AT = 10, /* of an entry in the directory */
        SIZE_AT = 24
    };
    PUT_NPY("x.npy", "<i4", "(1,)", int32_t, 1);
    put_zip("x.npz", "x.npy", true);
    weft_bytes whole = bytes_of(*state, "x.npz");
    uint8_t *bytes = weft_arena_copy(*state, whole.data, 1, whole.size);
    uint8_t *entry = memmem(bytes, whole.size, "PK\1\2", 4);
    static const uint8_t methods[] = {ZIP_CM_DEFLATE, ZIP_CM_BZIP2};
    for (int i = 0; i < WEFT_COUNT_OF(methods); i++) {
        const weft_array *array;
        entry[METHOD_AT] = methods[i];
        entry[SIZE_AT + 3] = 0x80;
        put_file("x.npz", bytes, whole.size);
        assert_refused(find_x(*state, "x.npz", &array),
                       zip_compression_method_supported(methods[i], 0) ? "cannot hold"
                                                                       : "cannot be unpacked");
    }
}

/* The effort starts as if earlier files had used up the memory, and then the limit. */
static void inflates_into_a_temporary_file_once_memory_is_spent(void **state) {
    static uint8_t values[40000];
    for (int i = 0; i < WEFT_COUNT_OF(values); i++)
        values[i] = (uint8_t)(i % 251);
    put_npy("x.npy", 1, "{'descr': '|u1', 'fortran_order': False, 'shape': (40000,), }", values,
            sizeof values);
    put_zip("x.npz", "x.npy", false);
    put_gzip("x.gz", "x.npz");
    weft_bytes whole = bytes_of(*state, "x.npz"), file;
    const weft_format *format;
    weft_effort effort = {.in_memory = WEFT_INFLATED_IN_MEMORY_BYTES};
    assert_int_equal(setenv("TMPDIR", "absent", 1), 0);
    file = bytes_of(*state, "x.gz");
    assert_refused(weft_format_open(*state, &effort, "x.gz", &file, &format), "set TMPDIR");
    assert_int_equal(setenv("TMPDIR", ".", 1), 0);
    file = bytes_of(*state, "x.gz");
    assert_ok(weft_format_open(*state, &effort, "x.gz", &file, &format));
    assert_int_equal(file.size, whole.size);
    assert_memory_equal(file.data, whole.data, whole.size);
    effort.inflated = WEFT_MAX_INFLATED_BYTES - whole.size + 1;
    file = bytes_of(*state, "x.gz");
    assert_refused(weft_format_open(*state, &effort, "x.gz", &file, &format), "limit of 16 GiB");
}

/* Plays batches whose rows are cold unless the batch before asked for them. Asking shows no read,
 * as with the holes of a sparse file. */
static void reads_ahead_only_while_that_spares_faults(void **state) {
    (void)state;
    weft_disk_watch watch = {0};
    long faults = 0;
    bool asked = true;
    for (int batch = 0; batch < 2000; batch++) {
        bool asks = weft_disk_is_in_use(&watch, faults);
        faults += !asked && !asks;
        asked = asks;
    }
    assert_true(faults <= 11);
    int needless = 0;
    for (int batch = 0; batch < 3000; batch++)
        needless += weft_disk_is_in_use(&watch, faults);
    assert_true(needless <= 1024);
    assert_true(weft_disk_is_in_use(&watch, faults + 1));
    assert_false(weft_disk_is_in_use(&watch, faults + 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(joins_thousands_of_files_in_the_order_of_their_numbers),
        cmocka_unit_test(reads_ahead_only_while_that_spares_faults),
        cmocka_unit_test(refuses_too_many_files),
        cmocka_unit_test(holds_a_gzip_file_to_its_header),
        cmocka_unit_test(holds_a_member_to_what_its_archive_can_hold),
        cmocka_unit_test(inflates_into_a_temporary_file_once_memory_is_spent),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
