/* Joining, fitting, converting, checking and shuffling rows. */
#include <math.h>

#include "tests/data/files.h"

static void joins_sources_in_order(void **state) {
    PUT_NPY("a", "|u1", "(2,)", uint8_t, 0, 10);
    put_npy("b", 1, "{'descr': '<f4', 'fortran_order': False, 'shape': (0,), }", "", 0);
    PUT_NPY("c", "<f8", "(3, 1)", double, 20, 30, 40);
    PUT_NPY("d", "<f8", "(1, 2)", double, 0, 0);
    const char *sources[] = {"x=a", "x=b", "x=c", "y=c", "y=d"};
    weft_dataset *dataset;
    weft_column column = {.dtype = WEFT_I64};
    assert_ok(weft_dataset_open(*state, &(weft_data_options){.sources = {sources, 5}}, &dataset));
    assert_refused(weft_dataset_find(dataset, "y", &column.array), "[1, 2], but [3, 1] in c");
    assert_ok(weft_dataset_find(dataset, "x", &column.array));
    int64_t values[4];
    assert_ok(weft_column_read(&column, 1, 4, values));
    assert_memory_equal(values, ((int64_t[]){10, 20, 30, 40}), sizeof values);
    assert_ok(weft_column_gather(&column, (int64_t[]){4, 0, 2, 1}, 4, values));
    assert_memory_equal(values, ((int64_t[]){40, 0, 20, 10}), sizeof values);
    assert_error(weft_column_read(&column, 2, 4, values), WEFT_FAILED, "has 5 rows");
    assert_error(weft_column_gather(&column, (int64_t[]){5}, 1, values), WEFT_FAILED, "has 5 rows");
    column = (weft_column){column.array, WEFT_I64, .classes = 30, .classes_of = "logits"};
    assert_refused(weft_column_check(&column),
                   "c: \"x\" holds 30 at row 1, but output \"logits\" has classes 0 to 29");
}

/* Element i of the row-major array is i, but for the one NaN. */
static void gather_backwards(weft_arena *arena, int rows, int width, bool fortran) {
    static float stored[6000], values[6000];
    int64_t backwards[1000];
    for (int i = 0; i < rows * width; i++) {
        int row = i / width, middle = i % width / 2, last = i % 2;
        stored[fortran ? row + rows * (middle + width / 2 * last) : i] = (float)i;
        backwards[row] = rows - 1 - row;
    }
    stored[rows * width - 1] = NAN;
    put_npy("a", 1,
            weft_arena_printf(arena, "{'descr': '<f4', 'fortran_order': %s, 'shape': (%d, %d, 2)}",
                              fortran ? "True" : "False", rows, width / 2),
            stored, sizeof(float) * (size_t)(rows * width));
    weft_column column = {.dtype = WEFT_F32, .finite = true};
    assert_ok(find_x(arena, "x=a", &column.array));
    assert_refused(weft_column_gather(&column, backwards, rows, values),
                   weft_arena_printf(arena, "nan at row %d,", rows - 1));
    assert_ok(weft_column_gather(&column, backwards + 1, rows - 1, values));
    for (int i = 0; i < (rows - 1) * width; i++)
        assert_int_equal(values[i], backwards[1 + i / width] * width + i % width);
}

static void gathers_short_and_long_rows(void **state) {
    for (int fortran = 0; fortran < 2; fortran++) {
        gather_backwards(*state, 1000, 6, fortran);
        gather_backwards(*state, 9, 600, fortran);
        gather_backwards(*state, 3, 2000, fortran);
    }
}

static void normalises_alike_from_any_dtype(void **state) {
    PUT_NPY("a", "|u1", "(3,)", uint8_t, 0, 3, 255);
    PUT_NPY("b", "<f8", "(3,)", double, 0, 3, 255);
    weft_column column = {.dtype = WEFT_F32, .normalize = true, .mean = 1, .deviation = 4};
    float values[3];
    for (int i = 0; i < 2; i++) {
        assert_ok(read_x(*state, i ? "x=a" : "x=b", column, values));
        assert_true(values[0] == -0.25F && values[1] == 0.5F && values[2] == 63.5F);
    }
}

static void refuses_values_that_do_not_fit(void **state) {
    int64_t out[3];
    weft_column labels = {.dtype = WEFT_I64, .classes = 3, .ignored = -100, .classes_of = "y"};
    PUT_NPY("a", "<f4", "(3,)", float, 2, -100, 0);
    assert_ok(read_x(*state, "x=a", labels, out));
    assert_true(out[0] == 2 && out[1] == -100 && out[2] == 0);
    assert_refused(read_x(*state, "x=a", (weft_column){.dtype = WEFT_U8}, out), "-100 at row 1");
    PUT_NPY("a", "<f4", "(2,)", float, 1, 1.5F);
    assert_refused(read_x(*state, "x=a", labels, out), "1.5 at row 1");
    PUT_NPY("a", "<i4", "(3,)", int32_t, 2, -100, -1);
    assert_refused(read_x(*state, "x=a", labels, out), "-1 at row 2");
    assert_refused(read_x(*state, "x=a", (weft_column){.dtype = WEFT_U64}, out), "-100 at row 1");
    PUT_NPY("a", "<f8", "(2,)", double, -0x1p63, 0x1p63);
    assert_refused(read_x(*state, "x=a", (weft_column){.dtype = WEFT_I64}, out), "at row 1");
    PUT_NPY("a", "<i8", "(2,)", int64_t, 1, -1);
    assert_refused(read_x(*state, "x=a", (weft_column){.dtype = WEFT_U64}, out), "-1 at row 1");
    for (weft_dtype dtype = WEFT_F32; dtype <= WEFT_BF16; dtype++) {
        weft_column finite = {.dtype = dtype, .finite = true};
        PUT_NPY("a", "<f8", "(3,)", double, 1, -65504, NAN);
        assert_refused(read_x(*state, "x=a", finite, out), "nan at row 2");
        assert_ok(read_x(*state, "x=a", (weft_column){.dtype = dtype}, out));
        PUT_NPY("a", "<f8", "(3,)", double, 1, -INFINITY, 0);
        assert_refused(read_x(*state, "x=a", finite, out), "-inf at row 1");
    }
    PUT_NPY("a", "<f8", "()", double, 1e300);
    assert_refused(read_x(*state, "x=a", (weft_column){.finite = true}, out), "overflows float32");
}

static void fits_by_axes_of_size_one_only(void **state) {
    (void)state;
    const struct {
        weft_shape stored, declared;
        const char *result;
    } cases[] = {
        {WEFT_SHAPE(9, 28, 28), WEFT_SHAPE(8, 1, 28, 28), "[9, 1, 28, 28]"},
        {WEFT_SHAPE(1, 5, 6, 1), WEFT_SHAPE(-1, 1, -1, -1), "[1, 1, 5, 6]"},
        {WEFT_SHAPE(9, 1), WEFT_SHAPE(-1), "[9]"},
        {WEFT_SHAPE(9, 1, 5), WEFT_SHAPE(-1, -1, -1), "[9, 1, 5]"},
        {WEFT_SHAPE(9, 5, 6), WEFT_SHAPE(-1, -1, -1, -1), "several places"},
        {WEFT_SHAPE(9, 8, 8, 3), WEFT_SHAPE(-1, 3, 8, 8), "moveaxis(x, -1, 1)"},
        {WEFT_SHAPE(9, 3, 8, 8), WEFT_SHAPE(-1, 8, 8, 3), "moveaxis(x, 1, -1)"},
        {WEFT_SHAPE(9, 4), WEFT_SHAPE(-1, 2, 2), "[9, 4], but the model needs [?, 2, 2]"},
        {WEFT_SHAPE(0, 4), WEFT_SHAPE(-1, 4), "no rows"},
    };
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        weft_array array = {.name = "x", .path = "a", .shape = cases[i].stored};
        weft_shape shape = {0};
        weft_status status = weft_array_fit(&array, &cases[i].declared, true, &shape);
        if (i >= 4) {
            assert_refused(status, cases[i].result);
            continue;
        }
        assert_ok(status);
        assert_string_equal(WEFT_SHAPE_TEXT(&shape), cases[i].result);
    }
}

static void shuffles_each_row_once(void **state) {
    (void)state;
    for (int64_t count = 1; count <= 1025; count += count < 20 ? 1 : 67) {
        bool seen[1025] = {0};
        weft_order order = weft_order_shuffled(count, 7, 3);
        int64_t rows[1025];
        weft_order_rows(&order, 0, count, rows);
        for (int64_t place = 0; place < count; place++) {
            int64_t row = weft_order_row(&order, place);
            assert_true(row == rows[place] && row >= 0 && row < count && !seen[row]);
            seen[row] = true;
        }
    }
}

/* Chi-squared with 23 degrees of freedom passes 60 in fewer than one in 10,000 fair trials. */
static void draws_all_orders_of_four_rows_evenly(void **state) {
    (void)state;
    int counts[256] = {0}, orders = 0;
    for (int i = 0; i < 24 * 200; i++) {
        weft_order order = weft_order_shuffled(4, (uint64_t)i / 60, i % 60);
        int64_t code = 0;
        for (int place = 0; place < 4; place++)
            code = 4 * code + weft_order_row(&order, place);
        orders += !counts[code]++;
    }
    double chi_squared = 0;
    for (int code = 0; code < 256; code++)
        chi_squared += counts[code] ? pow(counts[code] - 200, 2) / 200 : 0;
    assert_true(orders == 24 && chi_squared < 60);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(joins_sources_in_order),
        cmocka_unit_test(gathers_short_and_long_rows),
        cmocka_unit_test(normalises_alike_from_any_dtype),
        cmocka_unit_test(refuses_values_that_do_not_fit),
        cmocka_unit_test(fits_by_axes_of_size_one_only),
        cmocka_unit_test(shuffles_each_row_once),
        cmocka_unit_test(draws_all_orders_of_four_rows_evenly),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
