/* Conversions between dtypes, against the IEEE 754 encodings, and random streams. */
#include <math.h>

#include "core/dtype.h"
#include "core/random.h"
#include "tests/support/check.h"

static uint16_t narrowed(double x, weft_dtype dtype) {
    uint16_t bits;
    weft_convert(&bits, dtype, &x, WEFT_F64, 1);
    return bits;
}

static double widened(int number, weft_dtype dtype) {
    double x;
    weft_convert(&x, WEFT_F64, &(uint16_t){(uint16_t)number}, dtype, 1);
    return x;
}

static void encodes_short_floats(void **state) {
    (void)state;
    static const struct {
        double value;
        uint16_t f16, bf16;
    } cases[] = {
        {-0.0, 0x8000, 0x8000},     {1, 0x3c00, 0x3f80},          {-2.5, 0xc100, 0xc020},
        {0.1, 0x2e66, 0x3dcd},      {65504, 0x7bff, 0x4780},      {65519.9, 0x7bff, 0x4780},
        {65520, 0x7c00, 0x4780},    {0x1p-14, 0x0400, 0x3880},    {0x1p-24, 0x0001, 0x3380},
        {0x1p-133, 0x0000, 0x0001}, {0x1.fep127, 0x7c00, 0x7f7f}, {0x1.ffp127, 0x7c00, 0x7f80},
        {1e300, 0x7c00, 0x7f80},    {-INFINITY, 0xfc00, 0xff80}};
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        assert_int_equal(narrowed(cases[i].value, WEFT_F16), cases[i].f16);
        assert_int_equal(narrowed(cases[i].value, WEFT_BF16), cases[i].bf16);
    }
    assert_true((narrowed(NAN, WEFT_F16) & 0x7fff) > 0x7c00 && isnan(widened(0x7c01, WEFT_F16)));
    assert_true((narrowed(NAN, WEFT_BF16) & 0x7fff) > 0x7f80 && isnan(widened(0xffc0, WEFT_BF16)));
    assert_true(widened(0x03ff, WEFT_F16) == 1023 * 0x1p-24);
    assert_true(widened(0xff80, WEFT_BF16) == -INFINITY);
}

static void rounds_between_all_neighbours_to_nearest_even(void **state) {
    (void)state;
    for (weft_dtype dtype = WEFT_F16; dtype <= WEFT_BF16; dtype++)
        for (int bits = 0; bits < (dtype == WEFT_F16 ? 0x7bff : 0x7f7f); bits++) {
            double low = widened(bits, dtype), middle = (low + widened(bits + 1, dtype)) / 2;
            assert_int_equal(narrowed(-low, dtype), bits | 0x8000);
            assert_int_equal(narrowed(nextafter(middle, 0), dtype), bits);
            assert_int_equal(narrowed(middle, dtype), bits + bits % 2);
            assert_int_equal(narrowed(nextafter(middle, INFINITY), dtype), bits + 1);
        }
}

#define CHECK_CONVERSION(from, from_dtype, type, dtype, ...)                                       \
    do {                                                                                           \
        const type expected[] = {__VA_ARGS__};                                                     \
        char unaligned[sizeof expected + 1];                                                       \
        weft_convert(unaligned + 1, dtype, from, from_dtype, WEFT_COUNT_OF(expected));             \
        assert_memory_equal(unaligned + 1, expected, sizeof expected);                             \
    } while (0)

static void saturates_floats_and_wraps_integers(void **state) {
    (void)state;
    const double reals[] = {-1.9, 0.9, 300, 0x1p63, -INFINITY, NAN};
    CHECK_CONVERSION(reals, WEFT_F64, int8_t, WEFT_I8, -1, 0, 127, 127, -128, 0);
    CHECK_CONVERSION(reals, WEFT_F64, uint8_t, WEFT_U8, 0, 0, 255, 255, 0, 0);
    CHECK_CONVERSION(reals, WEFT_F64, int64_t, WEFT_I64, -1, 0, 300, INT64_MAX, INT64_MIN, 0);
    CHECK_CONVERSION(reals, WEFT_F64, uint64_t, WEFT_U64, 0, 0, 300, UINT64_C(1) << 63, 0, 0);
    const int64_t wholes[] = {-1, 0, 256, INT64_MAX};
    CHECK_CONVERSION(wholes, WEFT_I64, uint8_t, WEFT_U8, 255, 0, 0, 255);
    CHECK_CONVERSION(wholes, WEFT_I64, uint8_t, WEFT_BOOL, 1, 0, 1, 1);
    CHECK_CONVERSION(wholes, WEFT_I64, uint64_t, WEFT_U64, UINT64_MAX, 0, 256, INT64_MAX);
    CHECK_CONVERSION(wholes, WEFT_I64, float, WEFT_F32, -1, 0, 256, 0x1p63F);
}

static void draws_even_and_unrelated_streams(void **state) {
    (void)state;
    /* SplitMix64's first two numbers from the seed 0. */
    assert_true(weft_random_bits(0, 0) == UINT64_C(0xe220a8397b1dcdaf));
    assert_true(weft_random_bits(0, 1) == UINT64_C(0x6e789e6aa1b965f4));
    int cells[4][4] = {{0}};
    for (uint64_t i = 0; i < 16000; i++) {
        float x = weft_random_uniform(weft_random_key(1, 2), i);
        float y = weft_random_uniform(weft_random_key(2, 1), i);
        assert_true(x >= 0 && x < 1 && y >= 0 && y < 1);
        cells[(int)(4 * x)][(int)(4 * y)]++;
    }
    for (int i = 0; i < 16; i++)
        assert_true(abs(cells[i / 4][i % 4] - 1000) < 153); /* five standard deviations */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encodes_short_floats),
        cmocka_unit_test(rounds_between_all_neighbours_to_nearest_even),
        cmocka_unit_test(saturates_floats_and_wraps_integers),
        cmocka_unit_test(draws_even_and_unrelated_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
