/* Random graphs give on the job's ranks what they give on one. */
#include <math.h>

#include "coordinator/partition/partition.h"
#include "devices/cpu/cpu.h"
#include "ops/exchange.h"
#include "proto/plan.h"
#include "tests/api/random_graph.h"
#include "tests/support/building.h"
#include "worker/worker.h"

enum {
    GRAPHS = 300
};

/* On all ranks of `comm`, or on this one alone if it is NULL. */
static const weft_program *run_graph(weft_arena *arena, weft_comm *comm, uint64_t seed,
                                     int *gathers) {
    weft_builder *b = new_builder(arena, NULL);
    int64_t samples = 1 + (int64_t)(seed % 7);
    weft_plan plan, *received = weft_builder_alloc(b, 1, sizeof *received);
    weft_bytes bytes;
    build_random_graph(b, seed, samples);
    assert_ok(weft_partition(b->graph, samples, comm ? weft_comm_size(comm) : 1, &plan));
    assert_ok(weft_plan_encode(arena, &plan, &bytes));
    assert_ok(weft_plan_decode(arena, bytes, received));
    *gathers += count_nodes(&plan.graph, &weft_op_all_gather) > 0;

    weft_device device;
    weft_worker *worker;
    weft_program *program;
    assert_ok(weft_cpu_device_open(arena, 1, true, &device));
    assert_ok(weft_worker_open(arena, &device, comm, &worker));
    assert_ok(weft_worker_bind(worker, received, false, &program));
    assert_ok(weft_worker_load(worker));
    const weft_port *x = &program->inputs[0];
    int64_t first = x->first_row * weft_shape_span(&x->tensor.shape, 1, x->tensor.shape.rank);
    for (int64_t i = 0; i < weft_shape_count(&x->tensor.shape); i++)
        ((double *)x->tensor.data)[i] = random_number(seed, first + i);
    assert_ok(weft_program_run(program));
    return program;
}

static void compare(uint64_t seed, const weft_port *found, const weft_port *expected) {
    const double *a, *b;
    assert_ok(weft_tensor_access(&found->tensor, &a));
    assert_ok(weft_tensor_access(&expected->tensor, &b));
    assert_true(weft_shape_equal(&found->tensor.shape, &expected->tensor.shape));
    for (int64_t i = 0; i < weft_shape_count(&found->tensor.shape); i++)
        if (!(fabs(a[i] - b[i]) <= 1e-8 * (1 + fabs(b[i]))))
            give_up("graph %d: %s[%d] is %g, but %g on one rank", (int)seed, found->name, (int)i,
                    a[i], b[i]);
}

static void every_graph_equals_one_rank(void **state) {
    weft_comm *comm = *state;
    int gathers = 0;
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        weft_arena arena = {0};
        const weft_program *alone = run_graph(&arena, NULL, seed, &gathers);
        const weft_program *together = run_graph(&arena, comm, seed, &gathers);
        assert_int_equal(together->output_count, alone->output_count);
        for (int i = 0; i < alone->output_count; i++)
            compare(seed, &together->outputs[i], &alone->outputs[i]);
        weft_arena_release(&arena);
    }
    assert_int_equal(gathers > GRAPHS / 2, weft_comm_size(comm) > 1);
}

int main(void) {
    weft_comm *comm;
    assert_ok(weft_comm_open(true, &comm));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_graph_equals_one_rank, comm)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        weft_comm_abort(comm, 1);
    weft_comm_close(comm);
    return failures;
}
