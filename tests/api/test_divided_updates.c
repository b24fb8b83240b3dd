/* Ranks that divide an update among them get what one rank gets. */
#include <math.h>

#include "coordinator/partition/partition.h"
#include "ops/ops.h"
#include "ops/training/update.h"
#include "tests/api/workers.h"
#include "tests/support/building.h"

enum {
    SAMPLES = 5,
    WIDTH = 50021 /* several of the window's chunks, and no multiple of anything */
};

/* Adam on the sum of sin(x - w). If the samples are not split, nothing is exchanged. */
static weft_program *bind_step(weft_arena *arena, weft_worker *worker, int ranks, bool split) {
    weft_builder *b = new_builder(arena, NULL);
    weft_value *x = weft_input(b, "x", WEFT_F64, WEFT_SHAPE(SAMPLES, WIDTH)), *gradient;
    weft_value *w =
        weft_variable(b, "w", WEFT_F64, WEFT_SHAPE(WIDTH), (weft_source){.kind = WEFT_FROM_ZEROS});
    weft_value *loss =
        weft_reduce_all(b, WEFT_REDUCE_SUM, weft_unary(b, WEFT_SIN, weft_sub(b, x, w)));
    weft_optimizer adam = {
        .update = {WEFT_OPTIMIZER_ADAM, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1}};
    weft_mark_output(b, "loss", loss);
    weft_differentiate(b, loss, weft_scalar_like(b, loss, 1), &w, 1, weft_sum, &gradient);
    weft_build_updates(b, &adam, weft_scalar(b, WEFT_F64, 0.1), weft_scalar(b, WEFT_I64, 1), &w,
                       &gradient, 1);
    finish_graph(b);
    weft_plan *plan = weft_arena_alloc(arena, 1, sizeof *plan);
    weft_program *program;
    assert_ok(weft_partition(b->graph, split ? SAMPLES : 0, ranks, plan));
    assert_ok(weft_worker_bind(worker, plan, false, &program));
    return program;
}

static weft_worker *train(weft_arena *arena, weft_comm *comm) {
    int ranks = comm ? weft_comm_size(comm) : 1;
    weft_worker *worker = open_test_worker(arena, comm, 0);
    if (comm)
        assert_ok(weft_worker_join(worker, &(weft_mesh){{ranks, 1, 1}}));
    weft_program *divided = bind_step(arena, worker, ranks, true);
    weft_program *steps[] = {divided, divided, bind_step(arena, worker, ranks, false), divided};
    assert_ok(weft_worker_load(worker));
    for (int step = 0; step < WEFT_COUNT_OF(steps); step++) {
        const weft_port *x = steps[step]->inputs;
        for (int64_t i = 0; i < weft_shape_count(&x->tensor.shape); i++)
            ((double *)x->tensor.data)[i] = (double)((x->first_row * WIDTH + i + step) % 97) / 16;
        assert_ok(weft_program_run(steps[step]));
    }
    return worker;
}

static void weights_and_settled_state_equal_one_ranks(void **state) {
    weft_arena arena = {0};
    weft_worker *alone = train(&arena, NULL), *together = train(&arena, *state);
    void *expected, *found;
    if (weft_comm_size(*state) > 1)
        assert_error(weft_variable_view(together, &arena,
                                        weft_worker_find_variable(together, "w@STATE0"), true,
                                        &found),
                     WEFT_FAILED, "before the ranks have settled it");
    assert_ok(weft_worker_settle(together));
    assert_int_equal(weft_worker_variable_count(together), 3);
    for (int v = 0; v < 3; v++) {
        assert_ok(
            weft_variable_view(alone, &arena, weft_worker_variable_at(alone, v), true, &expected));
        assert_ok(weft_variable_view(together, &arena, weft_worker_variable_at(together, v), true,
                                     &found));
        for (int i = 0; i < WIDTH; i++)
            assert_true(fabs(((double *)found)[i] - ((double *)expected)[i]) < 1e-12);
    }
    weft_arena_release(&arena);
}

int main(void) {
    weft_comm *comm;
    assert_ok(weft_comm_open(true, &comm));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(weights_and_settled_state_equal_one_ranks, comm)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        weft_comm_abort(comm, 1);
    weft_comm_close(comm);
    return failures;
}
