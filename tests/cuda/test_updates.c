/* Clipping, updates and the weights' bfloat16 copies on a GPU, or on the stand-in. */
#include "core/bf16.h"
#include "ops/fused/squared_norm.h"
#include "ops/ops.h"
#include "ops/training/update.h"
#include "proto/plan.h"
#include "tests/cuda/training.h"

enum {
    HEIGHT = 5,
    PADDED_HEIGHT = 8,
    WIDTH = 3,
    TENSORS = 120, /* more than a launch takes */
};

static weft_comm *job;

/* Outputs the copy of "w" that a product would read, padded to `height` rows. */
static weft_value *show_copy(weft_builder *b, int64_t height) {
    weft_value *w = float_variable(b, "w", WEFT_SHAPE(HEIGHT, WIDTH));
    weft_value *copy = weft_pad(b, weft_cast(b, w, WEFT_BF16), 0, 0, height - HEIGHT);
    weft_mark_output(b, "copy", weft_cast(b, copy, WEFT_F32));
    return w;
}

/* The step number is an input. The gradient is padded too. */
static void update(weft_builder *b, weft_value *w, weft_value *padded) {
    weft_value *gradient = weft_slice(b, padded, 0, 0, HEIGHT, 1);
    weft_optimizer sgd = {.update = {WEFT_OPTIMIZER_SGD, .momentum = 0.5}};
    weft_build_updates(b, &sgd, weft_input(b, WEFT_LEARNING_RATE_INPUT, WEFT_F64, (weft_shape){0}),
                       weft_input(b, WEFT_STEP_INPUT, WEFT_I64, (weft_shape){0}), &w, &gradient, 1,
                       NULL);
    finish_graph(b);
}

static training train_with_copy(weft_builder *b) {
    weft_value *w = show_copy(b, PADDED_HEIGHT);
    update(b, w, float_input(b, "gradient", WEFT_SHAPE(PADDED_HEIGHT, WIDTH)));
    return start_training(b->graph, PADDED_HEIGHT, true, NULL, ONE_RANK);
}

/* Runs a program, which must see the weight as it was before. Returns whether that changed. */
static bool step_sees_the_weight(const training *t, int64_t step) {
    const float *before = contents_of(t, "w");
    feed(t, step, 1);
    assert_ok(weft_program_run(t->program));
    const weft_tensor *copy = &t->program->outputs[0].tensor;
    for (int i = 0; i < weft_shape_count(&copy->shape); i++) {
        weft_bf16 rounded = {0};
        float expected;
        if (i < HEIGHT * WIDTH)
            weft_convert(&rounded, WEFT_BF16, before + i, WEFT_F32, 1);
        weft_convert(&expected, WEFT_F32, &rounded, WEFT_BF16, 1);
        assert_true(((const float *)copy->data)[i] == expected);
    }
    const float *after = contents_of(t, "w");
    bool changed = false;
    for (int i = 0; i < HEIGHT * WIDTH; i++)
        changed = changed || after[i] != before[i];
    return changed;
}

static void the_update_writes_a_padded_copy(void **state) {
    training t = train_with_copy(*state);
    assert_int_equal(t.program->instruction_count, 2); /* the output's cast, and the update */
    for (int64_t step = 1; step <= 4; step++)
        assert_true(step_sees_the_weight(&t, step));
}

static void a_copy_follows_a_skipped_step_and_a_new_value(void **state) {
    training t = train_with_copy(*state);
    assert_true(step_sees_the_weight(&t, 1));
    assert_false(step_sees_the_weight(&t, 0));
    assert_true(step_sees_the_weight(&t, 2));
    float *w = contents_of(&t, "w");
    w[HEIGHT * WIDTH - 1] = 7;
    assert_ok(weft_variable_store(t.worker, t.arena, weft_worker_find_variable(t.worker, "w"), w));
    assert_true(step_sees_the_weight(&t, 3));
}

/* The second of them wants more padding than the copy has. */
static void later_plans_see_each_update(void **state) {
    training t = train_with_copy(*state), later[] = {t, t};
    for (int i = 0; i < WEFT_COUNT_OF(later); i++) {
        weft_builder *b = new_builder(t.arena, NULL);
        weft_plan *plan = weft_builder_alloc(b, 1, sizeof *plan);
        show_copy(b, i ? 100 * PADDED_HEIGHT : PADDED_HEIGHT);
        finish_graph(b);
        assert_ok(weft_partition(b->graph, 1, 1, plan));
        assert_ok(weft_worker_branch(t.arena, t.worker, &later[i].worker));
        assert_ok(weft_worker_bind(later[i].worker, plan, false, &later[i].program));
        assert_ok(weft_worker_load(later[i].worker));
        assert_int_equal(count_executors(later[i].program, &weft_op_pad), i);
        later[i].worker = t.worker;
    }
    for (int64_t step = 1; step <= 3; step++) {
        assert_true(step_sees_the_weight(&t, step));
        assert_false(step_sees_the_weight(&later[0], step));
        assert_false(step_sees_the_weight(&later[1], step));
    }
}

/* The weight is so small that the first rank updates all of it. */
static void a_copy_follows_a_sharded_update(void **state) {
    weft_builder *b = *state;
    int ranks = weft_comm_size(job);
    weft_value *w = show_copy(b, PADDED_HEIGHT);
    weft_value *x = float_input(b, "x", WEFT_SHAPE(4, PADDED_HEIGHT, WIDTH));
    update(
        b, w,
        weft_reshape(b, weft_reduce(b, WEFT_REDUCE_SUM, x, 1), WEFT_SHAPE(PADDED_HEIGHT, WIDTH)));
    weft_strategy strategy = {{{ranks, 1, 1}}, 1, .shard = WEFT_SHARD_OPTIMIZER};
    training t = start_training(b->graph, 4, true, job, strategy);
    assert_int_equal(weft_worker_find_variable(t.worker, "w@STATE0")->flat_shard_of != NULL,
                     ranks > 1);
    for (int64_t step = 1; step <= 4; step++)
        assert_true(step_sees_the_weight(&t, step));
}

/* Dense tensors, of which one has several chunks and most end within a pack, and some tables. */
static void clipping_takes_one_norm_of_all_gradients(void **state) {
    weft_builder *b = *state;
    weft_value *ids = weft_input(b, "ids", WEFT_I64, WEFT_SHAPE(4)), *terms[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        weft_shape shape = i == 70 ? WEFT_SHAPE(40001) : WEFT_SHAPE(HEIGHT, 1 + i % 9);
        weft_value *w = float_variable(b, numbered(b, "w", i), shape);
        terms[i] = weft_reduce_all(b, WEFT_REDUCE_SQUARES, i < 9 ? weft_gather(b, w, ids, 0) : w);
    }
    weft_optimizer adamw = {{WEFT_OPTIMIZER_ADAMW, 0, 0.1, 0.9, 0.99, .epsilon = 1e-2},
                            .clip_norm = 2};
    complete_training(b, weft_sum(b, terms, TENSORS), &adamw);
    training gpu = start_training(b->graph, 4, true, NULL, ONE_RANK);
    training cpu = start_training(b->graph, 4, false, NULL, ONE_RANK);
    assert_int_equal(count_executors(gpu.program, &weft_op_squared_norm), 1);
    assert_int_equal(count_executors(gpu.program, &weft_op_reduce), TENSORS); /* the loss's */
    assert_int_equal(count_executors(gpu.program, &weft_op_fault_flag), 1);
    compare_training(&gpu, &cpu, HEIGHT);
}

static void running_averages_share_launches(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 3)), *sums[3];
    weft_mark_output(b, "loss", weft_reduce_all(b, WEFT_REDUCE_SUM, x));
    for (int axes = 0; axes < WEFT_COUNT_OF(sums); axes++)
        sums[axes] = weft_reduce(b, WEFT_REDUCE_SUM, x, 1 + axes);
    for (int i = 0; i < TENSORS; i++)
        weft_running_average(b, float_variable(b, numbered(b, "mean", i), sums[i % 3]->shape),
                             sums[i % 3], i < 100 ? 0.9 : 0.5);
    finish_graph(b);
    training gpu = start_training(b->graph, 2, true, NULL, ONE_RANK);
    training cpu = start_training(b->graph, 2, false, NULL, ONE_RANK);
    compare_training(&gpu, &cpu, 1);
}

/* As when a model calls one batch norm twice. */
static void an_average_is_moved_twice_in_order(void **state) {
    weft_builder *b = *state;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(2, 3));
    weft_value *sum = weft_reduce(b, WEFT_REDUCE_SUM, x, 1);
    weft_value *squares = weft_reduce(b, WEFT_REDUCE_SQUARES, x, 1);
    weft_value *mean = float_variable(b, "mean", sum->shape);
    weft_mark_output(b, "loss", weft_reduce_all(b, WEFT_REDUCE_SUM, x));
    weft_running_average(b, mean, sum, 0.5);
    weft_running_average(b, mean, squares, 0.5);
    finish_graph(b);
    training gpu = start_training(b->graph, 2, true, NULL, ONE_RANK);
    training cpu = start_training(b->graph, 2, false, NULL, ONE_RANK);
    compare_training(&gpu, &cpu, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(the_update_writes_a_padded_copy),
        builder_test(a_copy_follows_a_skipped_step_and_a_new_value),
        builder_test(later_plans_see_each_update),
        builder_test(a_copy_follows_a_sharded_update),
        builder_test(clipping_takes_one_norm_of_all_gradients),
        builder_test(running_averages_share_launches),
        builder_test(an_average_is_moved_twice_in_order),
    };
    return run_on_all_ranks(tests, WEFT_COUNT_OF(tests), &job);
}
