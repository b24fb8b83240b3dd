/* Counts what data-parallel plans exchange and compute. A missing placement rule would still give
 * the right numbers, and shows only here. */
#include <math.h>

#include "coordinator/partition/partition.h"
#include "ops/ops.h"
#include "tests/coordinator/steps.h"
#include "tests/support/building.h"

static const struct {
    int64_t samples;
    int ranks;
} jobs[] = {{8, 2}, {5, 3}, {2, 4}, {301, 7}};

static size_t summed_bytes(const weft_node *node) {
    size_t bytes = 0;
    for (int i = 0; node->op == &weft_op_all_reduce && i < node->input_count; i++)
        bytes += weft_bytes_of(node->inputs[i]->dtype, &node->inputs[i]->shape);
    return bytes;
}

static void one_rank_exchanges_nothing(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    for (test_model model = 0; model < TEST_MODEL_COUNT; model++) {
        test_step step = plan_step(arena, model, 5, 1);
        assert_int_equal(step.plan.graph.node_count, step.graph->node_count);
        assert_int_equal(count_nodes(&step.plan.graph, &weft_op_all_reduce), 0);
    }
}

/* Each gradient once; the loss and its count; and two float64 moments a channel of each BatchNorm.
 */
static void no_activation_is_gathered_or_summed(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    for (test_model model = 0; model < TEST_MODEL_COUNT; model++) {
        for (int i = 0; i < WEFT_COUNT_OF(jobs); i++) {
            test_step step = plan_step(arena, model, jobs[i].samples, jobs[i].ranks);
            const weft_graph *graph = &step.plan.graph;
            size_t bytes = 0, moments = model == RESIDUAL ? sizeof(double) * 2 * 2 * 16 : 0;
            for (int n = 0; n < graph->node_count; n++)
                bytes += summed_bytes(graph->nodes[n]);
            assert_int_equal(count_nodes(graph, &weft_op_all_gather), 0);
            assert_int_equal(bytes, step.parameter_bytes + 2 * sizeof(double) + moments);
        }
    }
}

static double arithmetic(const weft_graph *graph) {
    double total = 0;
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->section != WEFT_UPDATE)
            total += weft_node_cost(graph->nodes[n]);
    return total;
}

static void each_rank_computes_its_share(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    for (test_model model = 0; model < TEST_MODEL_COUNT; model++) {
        for (int i = 0; i < WEFT_COUNT_OF(jobs); i++) {
            int64_t samples = jobs[i].samples, ranks = jobs[i].ranks;
            test_step step = plan_step(arena, model, samples, jobs[i].ranks);
            for (int rank = 0; rank < ranks; rank++) {
                weft_graph local = {.arena = arena};
                assert_ok(
                    weft_graph_localize(&step.plan.graph, &(weft_position){{rank}}, 1, &local));
                int64_t own = samples / ranks + (rank < samples % ranks);
                double share = arithmetic(&local) / arithmetic(step.graph);
                if (fabs(share - (double)own / (double)samples) > 0.01)
                    give_up("model %d, job %d: rank %d does %.3f of the work", model, i, rank,
                            share);
            }
        }
    }
}

static void a_dropout_mask_is_drawn_in_shares(void **state) {
    test_step step = plan_step(((weft_builder *)*state)->graph->arena, PERCEPTRON, 5, 3);
    const weft_graph *graph = &step.plan.graph;
    assert_int_equal(count_nodes(graph, &weft_op_random), 1);
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op == &weft_op_random)
            assert_int_equal(graph->nodes[n]->outputs[0]->placements[WEFT_DATA_AXIS].kind,
                             WEFT_SPLIT);
}

static void a_full_bucket_starts_while_the_backward_pass_goes_on(void **state) {
    test_step step = plan_step(((weft_builder *)*state)->graph->arena, PERCEPTRON, 8, 2);
    const weft_graph *graph = &step.plan.graph;
    int products_after = -1;
    for (int n = 0; n < graph->node_count; n++) {
        if (summed_bytes(graph->nodes[n]) >= WEFT_BUCKET_BYTES) {
            assert_int_equal(graph->nodes[n]->input_count, 4); /* the last two layers */
            products_after = 0;
        }
        products_after += products_after >= 0 && graph->nodes[n]->op == &weft_op_matmul;
    }
    assert_int_equal(products_after, 2);
    assert_int_equal(count_nodes(graph, &weft_op_all_reduce), 4); /* count, loss, two buckets */
}

static void batch_norm_costs_one_sum_each_way(void **state) {
    test_step step = plan_step(((weft_builder *)*state)->graph->arena, RESIDUAL, 8, 2);
    assert_int_equal(count_nodes(&step.plan.graph, &weft_op_all_reduce), 2 * 2 + 3);
}

static void tables_share_one_exchange_with_room_for_the_batch(void **state) {
    weft_arena *arena = ((weft_builder *)*state)->graph->arena;
    test_step step = plan_step(arena, RECOMMENDER, 5, 3);
    weft_graph local = {.arena = arena};
    assert_ok(weft_graph_localize(&step.plan.graph, &(weft_position){{2}}, 1, &local));
    int merges = 0;
    for (int n = 0; n < local.node_count; n++) {
        const weft_node *node = local.nodes[n];
        if (node->op != &weft_op_all_reduce || node->inputs[0]->kind != WEFT_ROWS)
            continue;
        merges++;
        assert_int_equal(node->input_count, 3);
        assert_true(node->inputs[0]->capacity == 1 && node->outputs[0]->capacity == 5);
    }
    assert_int_equal(merges, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(one_rank_exchanges_nothing),
        builder_test(no_activation_is_gathered_or_summed),
        builder_test(each_rank_computes_its_share),
        builder_test(a_dropout_mask_is_drawn_in_shares),
        builder_test(a_full_bucket_starts_while_the_backward_pass_goes_on),
        builder_test(batch_norm_costs_one_sum_each_way),
        builder_test(tables_share_one_exchange_with_room_for_the_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
