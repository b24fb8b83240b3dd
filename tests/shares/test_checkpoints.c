/* Checkpoints that one hand-made strategy writes and another reads, and the vote on when. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/directory.h"
#include "checkpoint/read.h"
#include "checkpoint/write.h"
#include "core/fingerprint.h"
#include "tests/shares/holders.h"
#include "trainer/run_folder/stop_vote.h"

static const weft_settings no_settings = WEFT_NO_SETTINGS;
static const weft_run_state run = {.step = 5, .best_loss = INFINITY, .settings = &no_settings};

static weft_status write_checkpoint(fixture *f, weft_worker *worker, const char **folder) {
    weft_checkpoint_writer writer;
    const char *directory = shared_folder(&f->arena, f->comm, f->folder);
    *folder = weft_checkpoint_path(&f->arena, directory, run.step, WEFT_CHECKPOINT_WHOLE);
    assert_ok(weft_checkpoint_writer_open(&f->arena, worker, f->comm, &writer));
    return weft_comm_agree(f->comm,
                           weft_checkpoint_write(&writer, directory, WEFT_CHECKPOINT_WHOLE, &run));
}

static weft_manifest checkpoint_of(fixture *f, int turn) {
    weft_arena arena = {0};
    const char *folder;
    weft_manifest manifest;
    assert_ok(write_checkpoint(f, loaded_holder(&arena, f->comm, turn), &folder));
    assert_ok(weft_manifest_read(&f->arena, folder, &manifest));
    weft_arena_release(&arena);
    return manifest;
}

static weft_status restore(fixture *f, const weft_manifest *manifest, int turn) {
    weft_arena arena = {0};
    weft_worker *worker = new_holder(&arena, f->comm, turn, (weft_source){.kind = WEFT_FROM_ZEROS});
    assert_ok(weft_worker_load(worker));
    assert_ok(weft_checkpoint_check_fit(worker, manifest));
    weft_status status = weft_comm_agree(f->comm, weft_checkpoint_restore(worker, manifest));
    if (!status)
        assert_holds(worker);
    weft_arena_release(&arena);
    return status;
}

static void any_strategy_reads_what_any_other_wrote(void **state) {
    fixture *f = *state;
    const specimen *large = &specimens[0];
    const uint32_t *expected = contents_of(&f->arena, large);
    for (int written = 0; written < CUTS; written++) {
        weft_manifest manifest = checkpoint_of(f, written);
        for (int read = 0; read < CUTS; read++)
            assert_ok(restore(f, &manifest, read));
        uint32_t end[2000];
        weft_chunk chunk = weft_chunk_at(count_of(large) - 2000, count_of(large), WEFT_I32, end);
        assert_ok(weft_checkpoint_read_chunk(
            &manifest, weft_table_find(&manifest.tensors, large->name), &chunk));
        assert_memory_equal(end, expected + chunk.first, sizeof end);
    }
}

static void the_holders_of_a_variable_write_it_once_and_in_turns(void **state) {
    fixture *f = *state;
    weft_manifest manifest = checkpoint_of(f, REPLICATED);
    const weft_piece *first = weft_table_find(&manifest.tensors, specimens[0].name);
    assert_true(first->next && !first->next->next);
    assert_int_equal(first->count + first->next->count, count_of(&specimens[0]));
    assert_true(first->part != first->next->part || weft_comm_size(f->comm) == 1);
}

static void a_flipped_byte_is_noticed_by_all(void **state) {
    fixture *f = *state;
    weft_manifest manifest = checkpoint_of(f, BY_COLUMNS);
    const weft_piece *piece = weft_table_find(&manifest.tensors, specimens[0].name);
    if (weft_comm_rank(f->comm) == 0) {
        FILE *file =
            fopen(weft_arena_printf(&f->arena, WEFT_PART_PATH, manifest.folder, piece->part), "r+");
        assert_non_null(file);
        assert_int_equal(fseek(file, piece->offset + 3, SEEK_SET), 0);
        assert_int_equal(fputc(0x80, file), 0x80);
        assert_int_equal(fclose(file), 0);
    }
    assert_ok(weft_comm_agree(f->comm, NULL));
    assert_refused(restore(f, &manifest, BY_ROWS), "does not match its checksum");
}

static void one_rank_that_cannot_write_leaves_no_manifest(void **state) {
    fixture *f = *state;
    weft_worker *worker = loaded_holder(&f->arena, f->comm, ON_LAST_RANK);
    struct rlimit before;
    const char *folder;
    weft_manifest manifest;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    if (weft_comm_rank(f->comm) == weft_comm_size(f->comm) - 1)
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, before.rlim_max}), 0);
    assert_error(write_checkpoint(f, worker, &folder), WEFT_FAILED, "cannot write");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_refused(weft_manifest_read(&f->arena, folder, &manifest), "No such file");
    folder = weft_arena_printf(&f->arena, "%s.partial", folder);
    assert_refused(weft_manifest_read(&f->arena, folder, &manifest), "No such file");
}

static void a_manifest_that_is_whole_but_wrong_is_refused(void **state) {
    fixture *f = *state;
    weft_arena *arena = &f->arena;
    const char *folder = weft_arena_printf(arena, "%s/%d", f->folder, weft_comm_rank(f->comm));
    assert_int_equal(mkdir(folder, 0777), 0);
    weft_manifest manifest;
    const weft_share outside[] = {
        {1, 6, 1, 6, 6, 1}, {1, 6, 2, 0, 3, 0}, {2, INT64_MAX, 1, 3, 3, 0}, {1, 6, 1, 6, 0, 0}};
    for (int i = 0; i < WEFT_COUNT_OF(outside); i++) {
        weft_piece piece = {"w", WEFT_F32, WEFT_SHAPE(2, 3), outside[i], .count = 6};
        weft_bytes bytes;
        assert_ok(weft_pieces_encode(arena, &piece, 1, &bytes));
        assert_ok(weft_manifest_write(arena, folder, &run, bytes));
        assert_refused(weft_manifest_read(arena, folder, &manifest), "does not fit \"w\"");
    }
    /* The last value of a field counts, so this stands in for the version. */
    weft_bytes version_3 = {(const uint8_t *)"\x08\x03", 2};
    assert_ok(weft_manifest_write(arena, folder, &run, version_3));
    assert_ok(weft_manifest_read(arena, folder, &manifest));
    assert_refused(weft_manifest_check_version(&manifest), "version 3");
}

/* The first step after which something is decided, on all ranks alike. The clock is made up. */
static int64_t run_until(weft_stop_vote stop_vote, double step_seconds, int64_t signal_at,
                         weft_decision expected) {
    weft_decision decision = WEFT_CONTINUE;
    int64_t step = 0;
    bool alike;
    weft_stop_vote_start(&stop_vote, 0, 0);
    int64_t warnings = 0; /* steps in a row for which a decision was expected */
    while (decision == WEFT_CONTINUE && ++step < 100000) {
        warnings = weft_stop_vote_expects_decision(&stop_vote, step) ? warnings + 1 : 0;
        assert_ok(weft_stop_vote_decide(&stop_vote, step, false, step >= signal_at,
                                        (double)step * step_seconds, &decision));
    }
    /* Only a signal comes without warning, and a warning holds few steps back. */
    assert_true(expected == WEFT_STOP_ON_REQUEST || (warnings >= 1 && warnings <= 3));
    assert_ok(weft_comm_all_equal(stop_vote.comm, (uint64_t)step, &alike));
    assert_true(alike);
    assert_int_equal(decision, expected);
    return step;
}

static void ranks_agree_on_a_step_whatever_their_signals_and_clocks(void **state) {
    fixture *f = *state;
    int rank = weft_comm_rank(f->comm), later = weft_comm_size(f->comm) - 1 - rank;
    weft_stop_vote stop_vote = {.comm = f->comm, .checkpoint_seconds = 900, .deadline = INFINITY};
    assert_int_equal(run_until(stop_vote, 1, 7 + 3 * later, WEFT_STOP_ON_REQUEST), 7);
    int64_t step = run_until(stop_vote, 0.001 * (1 + rank), 70 + 100 * later, WEFT_STOP_ON_REQUEST);
    assert_true(step >= 70 && step <= 70 + 50);
    assert_int_equal(run_until(stop_vote, later ? 9 : 10, INT64_MAX, WEFT_CHECKPOINT), 90);
    stop_vote.checkpoint_steps = 33;
    assert_int_equal(run_until(stop_vote, 0.001, INT64_MAX, WEFT_CHECKPOINT), 33);
    stop_vote.deadline = 100;
    stop_vote.writing_seconds = later ? 0 : 5;
    assert_int_equal(run_until(stop_vote, 10, INT64_MAX, WEFT_STOP_FOR_TIME), 7);
}

static uint64_t fingerprint_with(const char *path, int64_t size, int64_t marked) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_int_equal(ftruncate(fileno(file), size), 0);
    assert_int_equal(pwrite(fileno(file), "x", marked >= 0, marked >= 0 ? marked : 0), marked >= 0);
    assert_int_equal(fclose(file), 0);
    weft_fingerprint fingerprint = {0};
    assert_ok(weft_fingerprint_add(&fingerprint, path));
    return fingerprint.number;
}

static void a_large_file_is_known_by_its_size_its_ends_and_samples(void **state) {
    fixture *f = *state;
    const char *path =
        weft_arena_printf(&f->arena, "%s/sparse-%d", f->folder, weft_comm_rank(f->comm));
    const int64_t size = (int64_t)5 << 30;
    uint64_t blank = fingerprint_with(path, size, -1);
    assert_true(blank != fingerprint_with(path, size + 1, -1));
    assert_true(blank != fingerprint_with(path, size, 100));
    assert_true(blank != fingerprint_with(path, size, size / 2));
    assert_true(blank != fingerprint_with(path, size, size - 1));
    assert_true(blank == fingerprint_with(path, size, size / 2 - 1)); /* it does not read all */
}

int main(void) {
    fixture f = open_fixture();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(any_strategy_reads_what_any_other_wrote, &f),
        cmocka_unit_test_prestate(the_holders_of_a_variable_write_it_once_and_in_turns, &f),
        cmocka_unit_test_prestate(a_flipped_byte_is_noticed_by_all, &f),
        cmocka_unit_test_prestate(one_rank_that_cannot_write_leaves_no_manifest, &f),
        cmocka_unit_test_prestate(a_manifest_that_is_whole_but_wrong_is_refused, &f),
        cmocka_unit_test_prestate(ranks_agree_on_a_step_whatever_their_signals_and_clocks, &f),
        cmocka_unit_test_prestate(a_large_file_is_known_by_its_size_its_ends_and_samples, &f),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    close_fixture(&f);
    return failures;
}
