/* The cache of HDF5's chunks, over a stand-in for libhdf5 whose values are their own indices. So
 * datasets may have any size. tests/python/test_hdf5.py reads real files. */
#include <pthread.h>

#include "data/hdf5/slabs.h"
#include "tests/data/files.h"

struct weft_hdf5_dataset {
    int open, most_open;
    int64_t decoded; /* elements */
    bool has_cut_a_chunk;
};

static weft_hdf5_dataset library;

static weft_status open_dataset(weft_bytes file, const char *name, weft_hdf5_dataset **dataset) {
    (void)file, (void)name;
    *dataset = &library;
    library.most_open += ++library.open > library.most_open;
    return NULL;
}

static void close_dataset(weft_hdf5_dataset *dataset) {
    dataset->open--;
}

static weft_status read_box(weft_hdf5_dataset *dataset, const weft_hdf5_layout *layout,
                            const int64_t *start, const weft_shape *box, void *out) {
    int64_t first = 0, count = weft_shape_count(box);
    for (int i = 0; i < box->rank; i++) {
        int64_t end = start[i] + box->dims[i], chunk = layout->chunk.dims[i];
        first = first * layout->shape.dims[i] + start[i];
        dataset->has_cut_a_chunk |=
            start[i] % chunk || (end != layout->shape.dims[i] && end % chunk);
    }
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)out)[i] = first + i;
    dataset->decoded += count;
    return NULL;
}

static weft_status open_part(weft_arena *arena, weft_effort *effort, weft_shape shape,
                             weft_shape chunk, weft_array_part *part) {
    static const weft_hdf5_module module = {
        .open = open_dataset, .read = read_box, .close = close_dataset};
    weft_hdf5_layout layout = {WEFT_I64, shape, .chunk = chunk, .is_filtered = true};
    *part = (weft_array_part){"f.h5", .shape = shape};
    return weft_fetch_by_slabs(arena, &module, &(weft_member){"u", .effort = effort}, &layout,
                               part);
}

static bool reads_rightly(const weft_array_part *part, int64_t first) {
    int64_t values[700], left = weft_shape_count(&part->shape) - first;
    int64_t count = left < WEFT_COUNT_OF(values) ? left : WEFT_COUNT_OF(values);
    bool is_right = weft_passes(part->fetch(part, first, count, (uint8_t *)values));
    for (int64_t i = 0; is_right && i < count; i++)
        is_right = values[i] == first + i;
    return is_right;
}

static void decodes_each_chunk_once(void **state) {
    const weft_shape cases[][2] = {{WEFT_SHAPE(1000), WEFT_SHAPE(7)},
                                   {WEFT_SHAPE(50, 9, 11), WEFT_SHAPE(8, 4, 4)},
                                   {WEFT_SHAPE(5, 90, 31), WEFT_SHAPE(1, 20, 8)},
                                   {WEFT_SHAPE(9, 3, 500), WEFT_SHAPE(1, 1, 300)},
                                   {WEFT_SHAPE(700, 3), WEFT_SHAPE(1, 1)},
                                   {WEFT_SHAPE(3, 2), WEFT_SHAPE(64, 64)},
                                   {(weft_shape){0}, (weft_shape){0}}};
    for (int i = 0; i < 2 * WEFT_COUNT_OF(cases); i++) {
        weft_effort *effort = weft_arena_alloc(*state, 1, sizeof *effort);
        effort->in_memory = i % 2 ? WEFT_INFLATED_IN_MEMORY_BYTES : 0; /* then nothing is kept */
        weft_array_part part;
        assert_ok(open_part(*state, effort, cases[i / 2][0], cases[i / 2][1], &part));
        library.decoded = 0;
        for (int64_t first = weft_shape_count(&part.shape) - 1; first >= 0; first -= 97)
            assert_true(reads_rightly(&part, first));
        assert_int_equal(library.decoded, weft_shape_count(&part.shape));
        assert_false(library.has_cut_a_chunk);
    }
    weft_arena_release(*state);
    assert_int_equal(library.open, 0);
}

enum {
    FILES = 100,
    ROW = 1 << 17 /* a mebibyte */
};

static void *read_all_files(void *parts) {
    for (int i = 0; i < 3 * FILES; i++)
        if (!reads_rightly((weft_array_part *)parts + i % FILES, (int64_t)i * 7 * ROW))
            return NULL;
    return parts;
}

static void stays_bounded_under_threads(void **state) {
    weft_effort effort = {.is_shuffled = true};
    weft_array_part *parts = weft_arena_alloc(*state, FILES, sizeof *parts);
    library = (weft_hdf5_dataset){0};
    for (int i = 0; i < FILES; i++)
        assert_ok(open_part(*state, &effort, WEFT_SHAPE(5000, ROW), WEFT_SHAPE(1, ROW), &parts[i]));
    pthread_t threads[3];
    for (int i = 0; i < WEFT_COUNT_OF(threads); i++)
        assert_false(pthread_create(&threads[i], NULL, read_all_files, parts));
    for (int i = 0; i < WEFT_COUNT_OF(threads); i++) {
        void *result;
        assert_false(pthread_join(threads[i], &result));
        assert_non_null(result);
    }
    /* 300 MiB have passed through a cache of 256, so the first slab is gone. */
    int64_t decoded = library.decoded;
    assert_true(reads_rightly(&parts[0], 0));
    assert_int_equal(library.decoded, decoded + ROW);
    assert_int_equal(library.most_open, 64);
    assert_int_equal(effort.inflated, 0);
    assert_null(effort.slow_to_read);
    weft_arena_release(*state);
}

static void says_which_chunks_are_slow_to_shuffle(void **state) {
    weft_shape terabyte = WEFT_SHAPE(1 << 20, 2, ROW / 2);
    weft_effort in_order = {0}, shuffled = {.is_shuffled = true};
    weft_array_part part;
    assert_ok(open_part(*state, &in_order, terabyte, WEFT_SHAPE(100, 1, 9), &part));
    assert_null(in_order.slow_to_read);
    assert_refused(open_part(*state, &in_order, terabyte, WEFT_SHAPE(2048, 1, 9), &part),
                   "each read decodes 2048 MiB");
    assert_refused(open_part(*state, &shuffled, terabyte, WEFT_SHAPE(100, 1, 9), &part),
                   "h5repack -l u:CHUNK=1x2x65536 IN.h5 OUT.h5`, or pass --no-shuffle");
    assert_ok(open_part(*state, &shuffled, terabyte, WEFT_SHAPE(10, 1, 9), &part));
    assert_non_null(strstr(shuffled.slow_to_read, "each shuffled row decodes 10 "));

    /* One that is small enough goes to a temporary file. */
    shuffled = (weft_effort){.in_memory = WEFT_INFLATED_IN_MEMORY_BYTES, .is_shuffled = true};
    assert_ok(open_part(*state, &shuffled, WEFT_SHAPE(64, 1024), WEFT_SHAPE(16, 9), &part));
    assert_true(reads_rightly(&part, 16000));
    assert_int_equal(shuffled.inflated, 64 * 1024 * 8);
    assert_null(shuffled.slow_to_read);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decodes_each_chunk_once),
        cmocka_unit_test(stays_bounded_under_threads),
        cmocka_unit_test(says_which_chunks_are_slow_to_shuffle),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
