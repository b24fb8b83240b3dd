/* The arena planner. */
#include "core/random.h"
#include "graph/offsets.h"
#include "tests/support/check.h"

enum {
    COUNT = 200
};

static size_t plan(weft_lifetime *buffers, int count) {
    weft_arena scratch = {0};
    weft_lifetime **pointers = weft_arena_alloc(&scratch, count, sizeof(weft_lifetime *));
    assert_non_null(pointers);
    size_t bytes;
    for (int i = 0; i < count; i++)
        pointers[i] = &buffers[i];
    assert_ok(weft_plan_offsets(pointers, count, &bytes));
    weft_arena_release(&scratch);
    return bytes;
}

static void assert_apart(weft_lifetime *buffers, int count) {
    size_t bytes = plan(buffers, count);
    for (const weft_lifetime *a = buffers; a < buffers + count; a++) {
        assert_true(a->offset % WEFT_BUFFER_ALIGNMENT == 0 && a->offset + a->bytes <= bytes);
        for (const weft_lifetime *b = buffers; b < a; b++)
            assert_true(a->last < b->first || b->last < a->first ||
                        a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
    }
}

static void a_chain_needs_two_buffers(void **state) {
    (void)state;
    weft_lifetime chain[COUNT];
    for (int i = 0; i < COUNT; i++)
        chain[i] = (weft_lifetime){.bytes = 1000, .first = i, .last = i + 1};
    assert_int_equal(plan(chain, COUNT), 2 * 1024);
}

/* Activations that the backward pass reads in reverse, and a short-lived gradient beside each. */
static void a_deep_network_needs_its_activations_and_two_gradients(void **state) {
    (void)state;
    const int depth = 100000;
    weft_lifetime *buffers = calloc(2 * (size_t)depth, sizeof *buffers);
    assert_non_null(buffers);
    for (int i = 0; i < depth; i++) {
        buffers[i] = (weft_lifetime){.bytes = 128, .first = i, .last = 2 * depth - i};
        buffers[depth + i] =
            (weft_lifetime){.bytes = 64, .first = depth + i, .last = depth + i + 1};
    }
    assert_int_equal(plan(buffers, 2 * depth), 128 * depth + 2 * 64);
    free(buffers);
}

/* The long-lived buffers leave more gaps between them than the planner keeps track of. */
static void many_gaps_cause_no_overlap(void **state) {
    (void)state;
    weft_lifetime buffers[3000];
    for (int i = 0; i < WEFT_COUNT_OF(buffers); i++)
        buffers[i] = i < 2500 ? (weft_lifetime){.bytes = 64 * (size_t)(4000 - i), .last = i % 2 * 9}
                              : (weft_lifetime){.bytes = 50000, .first = 1 + i % 3, .last = 5};
    assert_apart(buffers, WEFT_COUNT_OF(buffers));
}

static void contemporaries_never_overlap(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        weft_lifetime buffers[COUNT];
        for (uint64_t i = 0; i < COUNT; i++) {
            uint64_t bits = weft_random_bits(seed, i);
            int first = (int)(bits % 100);
            buffers[i] = (weft_lifetime){.bytes = (bits >> 8) % 4 ? (bits >> 16) % 5000 : 0,
                                         .first = first,
                                         .last = first + (int)((bits >> 40) % 30)};
        }
        assert_apart(buffers, COUNT);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_needs_two_buffers),
        cmocka_unit_test(a_deep_network_needs_its_activations_and_two_gradients),
        cmocka_unit_test(many_gaps_cause_no_overlap),
        cmocka_unit_test(contemporaries_never_overlap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
