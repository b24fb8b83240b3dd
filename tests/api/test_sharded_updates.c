/* Ranks that shard an update get what one rank gets, through a window and without one. */
#include <math.h>

#include "coordinator/partition/partition.h"
#include "coordinator/step/autocast.h"
#include "devices/cpu/cpu.h"
#include "ops/ops.h"
#include "tests/support/building.h"
#include "worker/bind/packed_weights.h"
#include "worker/worker.h"

enum {
    SAMPLES = 5,
    WIDTH = 50021, /* several of the window's chunks, and no multiple of anything */
    CHANNELS = 20  /* a blocked layout pads them */
};

typedef enum step_kind {
    SPLIT,       /* the samples are split, so the gradient is a partial sum */
    WHOLE,       /* every rank has the whole gradient */
    LOOKUP_ONLY, /* the gradient is selected rows */
} step_kind;

typedef struct job {
    weft_strategy strategy;
    double clip_norm;
    bool convolves; /* oneDNN keeps that weight in a layout of its own */
    bool rounds;    /* under autocast, so the weight has a bfloat16 copy */
    bool rebinds;   /* as when the ranks have chosen different layouts */
    weft_worker *worker;
    weft_placement_table placements;
} job;

static weft_value *build_loss(weft_builder *b, const job *j, step_kind kind, weft_value **w) {
    weft_source zeros = {.kind = WEFT_FROM_ZEROS};
    weft_value *y;
    if (j->convolves) {
        weft_value *x = weft_input(b, "x", WEFT_F32, WEFT_SHAPE(SAMPLES, CHANNELS, 12, 12));
        *w = weft_variable(b, "w", WEFT_F32, WEFT_SHAPE(CHANNELS, CHANNELS, 5, 5), zeros);
        (*w)->from_weight = true;
        y = weft_conv(b, x, *w, NULL,
                      &(weft_conv_attributes){{{5, 5}, {1, 1}, .dilation = {1, 1}}, 1});
    } else {
        weft_value *x = weft_input(b, "x", WEFT_F64, WEFT_SHAPE(SAMPLES, WIDTH));
        weft_value *row = *w = weft_variable(b, "w", WEFT_F64, WEFT_SHAPE(1, WIDTH), zeros);
        if (kind == LOOKUP_ONLY)
            row = weft_gather(b, *w, weft_constant(b, WEFT_I64, WEFT_SHAPE(SAMPLES), NULL), 0);
        y = weft_sub(b, x, row);
    }
    b->site++;
    return weft_reduce_all(b, WEFT_REDUCE_SUM, weft_unary(b, WEFT_TANH, y));
}

static weft_program *bind_step(weft_arena *arena, job *j, step_kind kind) {
    weft_builder *b = new_builder(arena, NULL);
    weft_value *w, *gradient, *loss = build_loss(b, j, kind, &w);
    weft_optimizer adam = {
        .update = {WEFT_OPTIMIZER_ADAM, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1},
        .clip_norm = j->clip_norm};
    weft_mark_output(b, "loss", loss);
    weft_differentiate(b, loss, weft_scalar_like(b, loss, 1), &w, 1, weft_sum, &gradient);
    assert_int_equal(gradient->kind, kind == LOOKUP_ONLY && !j->convolves ? WEFT_ROWS : WEFT_DENSE);
    weft_build_updates(b, &adam, weft_scalar(b, WEFT_F64, 1e-4), weft_scalar(b, WEFT_I64, 1), &w,
                       &gradient, 1, NULL);
    finish_graph(b);
    if (j->rounds)
        assert_ok(weft_autocast(b->graph));
    weft_plan *plan = weft_arena_alloc(arena, 1, sizeof *plan);
    weft_program *program;
    assert_ok(weft_partition_as(arena, b->graph, kind == WHOLE ? 0 : SAMPLES, &j->strategy,
                                &j->placements, plan));
    assert_ok(weft_graph_verify(&plan->graph));
    assert_ok(weft_worker_bind(j->worker, plan, false, &program));
    if (j->rebinds)
        assert_ok(weft_worker_bind(j->worker, plan, true, &program));
    return program;
}

static void run_step(const weft_program *program, int step) {
    const weft_tensor *x = &program->inputs->tensor;
    int64_t first = program->inputs->first_row * weft_shape_span(&x->shape, 1, x->shape.rank);
    for (int64_t i = 0; i < weft_shape_count(&x->shape); i++) {
        double number = (double)((first + i + step) % 97) / 97;
        weft_convert((char *)x->data + (size_t)i * weft_dtype_size(x->dtype), x->dtype, &number,
                     WEFT_F64, 1);
    }
    assert_ok(weft_program_run(program));
}

/* Reads a rank's range of a variable and stores it again, as a checkpoint and a resume would. */
static double *read_and_restore(weft_arena *arena, weft_worker *worker, const char *name) {
    const weft_local_variable *variable = weft_worker_find_variable(worker, name);
    weft_element_range range = weft_variable_range(worker, variable);
    int64_t count = range.end - range.first;
    double *numbers = weft_arena_alloc(arena, count, sizeof *numbers);
    void *contents;
    assert_ok(weft_variable_view(worker, arena, variable, true, &contents));
    weft_convert(numbers, WEFT_F64, contents, variable->dtype, count);
    assert_ok(weft_variable_view(worker, arena, variable, false, &contents));
    weft_convert(contents, variable->dtype, numbers, WEFT_F64, count);
    assert_ok(weft_variable_store(worker, arena, variable, contents));
    return numbers;
}

static void expect_current_copy(weft_arena *arena, const weft_worker *worker) {
    const weft_local_variable *w = weft_worker_find_variable(worker, "w"),
                              *copy = weft_bf16_copy(w);
    assert_non_null(copy);
    size_t bytes = weft_operand_bytes(&copy->operand);
    weft_bf16 *rounded = weft_arena_alloc(arena, 1, bytes);
    weft_convert(rounded, WEFT_BF16, w->operand.tensor.data, WEFT_F32,
                 (int64_t)(bytes / sizeof *rounded));
    assert_memory_equal(copy->operand.tensor.data, rounded, bytes);
}

static void train(weft_arena *arena, weft_comm *comm, job *j) {
    weft_device device;
    j->strategy.mesh = (weft_mesh){{comm ? weft_comm_size(comm) : 1, 1, 1}};
    j->strategy.micro_batches = 1;
    j->placements.arena = arena;
    /* With a weight that is row-major, only portable kernels read a kept copy. */
    bool portable = j->rounds && j->strategy.shard == WEFT_SHARD_OPTIMIZER;
    assert_ok(weft_cpu_device_open(arena, 1, portable, &device));
    assert_ok(weft_worker_open(arena, &device, comm, &j->worker));
    if (comm)
        assert_ok(weft_worker_join(j->worker, &j->strategy.mesh));
    weft_program *split = bind_step(arena, j, SPLIT);
    weft_program *steps[] = {split, bind_step(arena, j, WHOLE), bind_step(arena, j, LOOKUP_ONLY),
                             split};
    assert_ok(weft_worker_load(j->worker));
    for (int step = 0; step < WEFT_COUNT_OF(steps); step++) {
        run_step(steps[step], step);
        if (j->rounds)
            expect_current_copy(arena, j->worker);
        (void)read_and_restore(arena, j->worker, "w@STATE0");
    }
}

static void expect_one_ranks_result(weft_comm *comm, job together) {
    static const char *const names[] = {"w", "w@STATE0", "w@STATE1"};
    weft_arena arena = {0};
    job alone = {.clip_norm = together.clip_norm,
                 .convolves = together.convolves,
                 .rounds = together.rounds};
    double relative = together.rounds ? 1e-2 : together.convolves ? 1e-4 : 0;
    train(&arena, NULL, &alone);
    train(&arena, comm, &together);
    const weft_local_variable *state = weft_worker_find_variable(together.worker, "w@STATE1");
    size_t whole = weft_operand_bytes(&weft_worker_find_variable(together.worker, "w")->operand);
    assert_true(weft_operand_bytes(&state->operand) <= whole / (size_t)weft_comm_size(comm) + 128);
    for (int v = 0; v < WEFT_COUNT_OF(names); v++) {
        const double *expected = read_and_restore(&arena, alone.worker, names[v]);
        const double *found = read_and_restore(&arena, together.worker, names[v]);
        weft_element_range range = weft_variable_range(
            together.worker, weft_worker_find_variable(together.worker, names[v]));
        for (int64_t i = range.first; i < range.end; i++)
            assert_true(fabs(found[i - range.first] - expected[i]) <=
                        relative * fabs(expected[i]) + 1e-12);
    }
    weft_arena_release(&arena);
}

static void updates_through_a_window(void **state) {
    weft_strategy window = {.shard = WEFT_SHARD_NONE, .hoists_updates = true, .has_window = true};
    expect_one_ranks_result(*state, (job){window, .convolves = false});
    expect_one_ranks_result(*state, (job){window, .convolves = true});
    expect_one_ranks_result(*state, (job){window, .convolves = true, .rebinds = true});
    expect_one_ranks_result(*state, (job){window, .convolves = true, .rounds = true});
}

static void updates_in_three_nodes(void **state) {
    weft_strategy sharded = {.shard = WEFT_SHARD_OPTIMIZER};
    expect_one_ranks_result(*state, (job){sharded, .convolves = false});
    expect_one_ranks_result(*state, (job){sharded, .convolves = true});
    expect_one_ranks_result(*state, (job){sharded, .convolves = true, .rounds = true});
    sharded.has_window = true;
    expect_one_ranks_result(*state, (job){sharded, .clip_norm = 0.5});
}

static void a_window_that_is_planned_but_missing(void **state) {
    updates_through_a_window(state);
}

int main(void) {
    weft_comm *shared, *by_messages;
    assert_ok(weft_comm_open(true, &shared));
    assert_ok(weft_comm_open(false, &by_messages));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(updates_through_a_window, shared),
        cmocka_unit_test_prestate(updates_in_three_nodes, shared),
        cmocka_unit_test_prestate(a_window_that_is_planned_but_missing, by_messages)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        weft_comm_abort(shared, 1);
    weft_comm_close(by_messages);
    weft_comm_close(shared);
    return failures;
}
