/* weft's own products, transposes and exponentials, at each vector width, against plain C. */
#include <float.h>

#include "devices/cpu/products/microkernels.h"
#include "devices/cpu/support/exponentials.h"
#include "tests/devices/interpreter.h"

enum {
    STRIDE = 71,
    CELLS = STRIDE * STRIDE
};

static const int widths[] = {0, 256, 512};

/* Small whole numbers, whose sums are exact in any order. */
static float *numbers(machine *m, int period) {
    float *x = machine_alloc(m, CELLS, sizeof *x);
    for (int i = 0; i < CELLS; i++)
        x[i] = (float)(i % period - 5);
    return x;
}

static void multiply_plainly(const weft_small_product *p, float *c) {
    const float *a = p->a.data, *b = p->b.data;
    for (int64_t i = 0; i < p->m; i++)
        for (int64_t j = 0; j < p->n; j++) {
            float *sum = &c[i * STRIDE + j];
            *sum = (p->adds ? *sum : 0) + (p->bias ? p->bias[j] : 0);
            for (int64_t k = 0; k < p->k; k++)
                *sum += a[p->a.transposed ? k * STRIDE + i : i * STRIDE + k] * b[k * STRIDE + j];
        }
}

/* Whole buffers are compared, so a store past a block's edge shows. */
static void products_of_every_block_shape(void **state) {
    machine *m = *state;
    float *a = numbers(m, 11), *b = numbers(m, 13), *found = numbers(m, 7),
          *expected = numbers(m, 7);
    for (int w = 0; w < WEFT_COUNT_OF(widths); w++) {
        weft_microkernels microkernels = weft_microkernels_within(WEFT_F32, widths[w]);
        for (int64_t rows = 1, turn = 0; rows < 24; rows++)
            for (int64_t columns = 1; columns < 50; columns++, turn++) {
                weft_small_product p = {WEFT_F32,
                                        rows,
                                        columns,
                                        1 + turn % 5,
                                        {a, STRIDE, turn % 3 == 0},
                                        {b, STRIDE, false},
                                        {found, STRIDE, false},
                                        turn % 2,
                                        microkernels.tuned && turn % 11 < 5 ? a : NULL,
                                        {turn % 2 ? a : NULL}};
                microkernels.multiply(&p);
                multiply_plainly(&p, expected);
                assert_int_equal(memcmp((void *)found, (void *)expected, CELLS * sizeof *found), 0);
            }
    }
}

static void transposes_with_every_edge(void **state) {
    machine *m = *state;
    float *from = numbers(m, CELLS), *found = numbers(m, 7), *expected = numbers(m, 7);
    for (int w = 0; w < WEFT_COUNT_OF(widths); w++)
        for (int rows = 1; rows < 35; rows++)
            for (int columns = 1; columns < 35; columns++) {
                float *corner = from + rows + columns;
                weft_microkernels_within(WEFT_F32, widths[w])
                    .transpose(WEFT_F32, rows, columns, &(weft_matrix){corner, STRIDE, false},
                               &(weft_matrix){found, 40, false});
                for (int i = 0; i < rows * columns; i++)
                    expected[i % columns * 40 + i / columns] =
                        corner[i / columns * STRIDE + i % columns];
                assert_int_equal(memcmp((void *)found, (void *)expected, CELLS * sizeof *found), 0);
            }
}

static void assert_within(const char *name, float x, float found, double exact, double roundings) {
    float rounded = (float)exact;
    if (found != rounded && !(isnan(found) && isnan(rounded)) &&
        !(fabs(found - exact) <= roundings * FLT_EPSILON * fabs(exact) + 2 * (double)FLT_TRUE_MIN))
        give_up("%s(%.9g) is %.9g, not %.9g", name, x, found, exact);
}

/* Every 20011th bit pattern, and the infinities. erfc's tail magnifies the rounding of x^2. */
static void exponentials_are_accurate_everywhere(void **state) {
    (void)state;
    for (int64_t i = -2; i * 20011 <= UINT32_MAX; i++) {
        uint32_t bits = i < 0 ? 0x7f800000U | (uint32_t)i << 31 : (uint32_t)(i * 20011);
        float x;
        memcpy(&x, &bits, sizeof x);
        double wide = x;
        assert_within("exp", x, weft_exp(x), exp(wide), 1);
        assert_within("log", x, weft_log(x), log(wide), 2);
        assert_within("log1p", x, weft_log1p(x), log1p(wide), 2);
        assert_within("tanh", x, weft_tanh(x), tanh(wide), 2);
        assert_within("erfc", x, weft_erfc(x), erfc(wide), 4 + fmin(wide * wide / 2, 60));
        if (!(x > 0))
            assert_within("weight", x, weft_weight_f32(x), weft_weight_f64(wide), 1);
    }
}

int main(void) {
    machine *m = open_machine(1, true);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(products_of_every_block_shape, m),
        cmocka_unit_test_prestate(transposes_with_every_edge, m),
        cmocka_unit_test(exponentials_are_accurate_everywhere),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    close_machine(m);
    return failed;
}
