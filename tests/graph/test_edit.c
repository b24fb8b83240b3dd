/* The editing API. */
#include "graph/edit.h"
#include "graph/passes.h"
#include "ops/ops.h"
#include "tests/support/building.h"

/* Adds a node that is known by the one letter of its origin. */
static weft_value *step(weft_builder *b, const char *letter, weft_value *x) {
    b->origin = letter;
    return weft_unary(b, WEFT_ABS, x);
}

static void assert_order(weft_edit *edit, const char *expected) {
    char letters[16] = {0};
    assert_ok(weft_edit_finish(edit));
    for (int n = 0; n < edit->graph->node_count; n++)
        letters[n] = edit->graph->nodes[n]->origin[0];
    assert_string_equal(letters, expected);
    assert_ok(weft_graph_sweep(edit->graph));
    assert_ok(weft_graph_verify(edit->graph));
}

static void nodes_are_inserted_moved_and_dropped(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2));
    weft_node *first = step(b, "a", x)->producer, *second = step(b, "b", x)->producer;
    weft_node *third = step(b, "c", x)->producer, *fourth = step(b, "d", x)->producer;
    fourth->forward = second;
    weft_edit edit;
    assert_ok(weft_edit_start(b->graph->arena, b->graph, &edit));
    step(b, "f", step(b, "e", x));
    weft_edit_insert_after(&edit, first);
    weft_node *front = step(b, "g", x)->producer;
    weft_edit_insert_before(&edit, first);
    weft_edit_move_before(&edit, fourth, front);
    weft_edit_move_before(&edit, second, third); /* where it is */
    weft_edit_move_before(&edit, third, third);
    weft_edit_drop(&edit, second);
    step(b, "h", x);
    assert_ptr_equal(b->graph->nodes[3], fourth);
    assert_int_equal(weft_edit_reads(&edit, x), 5);
    assert_order(&edit, "dgaefch");
    assert_null(fourth->forward);
}

static void readers_follow_every_change(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2)), *y = step(b, "a", x);
    b->origin = "b";
    weft_value *square = weft_mul(b, y, y);
    weft_mark_output(b, "square", square);
    weft_edit edit;
    assert_ok(weft_edit_start(b->graph->arena, b->graph, &edit));
    assert_int_equal(weft_edit_reads(&edit, y), 2);
    assert_null(weft_only_reader(&edit, square));

    weft_value *z = step(b, "c", y);
    weft_edit_insert_after(&edit, y->producer);
    weft_edit_set_input(&edit, square->producer, 0, z);
    weft_edit_set_input(&edit, square->producer, 1, x);
    assert_ptr_equal(weft_only_reader(&edit, y), z->producer);
    assert_ptr_equal(weft_only_reader(&edit, z), square->producer);
    assert_null(weft_edit_uses(&edit, square)->node);
    assert_null(weft_edit_uses(&edit, square)->next);

    weft_node like = *z->producer;
    like.inputs = &x;
    weft_edit_rewrite(&edit, z->producer, &like);
    assert_int_equal(weft_edit_reads(&edit, y), 0);
    weft_edit_drop(&edit, y->producer);
    assert_int_equal(weft_edit_reads(&edit, x), 2);
    assert_order(&edit, "cb");
}

static void an_edit_of_the_last_nodes_leaves_the_others(void **state) {
    weft_builder *b = *state;
    weft_value *y = step(b, "a", float_input(b, "x", WEFT_SHAPE(2))), *z = step(b, "b", y);
    weft_mark_output(b, "z", z);
    weft_edit edit;
    assert_ok(weft_edit_start_at(b->graph->arena, b->graph, 1, &edit));
    weft_edit_set_input(&edit, z->producer, 0, step(b, "c", y));
    weft_edit_insert_after(&edit, NULL);
    assert_order(&edit, "acb");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(nodes_are_inserted_moved_and_dropped),
        builder_test(readers_follow_every_change),
        builder_test(an_edit_of_the_last_nodes_leaves_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
