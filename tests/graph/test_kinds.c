/* Selected rows and lists in the builder: where they arise, and what the sum makes of them. */
#include "ops/ops.h"
#include "tests/support/building.h"

static weft_value *look_up(weft_builder *b, weft_value *table, int64_t ids) {
    return weft_reduce_all(
        b, WEFT_REDUCE_SUM,
        weft_gather(b, table, weft_input(b, "ids", WEFT_I32, WEFT_SHAPE(ids)), 0));
}

static weft_value *gradient_of(weft_builder *b, weft_value *loss, weft_value *table) {
    weft_value *gradient;
    weft_differentiate(b, loss, weft_scalar_like(b, loss, 1), WEFT_VALUES(table), weft_sum,
                       &gradient);
    return gradient;
}

static void lookups_give_selected_rows_with_room_for_their_ids(void **state) {
    weft_builder *b = *state;
    weft_value *table = float_variable(b, "table", WEFT_SHAPE(100, 4));
    weft_value *first = look_up(b, table, 30);
    weft_value *few = gradient_of(b, weft_add(b, first, look_up(b, table, 12)), table);
    assert_int_equal(few->kind, WEFT_ROWS);
    assert_int_equal(few->capacity, 42);
    assert_int_equal(gradient_of(b, look_up(b, table, 700), table)->capacity, 100);
}

static void a_dense_use_makes_the_gradient_dense(void **state) {
    weft_builder *b = *state;
    weft_value *table = float_variable(b, "table", WEFT_SHAPE(100, 4)),
               *rows = look_up(b, table, 3);
    weft_value *tied = weft_add(b, rows, weft_reduce_all(b, WEFT_REDUCE_SQUARES, table));
    assert_int_equal(gradient_of(b, tied, table)->kind, WEFT_DENSE);
    assert_int_equal(gradient_of(b, look_up(b, weft_scale(b, table, 2), 3), table)->kind,
                     WEFT_DENSE);
}

static void selected_rows_of_unlike_heights_or_in_a_dense_op_are_refused(void **state) {
    weft_builder *b = *state;
    weft_value *tall = float_variable(b, "tall", WEFT_SHAPE(9, 4)),
               *low = float_variable(b, "low", WEFT_SHAPE(5, 4));
    tall = gradient_of(b, look_up(b, tall, 3), tall);
    low = gradient_of(b, look_up(b, low, 3), low);
    weft_sum(b, WEFT_VALUES(tall, low));
    assert_refused(weft_builder_finish(b), "has shape [5, 4], expected [9, 4]");
    weft_unary(b, WEFT_EXP, tall);
    assert_refused(weft_builder_finish(b), "is selected rows, where a tensor is expected");
}

static weft_value *offsets_of(weft_builder *b, int64_t middle) {
    return weft_constant(b, WEFT_I64, WEFT_SHAPE(3), (int64_t[]){0, middle, 5});
}

static void lists_grow_and_skip_empty_elements(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(5)), *y = float_input(b, "y", WEFT_SHAPE(5));
    weft_value *nothing = float_input(b, "nothing", WEFT_SHAPE(0)), *offsets = offsets_of(b, 2);
    weft_value *shorter = weft_list(b, (weft_list_item[]){{x, offsets}, {nothing, NULL}}, 2);
    weft_value *longer =
        weft_list(b, (weft_list_item[]){{y, offsets_of(b, 2)}, {y, offsets}, {0}, {x, NULL}}, 4);
    weft_value *sum = weft_sum(b, WEFT_VALUES(shorter, weft_list(b, NULL, 0), longer));
    assert_ok(weft_builder_finish(b));
    assert_int_equal(sum->length, 4);
    const weft_node *added = sum->items[0].tensor->producer;
    assert_true(added->op == &weft_op_sum && added->input_count == 2 && added->inputs[0] == x &&
                added->inputs[1] == y);
    assert_non_null(sum->items[0].offsets);
    assert_true(sum->items[1].tensor == y && sum->items[1].offsets == offsets);
    assert_true(!sum->items[2].tensor && sum->items[3].tensor == x);
}

static void lists_with_unlike_offsets_or_beside_a_tensor_are_refused(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(5));
    weft_value *list = weft_list(b, &(weft_list_item){x, offsets_of(b, 2)}, 1);
    weft_sum(b, WEFT_VALUES(list, weft_list(b, &(weft_list_item){x, offsets_of(b, 3)}, 1)));
    assert_refused(weft_builder_finish(b), "element 0 of list 1 has other sequence offsets");
    weft_sum(b, WEFT_VALUES(list, weft_list(b, &(weft_list_item){x, NULL}, 1)));
    assert_refused(weft_builder_finish(b), "other sequence offsets");
    weft_sum(b, WEFT_VALUES(list, x));
    assert_refused(weft_builder_finish(b), "cannot add a list and a tensor");
    weft_sum(b, WEFT_VALUES(x, list));
    assert_refused(weft_builder_finish(b), "is a list, where a tensor is expected");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(lookups_give_selected_rows_with_room_for_their_ids),
        builder_test(a_dense_use_makes_the_gradient_dense),
        builder_test(selected_rows_of_unlike_heights_or_in_a_dense_op_are_refused),
        builder_test(lists_grow_and_skip_empty_elements),
        builder_test(lists_with_unlike_offsets_or_beside_a_tensor_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
