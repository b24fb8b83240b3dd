/* Results that are written piece by piece, along any axis. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "data/results.h"
#include "tests/data/files.h"

/* Small enough for bfloat16, with a period that no size here is a multiple of. */
static float value_at(int64_t index) {
    return (float)(index % 251);
}

/* Rows [first, first + rows) along axis 1 of an array of rank 3. */
static weft_tensor piece_of(weft_arena *arena, weft_tensor whole, int64_t first, int64_t rows) {
    const int64_t *dims = whole.shape.dims;
    weft_tensor piece = {.dtype = whole.dtype, .shape = WEFT_SHAPE(dims[0], rows, dims[2])};
    int64_t count = weft_shape_count(&piece.shape), run = rows * dims[2];
    float *values = weft_arena_alloc(arena, count, sizeof(float));
    for (int64_t i = 0; i < count; i++)
        values[i] = value_at((i / run * dims[1] + first) * dims[2] + i % run);
    piece.data = weft_arena_alloc(arena, count, sizeof(float));
    weft_convert(piece.data, piece.dtype, values, WEFT_F32, count);
    return piece;
}

/* libzip compares a member's checksum when it reaches the end. */
static void check_archive(const char *path) {
    zip_t *zip = zip_open(path, ZIP_RDONLY, NULL);
    assert_non_null(zip);
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip, 0); i++) {
        zip_file_t *member = zip_fopen_index(zip, (zip_uint64_t)i, 0);
        if (!member)
            give_up("%s", zip_strerror(zip));
        char bytes[4096];
        zip_int64_t got;
        while ((got = zip_fread(member, bytes, sizeof bytes)) > 0)
            continue;
        assert_int_equal(got, 0);
        assert_int_equal(zip_fclose(member), 0);
    }
    zip_discard(zip);
}

static long write_calls(void) {
    char line[64];
    long calls = 0;
    FILE *counts = fopen("/proc/self/io", "r");
    while (counts && fgets(line, sizeof line, counts))
        if (!strncmp(line, "syscw:", strlen("syscw:")))
            calls = strtol(line + strlen("syscw:"), NULL, 10);
    if (counts)
        (void)fclose(counts);
    return calls;
}

static void write_in_pieces(const char *path, weft_tensor whole, int64_t batch) {
    weft_arena arena = {0};
    weft_results *results;
    assert_ok(weft_results_open(&arena, path, (const char *[]){"other", "x"},
                                (weft_tensor[]){whole, whole}, 2, &results));
    long before = write_calls();
    for (int64_t first = 0, rows = whole.shape.dims[1]; first < rows; first += batch) {
        weft_tensor piece =
            piece_of(&arena, whole, first, rows - first < batch ? rows - first : batch);
        assert_ok(weft_results_append(results, 1, 1, &piece));
        assert_ok(weft_results_append(results, 0, 1, &piece));
    }
    assert_int_equal(access(path, F_OK), -1);
    assert_ok(weft_results_commit(results));
    assert_true(write_calls() - before < 100);
    int64_t count = weft_shape_count(&whole.shape), wrong = 0;
    float *values = weft_arena_alloc(&arena, count, sizeof(float));
    assert_ok(read_x(&arena, path, (weft_column){.dtype = WEFT_F32}, values));
    for (int64_t i = 0; i < count; i++)
        wrong += values[i] != value_at(i);
    assert_int_equal(wrong, 0);
    if (strstr(path, ".npz"))
        check_archive(path);
    assert_int_equal(unlink(path), 0);
    weft_arena_release(&arena);
}

static void joins_pieces_in_few_writes(void **state) {
    (void)state;
    const struct {
        weft_shape shape;
        int64_t batch;
    } cases[] = {
        {WEFT_SHAPE(1, 3000, 50), 7}, {WEFT_SHAPE(1, 5, 300000), 2}, {WEFT_SHAPE(2, 3000, 50), 7},
        {WEFT_SHAPE(2, 5, 70000), 2}, {WEFT_SHAPE(40000, 9, 1), 1},  {WEFT_SHAPE(40000, 9, 1), 9},
    };
    for (int i = 0; i < 4 * WEFT_COUNT_OF(cases); i++)
        write_in_pieces(
            i % 2 ? "out.npz" : "out.safetensors",
            (weft_tensor){.dtype = i & 2 ? WEFT_BF16 : WEFT_F32, .shape = cases[i / 4].shape},
            cases[i / 4].batch);
}

static void assert_failed(weft_status status) {
    assert_int_equal(weft_status_code(status), WEFT_FAILED);
    weft_status_free(status);
}

static void commits_only_whole_arrays(void **state) {
    weft_arena arena = {0};
    weft_results *results;
    weft_tensor whole = {.shape = WEFT_SHAPE(2, 3, 2)}, piece = piece_of(&arena, whole, 0, 2);
    PUT_TEXT("old.npz", "old");
    assert_ok(weft_results_open(&arena, "old.npz", (const char *[]){"x"}, &whole, 1, &results));
    assert_failed(weft_results_append(results, 0, 0, &piece));
    assert_ok(weft_results_append(results, 0, 1, &piece));
    assert_failed(weft_results_append(results, 0, 1, &piece));
    assert_failed(weft_results_commit(results));
    weft_arena_release(&arena);
    assert_int_equal(bytes_of(*state, "old.npz").size, strlen("old"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(joins_pieces_in_few_writes),
        cmocka_unit_test(commits_only_whole_arrays),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
