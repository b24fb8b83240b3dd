/* Loading and saving variables of which each rank has only a share. */
#include <unistd.h>

#include "tests/shares/holders.h"
#include "worker/collect.h"

static void each_rank_reads_its_slices_of_external_data(void **state) {
    fixture *f = *state;
    const char *path =
        weft_arena_printf(&f->arena, "%s/%d.data", f->folder, weft_comm_rank(f->comm));
    weft_source source = {WEFT_FROM_FILE, path, 3};
    weft_new_file *file;
    assert_ok(weft_file_create(&f->arena, path, &file));
    assert_ok(weft_file_write(file, "odd", 3));
    for (const specimen *s = specimens; s < specimens + SPECIMENS; s++)
        assert_ok(weft_file_write(file, contents_of(&f->arena, s), 4 * (size_t)count_of(s)));
    assert_ok(weft_file_commit(file));
    for (int turn = 0; turn < CUTS; turn++) {
        weft_arena arena = {0};
        weft_worker *worker = new_holder(&arena, f->comm, turn, source);
        assert_ok(weft_worker_load(worker));
        assert_holds(worker);
        weft_arena_release(&arena);
    }
    assert_int_equal(truncate(path, 1000), 0);
    assert_refused(weft_worker_load(new_holder(&f->arena, f->comm, 0, source)), "ends too soon");
}

static weft_status compare_all(void *arena, weft_collector *collector) {
    void *buffer = weft_arena_alloc(arena, 1, WEFT_CHUNK_BYTES);
    bool found;
    for (const specimen *s = specimens; s < specimens + SPECIMENS; s++) {
        const uint32_t *expected = contents_of(arena, s);
        for (int64_t first = 0; first < count_of(s);) {
            weft_chunk chunk = weft_chunk_at(first, count_of(s), WEFT_I32, buffer);
            WEFT_TRY(weft_collect(collector, s->name, &chunk, &found));
            if (!found || memcmp(buffer, expected + first, weft_chunk_bytes(&chunk)) != 0)
                return weft_fail("\"%s\" is wrong from element %ld", s->name, first);
            first += chunk.count;
        }
    }
    WEFT_TRY(weft_collect(collector, "unused", &(weft_chunk){0, 1, 4, buffer}, &found));
    return found ? weft_fail("found what no rank has") : NULL;
}

static void weights_go_out_from_the_coordinator_and_come_back(void **state) {
    fixture *f = *state;
    for (int turn = 0; turn < CUTS; turn++) {
        weft_arena arena = {0};
        weft_worker *worker = loaded_holder(&arena, f->comm, turn);
        assert_holds(worker);
        assert_ok(weft_worker_collect(worker, compare_all, &arena));
        weft_arena_release(&arena);
    }
}

int main(void) {
    fixture f = open_fixture();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(each_rank_reads_its_slices_of_external_data, &f),
        cmocka_unit_test_prestate(weights_go_out_from_the_coordinator_and_come_back, &f),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_fixture(&f);
    return failures;
}
