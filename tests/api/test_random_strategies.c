/* Random graphs train under random strategies of the job's ranks as they do on one. */
#include <math.h>
#include <stdlib.h>

#include "coordinator/partition/partition.h"
#include "coordinator/search/search.h"
#include "coordinator/verify_exchanges.h"
#include "core/random.h"
#include "ops/exchange.h"
#include "proto/plan.h"
#include "tests/api/random_graph.h"
#include "tests/api/workers.h"
#include "tests/support/building.h"

enum {
    GRAPHS = 60,
    STEPS = 3 /* a device with streams launches, captures and replays */
};

typedef struct trained {
    weft_worker *worker;
    double losses[STEPS];
} trained;

static weft_strategy random_strategy(uint64_t seed, int ranks) {
    weft_strategy strategy = {{{1, 1, 1}},
                              1 + (int)(weft_random_bits(seed, 100) % 3),
                              (weft_shard)(1 + weft_random_bits(seed, 101) % 3),
                              .hoists_updates = weft_random_bits(seed, 102) % 2,
                              .has_window = weft_random_bits(seed, 103) % 2,
                              .splits_weights = weft_random_bits(seed, 104) % 2,
                              .prefetches = weft_random_bits(seed, 105) % 2};
    for (int factor = 2; ranks > 1; factor++)
        for (; ranks % factor == 0; ranks /= factor)
            strategy.mesh.sizes[weft_random_bits(seed, (uint64_t)ranks) % WEFT_MESH_AXES] *= factor;
    return strategy;
}

/* On all ranks of `comm`, or on this one alone if it is NULL. */
static trained train(weft_arena *arena, weft_comm *comm, const weft_plan *plan, uint64_t seed) {
    weft_plan *received = weft_arena_alloc(arena, 1, sizeof *received);
    weft_bytes bytes;
    weft_program *program;
    trained result;
    assert_ok(weft_plan_encode(arena, plan, &bytes));
    assert_ok(weft_plan_decode(arena, bytes, received));
    result.worker = open_test_worker(arena, comm, seed);
    if (comm)
        assert_ok(weft_worker_join(result.worker, &plan->mesh));
    assert_ok(weft_worker_bind(result.worker, received, false, &program));
    assert_ok(weft_worker_load(result.worker));
    assert_ok(weft_worker_connect(result.worker));
    for (int step = 0; step < STEPS; step++) {
        for (const weft_port *x = program->inputs; x < program->inputs + program->input_count; x++)
            for (int64_t i = 0; i < weft_shape_count(&x->tensor.shape); i++)
                ((double *)x->tensor.data)[i] =
                    random_number(seed + (uint64_t)step, x->first_row * 6 + i);
        assert_ok(weft_program_run(program));
        result.losses[step] = *(const double *)program->outputs[0].tensor.data;
    }
    return result;
}

static void expect_near(const char *strategy, uint64_t seed, const char *what, double found,
                        double expected) {
    if (!(fabs(found - expected) <= 1e-9 + 1e-7 * fabs(expected)))
        give_up("graph %d with %s: %s has %g, but %g on one rank", (int)seed, strategy, what, found,
                expected);
}

/* Each element of each variable must have one primary holder. */
static void compare(weft_arena *arena, weft_comm *comm, const char *strategy, uint64_t seed,
                    const trained *found, const trained *expected) {
    int64_t missing = 0;
    for (int step = 0; step < STEPS; step++)
        expect_near(strategy, seed, "the loss", found->losses[step], expected->losses[step]);
    for (int v = 0; v < weft_worker_variable_count(expected->worker); v++) {
        const weft_local_variable *whole = weft_worker_variable_at(expected->worker, v);
        const weft_local_variable *held = weft_worker_find_variable(found->worker, whole->name);
        void *all, *share;
        missing += weft_comm_rank(comm) ? 0 : weft_shape_count(&whole->shape);
        if (!held)
            continue;
        weft_element_range range = weft_variable_range(found->worker, held);
        missing -= held->primary ? weft_share_count(&held->share) : 0;
        assert_ok(weft_variable_view(expected->worker, arena, whole, true, &all));
        assert_ok(weft_variable_view(found->worker, arena, held, true, &share));
        for (int64_t i = range.first; i < range.end; i++)
            expect_near(strategy, seed, held->name, ((double *)share)[i - range.first],
                        ((double *)all)[weft_share_index(&held->share, i)]);
    }
    uint64_t ticket;
    weft_span span = {&missing, 1};
    assert_ok(weft_comm_all_reduce_start(comm, &span, 1, WEFT_I64, &ticket));
    assert_ok(weft_comm_wait(comm, ticket));
    assert_int_equal(missing, 0);
}

static bool has_statistics(const weft_graph *graph) {
    for (int i = 0; i < graph->value_count; i++)
        if (graph->values[i]->counts_samples)
            return true;
    return false;
}

/* Returns whether the plan had micro-batches. */
static bool check_graph(weft_arena *arena, weft_comm *comm, uint64_t seed) {
    weft_builder *b = new_builder(arena, NULL);
    int64_t samples = 1 + (int64_t)(seed % 7), exchanges;
    weft_strategy strategy = random_strategy(seed, weft_comm_size(comm));
    weft_plan alone, plan;
    build_random_step(b, seed, samples, seed % 2);
    strategy.micro_batches = has_statistics(b->graph) ? 1 : strategy.micro_batches;
    weft_status status = weft_partition_as(arena, b->graph, samples, &strategy,
                                           &(weft_placement_table){.arena = arena}, &plan);
    if (status) {
        assert_refused(status, "combines the samples");
        strategy.micro_batches = 1;
        assert_ok(weft_partition_as(arena, b->graph, samples, &strategy,
                                    &(weft_placement_table){.arena = arena}, &plan));
    }
    assert_ok(weft_verify_exchanges(&plan, &exchanges));
    assert_ok(weft_partition(b->graph, samples, 1, &alone));
    trained expected = train(arena, NULL, &alone, seed), found = train(arena, comm, &plan, seed);
    compare(arena, comm, weft_describe_strategy(&strategy).text, seed, &found, &expected);
    return plan.micro_batches > 1;
}

/* $WEFT_RANDOM_GRAPHS asks for a longer search. */
static void every_strategy_equals_one_rank(void **state) {
    const char *asked = getenv("WEFT_RANDOM_GRAPHS");
    uint64_t count = asked ? strtoull(asked, NULL, 10) : GRAPHS, accumulated = 0;
    for (uint64_t seed = 0; seed < count; seed++) {
        weft_arena arena = {0};
        accumulated += check_graph(&arena, *state, seed + 1000 * (uint64_t)weft_comm_size(*state));
        weft_arena_release(&arena);
    }
    assert_true(accumulated > count / 8);
}

int main(void) {
    weft_comm *comm;
    assert_ok(weft_comm_open(true, &comm));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_strategy_equals_one_rank, comm)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        weft_comm_abort(comm, 1);
    weft_comm_close(comm);
    return failures;
}
