/* Random graphs give on the test device, on the job's ranks, what they give on one rank's CPU. Each
 * runs for four steps, so that it is launched, captured and replayed. */
#include <math.h>

#include "coordinator/partition/partition.h"
#include "core/random.h"
#include "ops/ops.h"
#include "tests/api/random_graph.h"
#include "tests/api/workers.h"
#include "tests/streams/device/device.h"
#include "tests/support/building.h"

enum {
    STEPS = 4,
    GRAPHS = 20,
    ELEMENTWISE_NODES = 80
};

typedef struct trial {
    weft_comm *comm;
    void (*build)(weft_builder *b, uint64_t seed, int64_t samples);
    test_counts counts; /* over all its graphs */
} trial;

/* On the CPU of this rank alone if `comm` is NULL. */
static const weft_program *start(weft_arena *arena, const trial *t, weft_comm *comm,
                                 uint64_t seed) {
    weft_builder *b = new_builder(arena, NULL);
    int64_t samples = 1 + (int64_t)(seed % 7);
    weft_plan *plan = weft_builder_alloc(b, 1, sizeof *plan);
    t->build(b, seed, samples);
    assert_ok(weft_partition(b->graph, samples, comm ? weft_comm_size(comm) : 1, plan));

    weft_worker *worker = open_test_worker(arena, comm, seed);
    weft_program *program;
    assert_ok(weft_worker_bind(worker, plan, false, &program));
    assert_ok(weft_worker_load(worker));
    assert_ok(weft_worker_connect(worker));
    return program;
}

static void take_step(const weft_program *program, uint64_t key) {
    for (const weft_port *x = program->inputs; x < program->inputs + program->input_count; x++) {
        int64_t first = x->first_row * weft_shape_span(&x->tensor.shape, 1, x->tensor.shape.rank);
        for (int64_t i = 0; i < weft_shape_count(&x->tensor.shape); i++)
            ((double *)x->tensor.data)[i] = random_number(key, first + i);
    }
    assert_ok(weft_program_run(program));
}

static double element(const weft_tensor *x, int64_t index) {
    double value;
    weft_convert(&value, WEFT_F64, (char *)x->data + (size_t)index * weft_dtype_size(x->dtype),
                 x->dtype, 1);
    return value;
}

static void compare(uint64_t seed, const weft_tensor *found, const weft_tensor *expected) {
    assert_true(weft_shape_equal(&found->shape, &expected->shape));
    assert_int_equal(found->device.kind, WEFT_CPU);
    for (int64_t i = 0; i < weft_shape_count(&found->shape); i++) {
        double a = element(found, i), b = element(expected, i);
        if (!(fabs(a - b) <= 1e-8 * (1 + fabs(b))))
            give_up("graph %d: element %d is %g, but %g on the CPU", (int)seed, (int)i, a, b);
    }
}

static void run_trial(trial *t) {
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        weft_arena arena = {0};
        const weft_program *expected = start(&arena, t, NULL, seed);
        const weft_program *found = start(&arena, t, t->comm, seed);
        assert_int_equal(found->output_count, expected->output_count);
        for (uint64_t step = 0; step < STEPS; step++) {
            take_step(expected, seed * STEPS + step);
            take_step(found, seed * STEPS + step);
            for (int i = 0; i < found->output_count; i++)
                compare(seed, &found->outputs[i].tensor, &expected->outputs[i].tensor);
        }
        const test_counts *counts = test_device_counts();
        t->counts.replays += counts->replays;
        t->counts.chains += counts->chains;
        t->counts.nccl_launches += counts->nccl_launches;
        t->counts.nccl_captured += counts->nccl_captured;
        weft_arena_release(&arena);
    }
}

/* Under NCCL every step is captured whole, also one that merges selected rows. So each exchange is
 * launched once, and then captured. */
static void random_graphs(void **state) {
    trial t = {*state, .build = build_random_graph};
    run_trial(&t);
    assert_true(t.counts.replays >= GRAPHS);
#ifdef WEFT_WITH_NCCL
    if (weft_comm_size(t.comm) > 1) {
        assert_true(t.counts.nccl_captured > GRAPHS);
        assert_true(t.counts.nccl_launches == 2 * t.counts.nccl_captured);
    }
#endif
}

/* Rounding cannot tip its comparisons and casts: they are of the input, or of what is exact. */
static weft_value *elementwise(weft_builder *b, uint64_t choice, weft_value *input, weft_value *x,
                               weft_value *y) {
    weft_value *below = weft_binary(b, WEFT_LESS, input, weft_scalar_like(b, x, 0.25));
    weft_value *odd = weft_cast(b, weft_unary(b, WEFT_FLOOR, input), WEFT_BOOL);
    switch (choice % 9) {
    case 0:
        return weft_unary_with(b, WEFT_HARD_SIGMOID, weft_sub(b, x, y), 0.3, 0.4);
    case 1:
        return weft_select(b, weft_not(b, below), x, y);
    case 2:
        return weft_mul(b, x, weft_cast(b, weft_binary(b, WEFT_MIN, below, odd), WEFT_F64));
    case 3:
        return weft_unary(b, WEFT_TANH, weft_sum(b, WEFT_VALUES(x, x, x)));
    case 4:
        return weft_mean(b, x, 1 << (1 + choice / 9 % 2));
    case 5:
        return weft_broadcast(b, x, input->shape);
    case 6:
        return weft_add(b, x, weft_cast(b, weft_cast(b, input, WEFT_F32), WEFT_F64));
    default:
        return weft_unary(b, WEFT_SIN, weft_mul(b, x, y));
    }
}

/* Long chains that branch, broadcast and mix types, with their gradients: they reach each limit. */
static void build_elementwise_graph(weft_builder *b, uint64_t seed, int64_t samples) {
    weft_value *input = weft_input(b, "x", WEFT_F64, WEFT_SHAPE(samples, 2, 3));
    weft_value *w = weft_variable(b, "w", WEFT_F64, WEFT_SHAPE(3), (weft_source){0});
    weft_value *values[ELEMENTWISE_NODES] = {weft_add(b, input, w)}, *gradient;
    for (uint64_t n = 1; n < ELEMENTWISE_NODES; n++) {
        uint64_t bits = weft_random_bits(seed, n);
        values[n] = elementwise(b, bits >> 32, input, values[n - 1], values[bits % n]);
        if (bits % 11 == 0)
            weft_mark_output(b, "between", values[n]);
    }
    weft_mark_output(b, "a comparison", weft_not(b, weft_binary(b, WEFT_LESS, input, w)));
    weft_value *loss = weft_reduce_all(b, WEFT_REDUCE_SUM, values[ELEMENTWISE_NODES - 1]);
    weft_mark_output(b, "loss", loss);
    weft_differentiate(b, loss, weft_scalar_like(b, loss, 1), &w, 1, weft_sum, &gradient);
    weft_mark_output(b, "gradient", gradient);
    finish_graph(b);
}

static void fused_chains(void **state) {
    trial t = {*state, .build = build_elementwise_graph};
    run_trial(&t);
    assert_true(t.counts.chains > GRAPHS);
}

int main(void) {
    weft_comm *comm;
    assert_ok(weft_comm_open(true, &comm));
    const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(random_graphs, comm),
                                       cmocka_unit_test_prestate(fused_chains, comm)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        weft_comm_abort(comm, 1);
    weft_comm_close(comm);
    return failures;
}
