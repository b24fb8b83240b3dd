/* Shapes and tensor views. */
#include "core/tensor.h"
#include "tests/support/check.h"

static void check_shape(weft_shape shape, const char *expected) {
    assert_string_equal(WEFT_SHAPE_TEXT(&shape), expected);
}

static void parses_shapes(void **state) {
    (void)state;
    static const char *const good[][2] = {{"2,3", "[2, 3]"},
                                          {"2x3", "[2, 3]"},
                                          {"(2,)", "[2]"},
                                          {" [0, 3] ", "[0, 3]"},
                                          {"()", "[]"}};
    static const char *const bad[] = {"", "a", "2,,3", "-1", "(2", "(2]", "2 3", "2.5", "(2)3"};
    weft_shape shape;
    for (int i = 0; i < WEFT_COUNT_OF(good); i++) {
        assert_ok(weft_shape_parse(good[i][0], WEFT_ANY_RANK, false, &shape));
        check_shape(shape, good[i][1]);
    }
    for (int i = 0; i < WEFT_COUNT_OF(bad); i++)
        assert_refused(weft_shape_parse(bad[i], WEFT_ANY_RANK, false, &shape), "expected sizes");
    assert_refused(weft_shape_parse("2,3", 3, false, &shape), "has 2 axes, expected 3");
    assert_refused(weft_shape_parse("2,0", 2, true, &shape), "size 0");
    assert_refused(weft_shape_parse("0,99999999999999999999", 2, false, &shape), "limit");
    assert_refused(weft_shape_parse("1,1,1,1,1,1,1,1,1,1,1,1,1", 13, false, &shape), "limit is 12");
    assert_refused(weft_shape_check(&WEFT_SHAPE(2, -3)), "negative size -3");
}

static void broadcasts_and_squeezes(void **state) {
    (void)state;
    weft_shape shape;
    assert_true(weft_shape_broadcast(&WEFT_SHAPE(5, 1, 1), &WEFT_SHAPE(0, 3), &shape));
    check_shape(shape, "[5, 0, 3]");
    assert_false(weft_shape_broadcast(&WEFT_SHAPE(2, 3), &WEFT_SHAPE(2), &shape));
    check_shape(weft_shape_squeezed(&WEFT_SHAPE(1, 0, 1, 3)), "[0, 3]");
    check_shape(WEFT_SHAPE(-1, 2), "[?, 2]");
}

static void flattens_and_reshapes(void **state) {
    (void)state;
    float values[120];
    weft_tensor tensor = {.data = values, .shape = WEFT_SHAPE(2, 3, 4, 5)}, view;
    check_shape(weft_tensor_flat_1d(&tensor).shape, "[120]");
    assert_ok(weft_tensor_flat_2d(&tensor, 3, &view));
    check_shape(view.shape, "[24, 5]");
    assert_ok(weft_tensor_flat_3d(&tensor, 1, 3, &view));
    check_shape(view.shape, "[2, 12, 5]");
    assert_ok(weft_tensor_flat_kd(&tensor, 3, &view));
    check_shape(view.shape, "[6, 4, 5]");
    assert_ok(weft_tensor_flat_kd(&tensor, 6, &view));
    check_shape(view.shape, "[1, 1, 2, 3, 4, 5]");
    assert_ptr_equal(view.data, values);
    assert_int_equal(weft_tensor_bytes(&view), sizeof values);
    assert_refused(weft_tensor_flat_2d(&tensor, 5, &view), "has no axes");
    assert_refused(weft_tensor_flat_3d(&tensor, 2, 1, &view), "has no axes");
    assert_refused(weft_tensor_flat_kd(&tensor, 0, &view), "cannot flatten");
    assert_refused(weft_tensor_reshape(&tensor, WEFT_SHAPE(7), &view), "[2, 3, 4, 5] as [7]");
}

static void checks_typed_access(void **state) {
    (void)state;
    weft_f16 values[2];
    weft_tensor tensor = {.data = values, .dtype = WEFT_F16};
    const weft_f16 *right;
    const weft_bf16 *wrong;
    assert_ok(weft_tensor_access(&tensor, &right));
    assert_ptr_equal(right, values);
    assert_error(weft_tensor_access(&tensor, &wrong), WEFT_FAILED, "float16 was read as bfloat16");
    tensor.data = (char *)values + 1;
    assert_error(weft_tensor_access(&tensor, &right), WEFT_FAILED, "not aligned");
    tensor.device.kind = WEFT_CUDA;
    assert_error(weft_tensor_access(&tensor, &right), WEFT_FAILED, "GPU 0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parses_shapes),
        cmocka_unit_test(broadcasts_and_squeezes),
        cmocka_unit_test(flattens_and_reshapes),
        cmocka_unit_test(checks_typed_access),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
