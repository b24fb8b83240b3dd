/* Converting arrays between float32 and bfloat16, against rounding by arithmetic in float64. */
#include "core/bf16.h"
#include "core/short_floats.h"
#include "tests/support/check.h"

/* Each upper half with the lower halves at and around a tie. The odd count leaves a tail. */
static void every_bfloat16_and_its_neighbours(void **state) {
    (void)state;
    static const uint32_t lower_halves[] = {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff};
    enum {
        CASES = WEFT_COUNT_OF(lower_halves),
        COUNT = 0x10000 * CASES - 1
    };
    static float x[COUNT], widened[COUNT];
    static weft_bf16 rounded[COUNT];
    for (uint32_t i = 0; i < COUNT; i++)
        memcpy(&x[i], &(uint32_t){i / CASES << 16 | lower_halves[i % CASES]}, sizeof(float));
    weft_bf16_round(rounded, x, COUNT);
    weft_bf16_widen(widened, rounded, COUNT);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(rounded[i].bits, weft_bf16_from_float(x[i]).bits);
        if (isnan(x[i])) {
            assert_true(isnan(widened[i]));
            continue;
        }
        assert_int_equal(rounded[i].bits, weft_to_short_float(x[i], WEFT_BF16_FRACTION));
        assert_true(widened[i] == weft_from_short_float(rounded[i].bits, WEFT_BF16_FRACTION));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_bfloat16_and_its_neighbours)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
