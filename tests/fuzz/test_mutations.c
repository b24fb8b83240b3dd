/* Seeded mutations of sound files: each reader accepts or refuses every one. Most of this test's
 * force comes from the sanitizers. */
#include "core/random.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/readers.h"
#include "tests/support/check.h"

enum {
    TRIALS = 2500,
    MOST_CHANGES = 3
};

static weft_bytes mutant(weft_arena *arena, const reader *r, const seed_list *seeds, int trial) {
    weft_bytes bytes = seeds->items[trial % seeds->count];
    uint64_t key = weft_random_key(1, (uint64_t)trial);
    for (uint64_t i = 0; i <= key % MOST_CHANGES; i++) {
        uint64_t bits = weft_random_bits(key, i);
        weft_bytes donor = seeds->items[bits / 8 % (uint64_t)seeds->count];
        bytes =
            (r->is_protobuf && bits % 8 ? mutate_field : mutate_bytes)(arena, bytes, donor, bits);
    }
    return bytes;
}

static void mutants_are_read_or_refused(void **state) {
    const reader *r = *state;
    weft_arena arena = {0};
    const char *folder;
    seed_list seeds;
    assert_ok(make_folder(&arena, &folder));
    assert_ok(list_seeds(&arena, r, folder, &seeds));
    for (int i = 0; i < seeds.count; i++)
        assert_ok(weft_within(try_reader(r, folder, seeds.items[i]), "seed %d", i));
    int accepted = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        weft_arena scratch = {0};
        weft_status status = try_reader(r, folder, mutant(&scratch, r, &seeds, trial));
        accepted += !status;
        assert_ok(weft_within(unless_refused(status), "trial %d", trial));
        weft_arena_release(&scratch);
    }
    /* The changes are neither all harmless, nor all stopped at the door. */
    assert_true(accepted > TRIALS / 50 && accepted < TRIALS - TRIALS / 4);
    weft_arena_release(&arena);
}

int main(void) {
    struct CMUnitTest tests[READER_COUNT];
    for (int i = 0; i < READER_COUNT; i++)
        tests[i] = (struct CMUnitTest){readers[i].name, mutants_are_read_or_refused,
                                       .initial_state = (void *)&readers[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
