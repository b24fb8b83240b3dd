/* Counts what tensor splits, pipelines and shards exchange, compute and hold. Replicating would
 * still give the right numbers, and shows only here. */
#include <math.h>

#include "coordinator/partition/partition.h"
#include "coordinator/search/search.h"
#include "coordinator/verify_exchanges.h"
#include "graph/unroll.h"
#include "ops/ops.h"
#include "tests/coordinator/steps.h"
#include "tests/support/building.h"

#define STRATEGY(data, tensor, pipeline, ...)                                                      \
    ((weft_strategy){{{data, tensor, pipeline}}, __VA_ARGS__, .has_window = false})

static weft_arena *arena_of(void **state) {
    return ((weft_builder *)*state)->graph->arena;
}

static weft_plan plan_of(const weft_graph *step, int64_t samples, weft_strategy strategy) {
    weft_plan plan;
    assert_ok(weft_partition_as(step->arena, step, samples, &strategy,
                                &(weft_placement_table){.arena = step->arena}, &plan));
    assert_ok(weft_graph_verify(&plan.graph));
    return plan;
}

static weft_graph graph_of_rank(const weft_plan *plan, int rank) {
    weft_graph whole = {.arena = plan->graph.arena}, local = whole;
    weft_position position = weft_mesh_position(&plan->mesh, rank);
    assert_ok(weft_plan_unroll(plan, position.on[WEFT_PIPELINE_AXIS], &whole));
    assert_ok(weft_graph_localize(&whole, &position, plan->mesh.sizes[WEFT_DATA_AXIS], &local));
    return local;
}

static double arithmetic(const weft_graph *graph) {
    double total = 0;
    for (int n = 0; n < graph->node_count; n++)
        total += weft_node_cost(graph->nodes[n]);
    return total;
}

static double variable_bytes(const weft_graph *graph) {
    double total = 0;
    for (int i = 0; i < graph->value_count; i++)
        total += graph->values[i]->role == WEFT_VARIABLE
                     ? (double)weft_value_bytes(graph->values[i])
                     : 0;
    return total;
}

static int count_in(const weft_graph *graph, weft_section section, const weft_op_def *op) {
    int count = 0;
    for (int n = 0; n < graph->node_count; n++)
        count += graph->nodes[n]->op == op && graph->nodes[n]->section == section;
    return count;
}

static void assert_shares(const weft_graph *step, const weft_plan *plan,
                          double (*measure)(const weft_graph *), double most) {
    for (int rank = 0; rank < weft_mesh_ranks(&plan->mesh); rank++) {
        weft_graph local = graph_of_rank(plan, rank);
        if (measure(&local) > most * measure(step))
            give_up("rank %d has a share of %.3f", rank, measure(&local) / measure(step));
    }
}

/* Beside the blocks', the embedding is gathered, the logits are summed, and their gradient's
 * product with the table is gathered. */
static void a_block_sums_twice_forward_and_twice_backward(void **state) {
    for (int blocks = 1; blocks <= 4; blocks += 3) {
        for (int ranks = 2; ranks <= 3; ranks++) {
            weft_plan plan = plan_of(decoder_step(arena_of(state), blocks, 4), 4,
                                     STRATEGY(1, ranks, 1, 1, WEFT_SHARD_NONE));
            assert_int_equal(count_in(&plan.graph, WEFT_FORWARD, &weft_op_all_reduce),
                             2 * blocks + 1);
            assert_int_equal(count_in(&plan.graph, WEFT_BACKWARD, &weft_op_all_reduce), 2 * blocks);
            assert_int_equal(count_nodes(&plan.graph, &weft_op_all_gather), 2);
        }
    }
}

static void each_axis_divides_arithmetic_and_variables(void **state) {
    const weft_graph *step = decoder_step(arena_of(state), 8, 8);
    const struct {
        weft_strategy strategy;
        double arithmetic, variables;
    } cases[] = {
        {STRATEGY(1, 2, 1, 1, WEFT_SHARD_NONE), 0.51, 0.51},
        {STRATEGY(1, 1, 4, 4, WEFT_SHARD_NONE), 0.29, 0.29},
        {STRATEGY(4, 1, 1, 1, WEFT_SHARD_OPTIMIZER, .splits_weights = true), 0.26, 0.27},
        /* Whole weights, and a quarter of each of their two moments. The total is tested below.
         */
        {STRATEGY(4, 1, 1, 1, WEFT_SHARD_OPTIMIZER), 0.26, 0.51},
        {STRATEGY(4, 1, 1, 2, WEFT_SHARD_ALL), 0.26, 0.27},
        {STRATEGY(2, 2, 2, 2, WEFT_SHARD_ALL), 0.14, 0.15},
    };
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        weft_plan plan = plan_of(step, 8, cases[i].strategy);
        assert_shares(step, &plan, arithmetic, cases[i].arithmetic);
        assert_shares(step, &plan, variable_bytes, cases[i].variables);
    }
}

/* Variables and activations together, as a fraction of one rank's variables. The bounds are what
 * split weights need. With 20,000 words the tied table is most of the model. */
static void shard_optimizer_needs_no_more_memory_than_split_weights(void **state) {
    const struct {
        int64_t words;
        weft_parallel parallel;
        int micro_batches;
        double most;
    } cases[] = {
        {100, {.data = 4}, 1, 0.770},
        {100, {.data = 4}, 2, 1.019},
        {100, {.data = 4, .tensor = 2}, 1, 0.418},
        {100, {.data = 4, .pipeline = 2}, 2, 0.588},
        {20000, {.data = 4}, 1, 1.006},
        {20000, {.data = 4, .tensor = 2}, 2, 0.601},
        {20000, {.data = 4, .pipeline = 2}, 1, 0.636},
    };
    weft_machine machine = weft_cpu_machine(1, 8);
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        const weft_graph *step = decoder_step_for(arena_of(state), cases[i].words, 8, 8);
        weft_parallel mesh = cases[i].parallel;
        weft_strategy_options options = {mesh.tensor || mesh.pipeline ? 8 : 4, mesh,
                                         cases[i].micro_batches, .shard = WEFT_SHARD_OPTIMIZER};
        weft_ranking ranking;
        assert_ok(weft_search(step->arena, step, 8, &options, &machine, &ranking));
        double total =
            (ranking.candidates->memory_bytes - machine.base_bytes) / variable_bytes(step);
        if (total > cases[i].most)
            give_up("case %d needs %.4f of the variables' bytes", i, total);
    }
}

static void stages_are_even_beside_a_large_output_layer(void **state) {
    weft_plan plan = plan_of(decoder_step_for(arena_of(state), 20000, 6, 256), 256,
                             STRATEGY(1, 1, 4, 1, WEFT_SHARD_NONE));
    weft_graph first = graph_of_rank(&plan, 0), third = graph_of_rank(&plan, 2);
    assert_true(arithmetic(&first) < 2 * arithmetic(&third));
}

static void convolutions_and_tables_are_split_too(void **state) {
    for (test_model model = 0; model < TEST_MODEL_COUNT; model++) {
        const weft_graph *step = plan_step(arena_of(state), model, 8, 1).graph;
        weft_plan plan = plan_of(step, 8, STRATEGY(1, 2, 1, 1, WEFT_SHARD_NONE));
        assert_shares(step, &plan, arithmetic, 0.53);
        assert_shares(step, &plan, variable_bytes, 0.52);
    }
}

static void a_sharded_table_is_never_gathered(void **state) {
    const weft_graph *step = plan_step(arena_of(state), RECOMMENDER, 8, 1).graph;
    weft_plan plan = plan_of(step, 8, STRATEGY(3, 1, 1, 2, WEFT_SHARD_ALL));
    weft_graph local = graph_of_rank(&plan, 1);
    assert_int_equal(count_nodes(&plan.graph, &weft_op_fetch_rows), 3);
    for (int i = 0; i < local.value_count; i++)
        assert_true(local.values[i]->shape.rank == 0 || local.values[i]->shape.dims[0] <= 333334 ||
                    local.values[i]->kind == WEFT_ROWS);
}

static double exchanged_on_gpus(void **state, int ranks, int64_t ids_a_rank, bool has_nccl) {
    const weft_graph *step = plan_step(arena_of(state), RECOMMENDER, ranks * ids_a_rank, 1).graph;
    weft_plan plan = plan_of(step, ranks * ids_a_rank, STRATEGY(ranks, 1, 1, 1, WEFT_SHARD_ALL));
    weft_machine machine = weft_gpu_machine(8, WEFT_PRECISION_F32, has_nccl);
    weft_estimate estimate;
    assert_ok(weft_estimate_plan(step->arena, &plan, &machine, &estimate));
    return estimate.stages->exchanged_bytes;
}

/* Over NVLink all ranks' rows take less time than a wait for the host. Over slower links only a
 * rank's own rows travel, however many ranks there are. */
static void gpus_count_a_tables_rows_where_that_pays(void **state) {
    double planned = exchanged_on_gpus(state, 8, 4096, true);
    double staged = exchanged_on_gpus(state, 8, 4096, false);
    double across_nodes = exchanged_on_gpus(state, 64, 4096, true);
    assert_true(planned > 7 * staged && planned < 8 * staged);
    assert_true(across_nodes > staged && across_nodes < 1.2 * staged);
}

/* Only the embedding is gathered, and the gradient of the output layer's input. */
static void groups_of_heads_stay_split(void **state) {
    weft_plan plan =
        plan_of(translator_step(arena_of(state), 100, 4), 4, STRATEGY(1, 2, 1, 1, WEFT_SHARD_NONE));
    assert_int_equal(count_nodes(&plan.graph, &weft_op_all_gather), 2);
}

/* Its selected rows come from two stages, and it may have too few rows to be sharded by row. */
static void a_tied_table_takes_any_strategy(void **state) {
    const weft_graph *step = translator_step(arena_of(state), 2, 6);
    for (int stages = 1; stages <= 2; stages++) {
        for (int tensor = 1; tensor <= 2; tensor++) {
            weft_plan plan = plan_of(step, 6, STRATEGY(3, tensor, stages, 2, WEFT_SHARD_ALL));
            assert_shares(step, &plan, variable_bytes, 0.4 / tensor);
        }
    }
}

static void gradients_are_summed_over_ranks_once_a_step(void **state) {
    const weft_graph *step = decoder_step(arena_of(state), 2, 8);
    int sums[2];
    for (int i = 0; i < 2; i++) {
        weft_plan plan = plan_of(step, 8, STRATEGY(2, 1, 1, 2 << i, WEFT_SHARD_NONE));
        weft_graph local = graph_of_rank(&plan, 0);
        sums[i] = count_nodes(&local, &weft_op_all_reduce);
    }
    assert_int_equal(sums[0], sums[1]);
}

/* Adam on two layers, without the clipping that the other steps have. */
static const weft_graph *unclipped_step(weft_builder *b, int64_t samples) {
    weft_value *y = weft_input(b, "x", WEFT_F32, WEFT_SHAPE(samples, 64)), *w[2], *gradients[2];
    for (int i = 0; i < 2; i++) {
        w[i] = weft_variable(b, i ? "w1" : "w0", WEFT_F32, WEFT_SHAPE(64, 64), (weft_source){0});
        y = weft_unary(b, WEFT_TANH, weft_matmul(b, y, w[i], NULL));
    }
    weft_value *loss = weft_reduce_all(b, WEFT_REDUCE_SUM, y);
    weft_mark_output(b, "loss", loss);
    weft_differentiate(b, loss, weft_scalar_like(b, loss, 1), w, 2, weft_sum, gradients);
    weft_build_updates(b, &(weft_optimizer){.update.optimizer = WEFT_OPTIMIZER_ADAM},
                       weft_scalar(b, WEFT_F64, 0.1), weft_scalar(b, WEFT_I64, 1), w, gradients, 2,
                       NULL);
    finish_graph(b);
    return b->graph;
}

static void a_window_shards_the_updates_and_hoists_them(void **state) {
    const weft_graph *step = unclipped_step(*state, 8192);
    weft_strategy_options options = {.ranks = 4, .parallel.data = 4};
    weft_machine machine = weft_cpu_machine(1, 4);
    double state_bytes[2];
    for (int has_window = 0; has_window <= 1; has_window++) {
        weft_ranking ranking;
        weft_estimate estimate;
        machine.has_window = has_window;
        assert_ok(weft_search(step->arena, step, 8192, &options, &machine, &ranking));
        weft_plan plan = plan_of(step, 8192, ranking.candidates->strategy);
        weft_graph local = graph_of_rank(&plan, 0);
        int gathers = count_nodes(&plan.graph, &weft_op_all_gather_in_place);
        assert_int_equal(plan.updates_through_window, has_window);
        assert_int_equal(gathers > 0, has_window);
        assert_int_equal(count_nodes(&plan.graph, &weft_op_reduce_scatter), gathers);
        assert_int_equal(count_in(&plan.graph, WEFT_BACKWARD, &weft_op_update) > 0, has_window);
        assert_ok(weft_estimate_plan(step->arena, &plan, &machine, &estimate));
        assert_true(estimate.stages->variable_bytes == variable_bytes(&local));
        state_bytes[has_window] = estimate.stages->variable_bytes - variable_bytes(step) / 3;
    }
    assert_true(state_bytes[1] < 0.26 * state_bytes[0]);
}

static void a_stage_has_few_micro_batches_in_flight(void **state) {
    weft_plan plan =
        plan_of(decoder_step(arena_of(state), 4, 8), 8, STRATEGY(1, 1, 4, 8, WEFT_SHARD_NONE));
    int in_flight[4] = {0}, most[4] = {0};
    assert_int_equal(plan.task_count, 2 * 4 * 8);
    for (const weft_task *task = plan.schedule; task < plan.schedule + plan.task_count; task++) {
        in_flight[task->stage] += task->section == WEFT_FORWARD ? 1 : -1;
        most[task->stage] = (int)fmax(most[task->stage], in_flight[task->stage]);
    }
    assert_memory_equal(most, ((const int[]){4, 3, 2, 1}), sizeof most);
}

static weft_node *first_of(const weft_graph *graph, const weft_op_def *op) {
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op == op)
            return graph->nodes[n];
    give_up("there is no %s", op->name);
}

static void assert_fails(weft_status status, const char *words) {
    assert_non_null(strstr(weft_status_message(status), words));
    weft_status_free(status);
}

static void the_verifier_finds_what_does_not_match(void **state) {
    weft_plan plan =
        plan_of(decoder_step(arena_of(state), 2, 8), 8, STRATEGY(2, 2, 2, 2, WEFT_SHARD_NONE));
    weft_graph stages[2] = {{.arena = arena_of(state)}, {.arena = arena_of(state)}};
    int64_t exchanges;
    for (int s = 0; s < 2; s++)
        assert_ok(weft_plan_unroll(&plan, s, &stages[s]));
    assert_ok(weft_verify_stage_exchanges(&plan.mesh, stages, &exchanges));
    assert_true(exchanges > 8 * 8);

    weft_node *transfer = first_of(&stages[1], &weft_op_transfer);
    transfer->outputs[0]->shape.dims[0] *= 2;
    assert_fails(weft_verify_stage_exchanges(&plan.mesh, stages, &exchanges), "does not match");
    transfer->outputs[0]->shape.dims[0] /= 2;

    weft_value *term = first_of(&stages[0], &weft_op_all_reduce)->inputs[0];
    weft_placement kept = term->placements[WEFT_TENSOR_AXIS];
    term->placements[WEFT_TENSOR_AXIS] =
        (weft_placement){WEFT_SPLIT, 1, 2, 1, 1, (const int64_t[]){0, 1, term->shape.dims[1]}};
    assert_fails(weft_verify_stage_exchanges(&plan.mesh, stages, &exchanges), "does not match");
    term->placements[WEFT_TENSOR_AXIS] = kept;

    while (stages[1].nodes[--stages[1].node_count]->op != &weft_op_transfer)
        continue;
    assert_fails(weft_verify_stage_exchanges(&plan.mesh, stages, &exchanges),
                 "would wait for ever");
}

static weft_ranking search(const weft_graph *step, int64_t samples, weft_strategy_options options) {
    weft_machine machine = weft_cpu_machine(1, options.ranks);
    weft_ranking ranking;
    assert_ok(weft_search(step->arena, step, samples, &options, &machine, &ranking));
    return ranking;
}

static void the_search_leaves_data_parallelism_where_it_loses(void **state) {
    for (int64_t samples = 2; samples <= 8192; samples *= 4096) {
        const weft_graph *step = plan_step(arena_of(state), PERCEPTRON, samples, 1).graph;
        weft_strategy chosen =
            search(step, samples, (weft_strategy_options){.ranks = 2}).candidates->strategy;
        assert_int_equal(chosen.mesh.sizes[WEFT_DATA_AXIS], samples == 2 ? 1 : 2);
    }
}

static void the_search_fits_the_memory_or_says_what_would(void **state) {
    const weft_graph *step = plan_step(arena_of(state), RECOMMENDER, 64, 1).graph; /* 2.2 GiB */
    weft_strategy_options options = {.ranks = 4, .memory_limit = 1 << 30};
    weft_machine machine = weft_cpu_machine(1, 4);
    weft_ranking ranking = search(step, 64, options);
    assert_true(ranking.candidates->fits && ranking.candidates->memory_bytes < 1 << 30);
    options.parallel.data = 4;
    assert_refused(weft_search(step->arena, step, 64, &options, &machine, &ranking),
                   "so would 4 ranks with");
    options = (weft_strategy_options){.ranks = 1, .memory_limit = 1 << 30};
    assert_refused(weft_search(step->arena, step, 64, &options, &machine, &ranking),
                   "so would 4 ranks with");
    options.memory_limit = 1 << 20;
    assert_refused(weft_search(step->arena, step, 64, &options, &machine, &ranking),
                   "needs 64 MiB for any model");
}

/* Its first stage then has three micro-batches in flight, and not two. */
static void a_gpu_pipeline_is_eager_if_that_fits(void **state) {
    const weft_graph *step = decoder_step(arena_of(state), 4, 64);
    weft_machine machine = weft_gpu_machine(2, WEFT_PRECISION_F32, true);
    weft_strategy_options options = {.ranks = 2, .parallel.pipeline = 2, .micro_batches = 8};
    weft_ranking roomy, tight;
    assert_ok(weft_search(step->arena, step, 64, &options, &machine, &roomy));
    options.memory_limit = roomy.candidates->memory_bytes - 1;
    assert_ok(weft_search(step->arena, step, 64, &options, &machine, &tight));
    assert_true(roomy.candidates->strategy.prefetches && !tight.candidates->strategy.prefetches);
    assert_true(roomy.candidates->seconds < tight.candidates->seconds);
}

/* On tensor cores a block's passes over memory take longer than its products, and cutting by the
 * CPU's measure would leave the stages uneven. */
static void stages_are_cut_by_the_machines_rates(void **state) {
    const weft_graph *step = decoder_step_for(arena_of(state), 3000, 12, 4096);
    weft_machine machine = weft_gpu_machine(2, WEFT_PRECISION_TF32, true);
    weft_strategy_options options = {.ranks = 2, .parallel.pipeline = 2, .micro_batches = 8};
    weft_ranking ranking;
    weft_estimate as_on_cpu;
    assert_ok(weft_search(step->arena, step, 4096, &options, &machine, &ranking));
    weft_plan plan = plan_of(step, 4096, STRATEGY(1, 1, 2, 8, WEFT_SHARD_NONE, .prefetches = true));
    assert_ok(weft_estimate_plan(step->arena, &plan, &machine, &as_on_cpu));
    assert_true(ranking.candidates->seconds < 0.97 * as_on_cpu.seconds);
}

static void prefetching_cannot_deadlock(void **state) {
    int64_t exchanges;
    for (int stages = 2; stages <= 5; stages++)
        for (int parts = 1; parts <= 9; parts += 4) {
            weft_plan plan =
                plan_of(decoder_step(arena_of(state), 3, 18), 18,
                        STRATEGY(2, 2, stages, parts, WEFT_SHARD_ALL, .prefetches = true));
            assert_ok(weft_verify_exchanges(&plan, &exchanges));
        }
}

static void the_search_never_cuts_batch_statistics(void **state) {
    const weft_graph *step = plan_step(arena_of(state), RESIDUAL, 64, 1).graph;
    weft_ranking ranking =
        search(step, 64, (weft_strategy_options){.ranks = 4, .memory_at_hand = 1});
    assert_true(ranking.count >= 6);
    for (int i = 0; i < ranking.count; i++)
        assert_int_equal(ranking.candidates[i].strategy.micro_batches, 1);
    ranking = search(step, 64, (weft_strategy_options){.ranks = 4, .micro_batches = 4});
    assert_int_equal(ranking.candidates->strategy.micro_batches, 4);
}

static void ranks_and_micro_batches_have_limits(void **state) {
    (void)state;
    assert_ok(weft_check_strategy_options(
        &(weft_strategy_options){.ranks = 1 << 20, .micro_batches = 4096}));
    assert_refused(weft_check_strategy_options(&(weft_strategy_options){.ranks = (1 << 20) + 1}),
                   "1 to 1048576 ranks");
    assert_refused(
        weft_check_strategy_options(&(weft_strategy_options){.ranks = 1, .micro_batches = 4097}),
        "to 4096");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(a_block_sums_twice_forward_and_twice_backward),
        builder_test(each_axis_divides_arithmetic_and_variables),
        builder_test(shard_optimizer_needs_no_more_memory_than_split_weights),
        builder_test(stages_are_even_beside_a_large_output_layer),
        builder_test(convolutions_and_tables_are_split_too),
        builder_test(a_sharded_table_is_never_gathered),
        builder_test(gpus_count_a_tables_rows_where_that_pays),
        builder_test(groups_of_heads_stay_split),
        builder_test(a_tied_table_takes_any_strategy),
        builder_test(gradients_are_summed_over_ranks_once_a_step),
        builder_test(a_window_shards_the_updates_and_hoists_them),
        builder_test(a_stage_has_few_micro_batches_in_flight),
        builder_test(the_verifier_finds_what_does_not_match),
        builder_test(the_search_leaves_data_parallelism_where_it_loses),
        builder_test(the_search_fits_the_memory_or_says_what_would),
        builder_test(a_gpu_pipeline_is_eager_if_that_fits),
        builder_test(stages_are_cut_by_the_machines_rates),
        builder_test(prefetching_cannot_deadlock),
        builder_test(the_search_never_cuts_batch_statistics),
        builder_test(ranks_and_micro_batches_have_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
