/* The kernels on selected rows: by hand, and against the dense kernels. */
#include "tests/devices/interpreter.h"

static int setup(void **state) {
    *state = open_chosen_machine(3, false);
    return 0;
}

static int teardown(void **state) {
    close_machine(*state);
    return 0;
}

static weft_operand ids_of(machine *m, const double *ids, int count) {
    return from_doubles(m, WEFT_I64, WEFT_SHAPE(count), ids);
}

static weft_operand column(machine *m, const double *numbers, int count) {
    return from_doubles(m, WEFT_F32, WEFT_SHAPE(count, 1), numbers);
}

static weft_operand selected(machine *m, int64_t capacity, const double *numbers, int count) {
    weft_operand table = column(m, numbers, count);
    return as_rows(m, &table, capacity);
}

static weft_status scatter(machine *m, int64_t height, const weft_operand *inputs, int count,
                           weft_operand *result) {
    const weft_node *node =
        node_for(m, &weft_op_scatter_rows, NULL, &WEFT_SHAPE(height, 1), inputs, count);
    weft_executor *executor = executor_for(m, node, inputs);
    assert_ok(weft_device_attach(&m->device, executor, &m->arena));
    weft_status status = try_executor(m, executor, inputs, 0);
    *result = executor->outputs[0];
    return status;
}

static void duplicates_add_up_and_negative_ids_count_from_the_end(void **state) {
    machine *m = *state;
    weft_operand rows;
    assert_ok(scatter(
        m, 5, OPERANDS(column(m, NUMBERS(1, 2, 4, 8)), ids_of(m, NUMBERS(3, -1, 3, 4))), &rows));
    assert_int_equal(rows.capacity, 4);
    assert_int_equal(*weft_operand_rows(&rows).count, 2);
    assert_numbers(m, "rows", &rows, NUMBERS(0, 0, 0, 5, 10));
    assert_refused(scatter(m, 5, OPERANDS(column(m, NUMBERS(1)), ids_of(m, NUMBERS(5))), &rows),
                   "id 5 is out of range for a table of height 5");
}

static void ids_past_32_bits_are_sorted(void **state) {
    machine *m = *state;
    weft_operand result;
    assert_ok(scatter(
        m, INT64_C(1) << 40,
        OPERANDS(column(m, NUMBERS(1, 2, 4, 8)), ids_of(m, NUMBERS(0x1p39, 513, 0x1p39, 512))),
        &result));
    weft_rows rows = weft_operand_rows(&result);
    assert_int_equal(*rows.count, 3);
    assert_memory_equal(rows.ids, ((int64_t[]){512, 513, INT64_C(1) << 39}), 3 * sizeof(int64_t));
    assert_memory_equal(rows.values, ((float[]){8, 2, 5}), 3 * sizeof(float));
}

static void offsets_that_fall_or_overlap_are_refused(void **state) {
    machine *m = *state;
    const double bad[][4] = {{0, 2, 2, 1}, {0, 2, 2, 4}, {-1, 2, 2, 3}, {0, 3, 0, 3}};
    for (int i = 0; i < WEFT_COUNT_OF(bad); i++) {
        weft_operand rows, spans = from_doubles(m, WEFT_I64, WEFT_SHAPE(2, 2), bad[i]);
        assert_refused(
            scatter(m, 5, OPERANDS(column(m, NUMBERS(1, 2)), ids_of(m, NUMBERS(0, 1, 2)), spans),
                    &rows),
            "do not rise within the 3 ids");
    }
}

/* In place too, over input `overwritten`, unless that is negative. */
static void check_sum(machine *m, const weft_operand *terms, int count, weft_kind kind,
                      int overwritten, const double *expected, int length) {
    /* A GPU's threads have no order in which rows could be merged in place. */
    overwritten = m->device.driver && kind == WEFT_ROWS ? -1 : overwritten;
    for (int in_place = 0; in_place <= (overwritten >= 0); in_place++) {
        weft_executor *executor =
            executor_for(m, node_for(m, &weft_op_sum, NULL, NULL, terms, count), terms);
        assert_ok(weft_device_attach(&m->device, executor, &m->arena));
        assert_int_equal(executor->outputs[0].kind, kind);
        uint32_t allowed = overwritten < 0 ? 0 : 1U << overwritten;
        uint32_t offered = executor->outputs[0].overwrites;
        assert_int_equal(m->device.driver && allowed ? offered & allowed : offered, allowed);
        executor->outputs[0].request = in_place ? WEFT_IN_PLACE : WEFT_WRITE;
        assert_ok(try_executor(m, executor, terms, overwritten));
        assert_numbers(m, "sum", executor->outputs, expected, length);
    }
}

static void selected_rows_add_up(void **state) {
    machine *m = *state;
    weft_operand a = selected(m, 2, NUMBERS(0, 1, 0, 2, 0)),
                 b = selected(m, 2, NUMBERS(4, 0, 0, 8, 0));
    weft_operand roomy = selected(m, 5, NUMBERS(0, 16, 32, 0, 64)),
                 none = selected(m, 0, NUMBERS(0, 0, 0, 0, 0));
    weft_operand dense = column(m, NUMBERS(1, 1, 1, 1, 1)), empty = column(m, NULL, 0);
    check_sum(m, OPERANDS(a, b), WEFT_ROWS, -1, NUMBERS(4, 1, 0, 10, 0));
    check_sum(m, OPERANDS(roomy, a, none, b), WEFT_ROWS, 0, NUMBERS(4, 17, 32, 10, 64));
    check_sum(m, OPERANDS(empty, a), WEFT_ROWS, 1, NUMBERS(0, 1, 0, 2, 0));
    check_sum(m, OPERANDS(none, none), WEFT_ROWS, 0, NUMBERS(0, 0, 0, 0, 0));
    check_sum(m, OPERANDS(a, empty, dense, b, dense), WEFT_DENSE, 2, NUMBERS(6, 3, 2, 12, 2));
}

/* As when many ranks merge their rows: more terms than one of a GPU's launches takes. */
static void many_terms_add_up(void **state) {
    machine *m = *state;
    weft_operand terms[70];
    for (int i = 0; i < WEFT_COUNT_OF(terms); i++)
        terms[i] = selected(m, 2 + i % 2, NUMBERS(i % 2, 0, 1 - i % 2, i, 0));
    check_sum(m, terms, WEFT_COUNT_OF(terms), WEFT_ROWS, -1, NUMBERS(35, 0, 35, 2415, 0));
}

static void clipping_sees_the_rows_norm(void **state) {
    machine *m = *state;
    weft_reduce_attributes squares = {WEFT_REDUCE_SQUARES, 3};
    weft_executor *done =
        run_op(m, &weft_op_reduce, &squares, OPERANDS(selected(m, 4, NUMBERS(0, 3, 0, -4, 0))));
    assert_numbers(m, "squares", done->outputs, NUMBERS(25));
}

enum {
    HEIGHT = 6000,
    WIDTH = 5
};

/* Every `period`-th row is filled, and the others are zero. */
static weft_operand table_of(machine *m, double scale, int period) {
    double *numbers = machine_alloc(m, HEIGHT * WIDTH, sizeof *numbers);
    for (int i = 0; i < HEIGHT * WIDTH; i++)
        numbers[i] = i / WIDTH % period == period / 2 ? scale * (1 + i % 11) : 0;
    return from_doubles(m, WEFT_F32, WEFT_SHAPE(HEIGHT, WIDTH), numbers);
}

static void check_update(machine *m, weft_update_attributes attributes, int period) {
    weft_operand inputs[] = {table_of(m, -1, 1),
                             table_of(m, 0.5, period),
                             from_doubles(m, WEFT_F64, (weft_shape){0}, (double[]){0.125}),
                             from_doubles(m, WEFT_I64, (weft_shape){0}, (double[]){2}),
                             from_doubles(m, WEFT_F64, (weft_shape){0}, (double[]){0.5}),
                             table_of(m, 0.25, 1),
                             table_of(m, 2, 1)};
    int count = WEFT_UPDATE_STATE + weft_update_state_count(&attributes);
    const weft_operand *dense = run_op(m, &weft_op_update, &attributes, inputs, count)->inputs;
    const double *gradient = to_doubles(m, &inputs[WEFT_UPDATE_GRADIENT]);
    inputs[WEFT_UPDATE_GRADIENT] = as_rows(m, &inputs[WEFT_UPDATE_GRADIENT], HEIGHT);
    const weft_operand *sparse = run_op(m, &weft_op_update, &attributes, inputs, count)->inputs;
    for (int i = 0; i < count; i++) {
        if (!weft_op_mutates(&weft_op_update, i))
            continue;
        double *expected = to_doubles(m, &dense[i]), *before = to_doubles(m, &inputs[i]);
        for (int k = 0; attributes.lazy && k < HEIGHT * WIDTH; k++)
            expected[k] = gradient[k] != 0 ? expected[k] : before[k];
        assert_close("update", to_doubles(m, &sparse[i]), expected, HEIGHT * WIDTH, 1e-6);
    }
}

static void exact_equals_dense_and_lazy_leaves_other_rows_alone(void **state) {
    for (int64_t optimizer = WEFT_OPTIMIZER_SGD; optimizer <= WEFT_OPTIMIZER_ADAGRAD; optimizer++) {
        for (int variant = 0; variant < 8; variant++) {
            weft_update_attributes attributes = {
                optimizer, variant & 1 ? 0.9 : 0, variant & 2 ? 0.3 : 0, 0.9, 0.99,
                1e-8,      .lazy = variant >> 2};
            check_update(*state, attributes, 1);
            check_update(*state, attributes, 701);
        }
    }
}

#define machine_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        machine_test(duplicates_add_up_and_negative_ids_count_from_the_end),
        machine_test(ids_past_32_bits_are_sorted),
        machine_test(offsets_that_fall_or_overlap_are_refused),
        machine_test(selected_rows_add_up),
        machine_test(many_terms_add_up),
        machine_test(clipping_sees_the_rows_norm),
        machine_test(exact_equals_dense_and_lazy_leaves_other_rows_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
