/* Plans on the wire. */
#include "core/random.h"
#include "proto/plan.h"
#include "tests/coordinator/steps.h"
#include "tests/support/building.h"

static weft_bytes encoded(weft_arena *arena, const weft_plan *plan) {
    weft_bytes bytes;
    assert_ok(weft_plan_encode(arena, plan, &bytes));
    return bytes;
}

static void assert_same_value(const weft_value *a, const weft_value *b) {
    assert_true(a->id == b->id && a->dtype == b->dtype && a->role == b->role);
    assert_true(weft_shape_equal(&a->shape, &b->shape));
    assert_true(
        weft_placement_equal(&a->placements[WEFT_DATA_AXIS], &b->placements[WEFT_DATA_AXIS]));
    if (a->role == WEFT_CONSTANT)
        assert_memory_equal(a->data, b->data, weft_bytes_of(a->dtype, &a->shape));
}

static void a_plan_comes_back_as_it_was(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    for (test_model model = 0; model < TEST_MODEL_COUNT; model++) {
        weft_plan sent = plan_step(arena, model, 5, 3).plan, got;
        assert_ok(weft_plan_decode(arena, encoded(arena, &sent), &got));
        assert_int_equal(got.mesh.sizes[WEFT_DATA_AXIS], 3);
        assert_int_equal(got.task_count, sent.task_count);
        assert_int_equal(got.graph.node_count, sent.graph.node_count);
        for (int n = 0; n < sent.graph.node_count; n++) {
            const weft_node *a = sent.graph.nodes[n], *b = got.graph.nodes[n];
            assert_true(a->op == b->op && a->section == b->section && !a->forward == !b->forward);
            assert_memory_equal(a->attributes, b->attributes, a->op->attributes_size);
            for (int i = 0; i < a->input_count + a->output_count; i++)
                assert_same_value(weft_node_operand(a, i), weft_node_operand(b, i));
        }
    }
}

static void a_plan_holds_no_weights_and_barely_grows_with_the_ranks(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    test_step few = plan_step(arena, PERCEPTRON, 8192, 2),
              many = plan_step(arena, PERCEPTRON, 8192, 1024);
    assert_true(encoded(arena, &few.plan).size < few.parameter_bytes / 100);
    assert_true(encoded(arena, &many.plan).size < encoded(arena, &few.plan).size + 3 * 1024);
}

static void a_damaged_plan_is_refused_or_sound(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    weft_plan plan = plan_step(arena, TRANSFORMER, 5, 3).plan;
    weft_bytes bytes = encoded(arena, &plan);
    int refusals = 0, trials = 1000;
    for (int trial = 0; trial < trials; trial++) {
        weft_arena scratch = {0};
        uint8_t *damaged = weft_arena_copy(&scratch, bytes.data, 1, bytes.size);
        uint64_t bits = weft_random_bits(1, (uint64_t)trial);
        damaged[bits % bytes.size] ^= (uint8_t)(1 << (bits >> 61));
        weft_status status = weft_plan_decode(&scratch, (weft_bytes){damaged, bytes.size}, &plan);
        refusals += weft_status_code(status) == WEFT_REFUSED;
        assert_int_not_equal(weft_status_code(status), WEFT_FAILED);
        weft_status_free(status);
        weft_arena_release(&scratch);
    }
    assert_true(refusals > trials / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(a_plan_comes_back_as_it_was),
        builder_test(a_plan_holds_no_weights_and_barely_grows_with_the_ranks),
        builder_test(a_damaged_plan_is_refused_or_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
