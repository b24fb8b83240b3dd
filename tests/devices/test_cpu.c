/* The portable back end, or a GPU's, at its edges, against numbers worked out by hand. */
#include <math.h>

#include "core/random.h"
#include "devices/cpu/cpu.h"
#include "tests/devices/interpreter.h"

#define VECTOR(dtype, ...) vector(m, dtype, NUMBERS(__VA_ARGS__))
#define SCALAR(dtype, number) from_doubles(m, dtype, (weft_shape){0}, &(double){number})
#define assert_result(executor, ...)                                                               \
    assert_numbers(m, #executor, (executor)->outputs, NUMBERS(__VA_ARGS__))

static weft_operand vector(machine *m, weft_dtype dtype, const double *numbers, int count) {
    return from_doubles(m, dtype, WEFT_SHAPE(count), numbers);
}

static weft_operand shaped(weft_operand x, weft_shape shape) {
    x.tensor.shape = shape;
    return x;
}

static weft_status try_op(machine *m, const weft_op_def *op, const void *attributes,
                          const weft_shape *shape, const weft_operand *inputs, int count) {
    weft_executor *executor =
        executor_for(m, node_for(m, op, attributes, shape, inputs, count), inputs);
    WEFT_TRY(weft_device_attach(&m->device, executor, &m->arena));
    return try_executor(m, executor, inputs, 0);
}

static weft_executor *unary(machine *m, weft_unary_function function, weft_operand x) {
    return run_op(m, &weft_op_unary, &(weft_unary_attributes){.function = function}, &x, 1);
}

static weft_executor *binary(machine *m, weft_binary_function function, weft_operand a,
                             weft_operand b) {
    return run_op(m, &weft_op_binary, &(weft_binary_attributes){function}, OPERANDS(a, b));
}

static weft_executor *reduce(machine *m, weft_reduce_function function, weft_operand x) {
    return run_op(m, &weft_op_reduce, &(weft_reduce_attributes){function, 1}, &x, 1);
}

static weft_executor *position(machine *m, weft_reduce_function function, bool last,
                               weft_operand x) {
    return run_op(m, &weft_op_arg_reduce, &(weft_arg_reduce_attributes){function, 0, last}, &x, 1);
}

static void integers_truncate_and_wrap(void **state) {
    machine *m = *state;
    weft_operand a = VECTOR(WEFT_I8, 7, -7, 7, -7, -128), b = VECTOR(WEFT_I8, 2, 2, -2, -2, -1);
    assert_result(binary(m, WEFT_DIV, a, b), 3, -3, -3, 3, -128);
    assert_result(binary(m, WEFT_MOD, a, b), 1, 1, -1, -1, 0);
    assert_result(binary(m, WEFT_FMOD, a, b), 1, -1, 1, -1, 0);
    assert_result(binary(m, WEFT_ADD, a, b), 9, -5, 5, -9, 127);
    assert_result(binary(m, WEFT_SUB, a, b), 5, -9, 9, -5, -127);
    assert_result(binary(m, WEFT_MUL, a, b), 14, -14, -14, 14, -128);
    assert_result(binary(m, WEFT_POW, a, b), 49, 49, 0, 0, 0);
    assert_result(binary(m, WEFT_MAX, a, b), 7, 2, 7, -2, -1);
    assert_result(binary(m, WEFT_LESS, a, b), 0, 1, 0, 1, 1);
    assert_result(unary(m, WEFT_ABS, a), 7, 7, 7, 7, -128);
    assert_result(unary(m, WEFT_SIGN, VECTOR(WEFT_I16, -5, 0, 9)), -1, 0, 1);
    assert_result(
        binary(m, WEFT_POW, VECTOR(WEFT_I32, -1, -1, 1, 0), VECTOR(WEFT_I32, -3, -2, -5, 0)), -1, 1,
        1, 1);
    assert_result(binary(m, WEFT_DIV, VECTOR(WEFT_I64, -0x1p63), VECTOR(WEFT_I64, -1)), -0x1p63);
    weft_operand positions = VECTOR(WEFT_I64, -0x1p40, 3, 0x1p40), three = VECTOR(WEFT_I64, 3);
    assert_result(binary(m, WEFT_LESS, positions, three), 1, 0, 0);
    assert_result(binary(m, WEFT_LESS_EQUAL, three, positions), 0, 1, 1);
    assert_result(binary(m, WEFT_EQUAL, positions, three), 0, 1, 0);
    assert_result(binary(m, WEFT_LESS, VECTOR(WEFT_U64, 1, 0x1p63), VECTOR(WEFT_U64, 2)), 1, 0);
    assert_result(binary(m, WEFT_MIN, VECTOR(WEFT_BOOL, 1, 1, 0), VECTOR(WEFT_BOOL, 1, 0, 1)), 1, 0,
                  0);
    assert_result(reduce(m, WEFT_REDUCE_SQUARES, b), 17);
    assert_result(reduce(m, WEFT_REDUCE_MAX, a), 7);
    assert_refused(try_op(m, &weft_op_binary, &(weft_binary_attributes){WEFT_MOD}, NULL,
                          OPERANDS(a, VECTOR(WEFT_I8, 0))),
                   "division by zero");
}

static void reductions_of_nothing_give_the_identity(void **state) {
    machine *m = *state;
    assert_result(reduce(m, WEFT_REDUCE_SUM, vector(m, WEFT_F32, NULL, 0)), 0);
    assert_result(reduce(m, WEFT_REDUCE_MAX, vector(m, WEFT_F32, NULL, 0)), -INFINITY);
    assert_result(reduce(m, WEFT_REDUCE_MAX, vector(m, WEFT_I16, NULL, 0)), -32768);
    assert_result(reduce(m, WEFT_REDUCE_MIN, vector(m, WEFT_I8, NULL, 0)), 127);
    assert_result(reduce(m, WEFT_REDUCE_MIN, vector(m, WEFT_U8, NULL, 0)), 255);
    assert_result(reduce(m, WEFT_REDUCE_MIN, vector(m, WEFT_BOOL, NULL, 0)), 1);
}

/* The shapes reach each way of folding: by lanes, by tiles of columns, in pieces, and by runs. */
static void long_sums_miss_no_element(void **state) {
    machine *m = *state;
    const weft_shape shapes[] = {DIMS(2, 150001, 1), DIMS(2, 50001, 3), DIMS(1, 301, 700),
                                 DIMS(1100, 7, 1)};
    for (const weft_shape *s = shapes; s < shapes + WEFT_COUNT_OF(shapes); s++) {
        int64_t count = weft_shape_count(s), length = s->dims[1], inner = s->dims[2];
        double *numbers = machine_alloc(m, count, sizeof *numbers);
        double *sums = machine_alloc(m, count / length, sizeof *sums);
        for (int64_t i = 0; i < count; i++)
            sums[i / inner / length * inner + i % inner] += numbers[i] = (double)(i % 13 + 1);
        weft_operand x = from_doubles(m, WEFT_F32, *s, numbers);
        const weft_executor *ran =
            run_op(m, &weft_op_reduce, &(weft_reduce_attributes){WEFT_REDUCE_SUM, 2}, &x, 1);
        assert_close(WEFT_SHAPE_TEXT(s), to_doubles(m, ran->outputs), sums, count / length, 0);
    }
}

/* The image is unfolded in several blocks. A filter that is one at its last tap shifts it. */
static void a_large_convolution_misses_no_line(void **state) {
    machine *m = *state;
    int side = 400;
    double *image = machine_alloc(m, side * side, sizeof *image);
    double *shifted = machine_alloc(m, side * side, sizeof *shifted);
    for (int i = 0; i < side * side; i++) {
        image[i] = i;
        shifted[i] = i % side == side - 1 || i / side == side - 1 ? 0 : i + side + 1;
    }
    weft_conv_attributes same = {{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1};
    weft_operand x = from_doubles(m, WEFT_F32, WEFT_SHAPE(1, 1, side, side), image);
    weft_operand w = from_doubles(m, WEFT_F32, WEFT_SHAPE(1, 1, 3, 3), (double[9]){[8] = 1});
    assert_close("y", to_doubles(m, run_op(m, &weft_op_conv, &same, OPERANDS(x, w))->outputs),
                 shifted, side * side, 0);
}

static void ties_go_to_the_first_or_the_last(void **state) {
    machine *m = *state;
    for (int integers = 0; integers < 2; integers++) {
        weft_operand x = VECTOR(integers ? WEFT_I32 : WEFT_F32, 1, 3, -2, 3, -2, 0);
        assert_result(position(m, WEFT_REDUCE_MAX, false, x), 1);
        assert_result(position(m, WEFT_REDUCE_MAX, true, x), 3);
        assert_result(position(m, WEFT_REDUCE_MIN, false, x), 2);
        assert_result(position(m, WEFT_REDUCE_MIN, true, x), 4);
    }
    weft_pool_attributes pool = {.window = {{3}, {3}, {1}, {1}, {0}}};
    weft_operand x = shaped(VECTOR(WEFT_F32, -4, -4, 1, 2, 2), WEFT_SHAPE(1, 1, 5));
    assert_numbers(m, "places", &run_op(m, &weft_op_max_pool, &pool, &x, 1)->outputs[1],
                   NUMBERS(1, 1));
}

static void nan_is_passed_on(void **state) {
    machine *m = *state;
    weft_operand x = VECTOR(WEFT_F32, 1, NAN, -INFINITY), zero = VECTOR(WEFT_F32, 0);
    assert_result(unary(m, WEFT_RELU, x), 1, NAN, 0);
    assert_result(binary(m, WEFT_MAX, x, zero), 1, NAN, 0);
    assert_result(binary(m, WEFT_MIN, zero, x), 0, NAN, -INFINITY);
    assert_result(reduce(m, WEFT_REDUCE_MAX, x), NAN);
    assert_result(position(m, WEFT_REDUCE_MIN, false, x), 1);
    assert_result(run_op(m, &weft_op_softmax, &(weft_softmax_attributes){0}, &x, 1), NAN, NAN, NAN);
    weft_pool_attributes pool = {.window = {{3}, {1}, {1}, {0}, {0}}};
    assert_result(run_op(m, &weft_op_max_pool, &pool, OPERANDS(shaped(x, WEFT_SHAPE(1, 1, 3)))),
                  NAN);
}

static void large_numbers_do_not_overflow(void **state) {
    machine *m = *state;
    weft_operand x = VECTOR(WEFT_F32, 1000, -1000, 1000);
    assert_result(unary(m, WEFT_SIGMOID, x), 1, 0, 1);
    assert_result(unary(m, WEFT_SOFTPLUS, x), 1000, 0, 1000);
    assert_result(unary(m, WEFT_GELU_TANH, x), 1000, 0, 1000);
    assert_result(run_op(m, &weft_op_softmax, &(weft_softmax_attributes){0}, &x, 1), 0.5, 0, 0.5);
    assert_result(run_op(m, &weft_op_cross_entropy, &(weft_cross_entropy_attributes){0},
                         OPERANDS(shaped(x, WEFT_SHAPE(1, 3)), VECTOR(WEFT_I64, 0))),
                  log(2));
    /* As in sqrt(relu(x)) below zero. */
    assert_result(run_op(m, &weft_op_unary_grad, &(weft_unary_attributes){.function = WEFT_RELU},
                         OPERANDS(VECTOR(WEFT_F32, INFINITY), VECTOR(WEFT_F32, 0))),
                  0);
}

static void ids_count_from_either_end(void **state) {
    machine *m = *state;
    weft_axis_attributes axis = {0};
    weft_operand table = VECTOR(WEFT_F32, 10, 20, 30), ids = VECTOR(WEFT_I64, -1, 0, 2);
    assert_result(run_op(m, &weft_op_gather, &axis, OPERANDS(table, ids)), 30, 10, 30);
    const weft_operand rows[] = {table, ids};
    assert_result(run_alone(m, node_for(m, &weft_op_scatter, &axis, &WEFT_SHAPE(3), rows, 2), rows),
                  20, 0, 40);
    assert_refused(try_op(m, &weft_op_gather, &axis, NULL, OPERANDS(table, VECTOR(WEFT_I64, 1, 3))),
                   "id 3 is out of range for a table of height 3");
    assert_refused(try_op(m, &weft_op_gather, &axis, NULL, OPERANDS(table, VECTOR(WEFT_I64, -4))),
                   "id -4");
    assert_refused(try_op(m, &weft_op_scatter, &axis, &WEFT_SHAPE(2), rows, 2), "id 2");
}

static void a_label_that_is_no_class_is_refused(void **state) {
    machine *m = *state;
    weft_operand logits = shaped(VECTOR(WEFT_F32, 1, 2, 3), WEFT_SHAPE(1, 3));
    assert_refused(try_op(m, &weft_op_cross_entropy, &(weft_cross_entropy_attributes){0}, NULL,
                          OPERANDS(logits, VECTOR(WEFT_I64, 3))),
                   "a label is 3, but the classes are 0 to 2");
    assert_refused(try_op(m, &weft_op_cross_entropy, &(weft_cross_entropy_attributes){0}, NULL,
                          OPERANDS(logits, VECTOR(WEFT_I64, -1))),
                   "a label is -1");
}

static void short_floats_move_but_do_not_compute(void **state) {
    machine *m = *state;
    weft_operand x = VECTOR(WEFT_F16, 1, 2);
    assert_result(
        run_op(m, &weft_op_select, NULL, OPERANDS(VECTOR(WEFT_BOOL, 0, 1), x, VECTOR(WEFT_F16, 5))),
        5, 2);
    assert_refused(try_op(m, &weft_op_sum, NULL, NULL, OPERANDS(x, x)),
                   "cannot compute sum in float16");
}

/* Alternately 1000 - 1 and 1000 + 1, but off the integers, so that float32 sums would round. */
static void variance_survives_a_large_mean(void **state) {
    machine *m = *state;
    int count = 300000;
    double mean = 1000 + 0x1p-10, *numbers = machine_alloc(m, count, sizeof *numbers);
    for (int i = 0; i < count; i++)
        numbers[i] = mean + (i % 2 ? 1 : -1);
    weft_operand x = from_doubles(m, WEFT_F32, WEFT_SHAPE(3, 1, count / 3), numbers);
    const double *sums = to_doubles(m, run_op(m, &weft_op_moments, NULL, &x, 1)->outputs);
    assert_true(sums[0] / count == mean);
    assert_true(fabs(sums[1] / count - mean * mean - 1) < 1e-6);
}

static void state_that_decays_reaches_zero(void **state) {
    machine *m = *state;
    weft_update_attributes adam = {WEFT_OPTIMIZER_ADAM, 0, 0, 0.5, 0.5, .epsilon = 1e-8};
    weft_operand tiny = VECTOR(WEFT_F32, 0x1p-126);
    const weft_executor *ran =
        run_op(m, &weft_op_update, &adam,
               OPERANDS(VECTOR(WEFT_F32, 1), VECTOR(WEFT_F32, 0), SCALAR(WEFT_F64, 0.1),
                        SCALAR(WEFT_I64, 9), SCALAR(WEFT_F64, 1), tiny, tiny));
    assert_numbers(m, "first moment", &ran->inputs[WEFT_UPDATE_STATE], NUMBERS(0));
    assert_numbers(m, "second moment", &ran->inputs[WEFT_UPDATE_STATE + 1], NUMBERS(0));
    ran = run_op(m, &weft_op_running_average, &(weft_running_average_attributes){.keep = 0.75},
                 OPERANDS(VECTOR(WEFT_F32, 8), VECTOR(WEFT_F32, 4)));
    assert_numbers(m, "average", ran->inputs, NUMBERS(7));
}

static void random_numbers_follow_their_global_index(void **state) {
    machine *m = *state;
    weft_random_attributes attributes = {
        3, {.groups = 1, .runs = 2, .length = 2, .offset = 1, .stride = 5}};
    weft_operand key = SCALAR(WEFT_U64, 77);
    const weft_node *node = node_for(m, &weft_op_random, &attributes, &WEFT_SHAPE(2, 2), &key, 1);
    uint64_t stream = weft_random_key(77, 3);
    assert_result(run_alone(m, node, &key), weft_random_uniform(stream, 1),
                  weft_random_uniform(stream, 2), weft_random_uniform(stream, 6),
                  weft_random_uniform(stream, 7));
}

static void constants_fold(void **state) {
    machine *m = *state;
    weft_graph graph = {.arena = &m->arena};
    weft_builder b;
    weft_builder_start(&b, &graph, weft_cpu_evaluate);
    weft_value *x = weft_constant(&b, WEFT_I64, WEFT_SHAPE(5), (int64_t[]){1, 2, 3, 4, 5});
    weft_value *odd = weft_pad(&b, weft_slice(&b, x, 0, 4, 3, -2), 0, 1, 0);
    weft_value *sum = weft_reduce_all(&b, WEFT_REDUCE_SUM, weft_cast(&b, odd, WEFT_F32));
    assert_ok(weft_builder_finish(&b));
    assert_int_equal(graph.node_count, 0);
    assert_memory_equal(odd->data, ((int64_t[]){0, 5, 3, 1}), 4 * sizeof(int64_t));
    assert_true(*(const float *)sum->data == 9);
}

static void memory_is_aligned_and_zeroed(void **state) {
    machine *m = *state;
    void *memory;
    for (size_t bytes = 1; !m->device.driver && bytes < 1 << 24; bytes *= 13) {
        assert_ok(m->device.allocate(&m->arena, bytes, &memory));
        assert_int_equal((uintptr_t)memory % 64, 0);
        assert_int_equal(((char *)memory)[0] | ((char *)memory)[bytes - 1], 0);
    }
    assert_error(m->device.allocate(&m->arena, (size_t)1 << 60, &memory), WEFT_FAILED,
                 "1152921504606846976 bytes");
}

static int set_up(void **state) {
    *state = open_chosen_machine(1, true);
    return 0;
}

static int tear_down(void **state) {
    close_machine(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_truncate_and_wrap),
        cmocka_unit_test(reductions_of_nothing_give_the_identity),
        cmocka_unit_test(long_sums_miss_no_element),
        cmocka_unit_test(a_large_convolution_misses_no_line),
        cmocka_unit_test(ties_go_to_the_first_or_the_last),
        cmocka_unit_test(nan_is_passed_on),
        cmocka_unit_test(large_numbers_do_not_overflow),
        cmocka_unit_test(ids_count_from_either_end),
        cmocka_unit_test(a_label_that_is_no_class_is_refused),
        cmocka_unit_test(short_floats_move_but_do_not_compute),
        cmocka_unit_test(variance_survives_a_large_mean),
        cmocka_unit_test(state_that_decays_reaches_zero),
        cmocka_unit_test(random_numbers_follow_their_global_index),
        cmocka_unit_test(constants_fold),
        cmocka_unit_test(memory_is_aligned_and_zeroed),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
