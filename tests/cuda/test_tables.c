/* Training tables on a GPU, or on the stand-in, against one rank's CPU. It also runs on several
 * ranks, which exchange through the host. */
#include "core/bf16.h"
#include "ops/fused/tables.h"
#include "ops/ops.h"
#include "tests/cuda/training.h"

enum {
    MOST_TABLES = 34, /* more than a launch takes */
};

static const weft_optimizer adagrad = {.update = {WEFT_OPTIMIZER_ADAGRAD, .epsilon = 1}};
static const weft_optimizer adam = {{WEFT_OPTIMIZER_ADAM, 0, 0, 0.9, 0.99, .epsilon = 1},
                                    .clip_norm = 5};
static weft_comm *job;

typedef struct model {
    int tables;
    int64_t samples, height, width;
    bool has_bags, rounds;
} model;

/* Bags of 0 to 3 ids, with one id left over, and for odd tables with weights of which some are 0.
 * All ranks have all of the ids. */
static weft_value *look_up_bags(weft_builder *b, const model *m, weft_value *table, int number) {
    int64_t *spans = weft_builder_alloc(b, 2 * m->samples, sizeof *spans), length = 0;
    for (int64_t bag = 0; bag < m->samples; bag++) {
        spans[2 * bag] = length;
        spans[2 * bag + 1] = length += (bag + number) % 4;
    }
    weft_shape shape = WEFT_SHAPE(length + 1);
    weft_value *ids = weft_input(b, numbered(b, "ids", number), WEFT_I64, shape);
    weft_value *weights = float_input(b, numbered(b, "weights", number), shape);
    ids->unbatched = weights->unbatched = true;
    return weft_weighted_bag(b, table, ids,
                             weft_constant(b, WEFT_I64, WEFT_SHAPE(m->samples, 2), spans),
                             number % 2 ? weft_unary(b, WEFT_RELU, weights) : NULL);
}

/* A dense feature, and then a row of each table, by that table's column of the ids. */
static weft_value *stack_features(weft_builder *b, const model *m) {
    weft_shape shape = WEFT_SHAPE(m->samples, 1, m->width);
    weft_value *parts[1 + MOST_TABLES] = {float_input(b, "x", shape)};
    weft_value *ids = weft_input(b, "ids", WEFT_I64, WEFT_SHAPE(m->samples, m->tables));
    for (int t = 0; t < m->tables; t++) {
        b->origin = numbered(b, "table", t);
        weft_value *table = float_variable(b, b->origin, WEFT_SHAPE(m->height + t, m->width));
        weft_value *column = weft_gather(b, ids, weft_scalar(b, WEFT_I64, t), 1);
        weft_value *rows =
            m->has_bags ? look_up_bags(b, m, table, t) : weft_gather(b, table, column, 0);
        parts[1 + t] = weft_reshape(b, rows, shape);
    }
    for (int i = 0; m->rounds && i <= m->tables; i++)
        parts[i] = weft_cast(b, parts[i], WEFT_BF16);
    return weft_concat(b, parts, 1 + m->tables, 1);
}

static void complete(weft_builder *b, weft_value *y, const weft_optimizer *optimizer) {
    weft_value *errors = weft_sub(b, y, float_input(b, "target", y->shape));
    complete_training(b, weft_reduce_all(b, WEFT_REDUCE_SQUARES, errors), optimizer);
}

static training start_on_all_ranks(const weft_graph *graph, int64_t samples, weft_shard shard) {
    weft_strategy strategy = {{{weft_comm_size(job), 1, 1}}, 1, .shard = shard};
    return start_training(graph, samples, true, job, strategy);
}

static int count_waits_for_ids(const weft_program *program) {
    int count = 0;
    for (int i = 0; i < program->instruction_count; i++) {
        const weft_kernel_def *kernel = program->instructions[i].bound->executor.kernel;
        count += kernel->needs_host && program->instructions[i].call == kernel->run;
    }
    return count;
}

/* Returns the GPU's training. */
static training train(void **state, model m, const weft_optimizer *optimizer, weft_shard shard) {
    weft_builder *b = new_builder(((weft_builder *)*state)->graph->arena, NULL);
    complete(b, stack_features(b, &m), optimizer);
    training gpu = start_on_all_ranks(b->graph, m.samples, shard);
    training cpu = start_training(b->graph, m.samples, false, NULL, ONE_RANK);
    compare_training(&gpu, &cpu, m.height);
    return gpu;
}

/* Likewise, for a model so small that its exchanges have planned sizes. */
static training check(void **state, model m, const weft_optimizer *optimizer, weft_shard shard) {
    training gpu = train(state, m, optimizer, shard);
    assert_int_equal(count_waits_for_ids(gpu.program), 0);
    return gpu;
}

/* On several ranks the exchanges of buckets come between the tables. */
static void assert_joined(training t) {
    if (weft_comm_size(job) > 1)
        return;
    assert_int_equal(count_executors(t.program, &weft_op_concat_lookups), 1);
    assert_int_equal(count_executors(t.program, &weft_op_scatter_tables), 1);
    const weft_op_def *apart[] = {&weft_op_gather, &weft_op_bag, &weft_op_scatter_rows};
    for (int i = 0; i < WEFT_COUNT_OF(apart); i++)
        assert_int_equal(count_executors(t.program, apart[i]), 0);
}

static void many_tables_share_their_launches(void **state) {
    training t = check(state, (model){MOST_TABLES, 20, 9, .width = 8}, &adagrad, WEFT_SHARD_NONE);
    assert_joined(t);
    assert_int_equal(count_executors(t.program, &weft_op_slice), 0);
}

/* In a table of three rows, long segments start and end off the edges of blocks. */
static void a_frequent_id_is_summed_in_blocks(void **state) {
    check(state, (model){2, 2100, 3, .width = 3}, &adagrad, WEFT_SHARD_NONE);
    check(state, (model){1, 700, 2000, .width = 4}, &adam, WEFT_SHARD_NONE);
}

static void bags_share_their_launches(void **state) {
    assert_joined(
        check(state, (model){3, 42, 300, 4, .has_bags = true}, &adagrad, WEFT_SHARD_NONE));
}

/* With few samples, some ranks have none. */
static void sharded_tables(void **state) {
    bool is_spread = weft_comm_size(job) > 1;
    training tall = check(state, (model){2, 20, 9000, .width = 8}, &adam, WEFT_SHARD_ALL);
    assert_int_equal(count_executors(tall.program, &weft_op_gather_share), 2 * is_spread);
    training low = check(state, (model){1, 400, 300, .width = 220}, &adagrad, WEFT_SHARD_ALL);
    assert_int_equal(count_executors(low.program, &weft_op_gather_share), 0);
    check(state, (model){1, 1, 9000, .width = 9}, &adagrad, WEFT_SHARD_ALL);
    check(state, (model){2, 10, 9000, 8, .has_bags = true}, &adagrad, WEFT_SHARD_ALL);
}

/* The host reads the ids for a merge, or for a fetch and for its gradient. Planned sizes would
 * move a row for each of the batch's ids, of which half are 0. */
static void large_exchanges_are_counted(void **state) {
    model m = {1, 300, 400, .width = 2800};
    if (weft_comm_size(job) < 3)
        return;
    for (int is_sharded = 0; is_sharded < 2; is_sharded++) {
        int64_t before = weft_comm_exchanged_bytes(job), steps = 3;
        training t = train(state, m, &adagrad, is_sharded ? WEFT_SHARD_ALL : WEFT_SHARD_NONE);
        assert_int_equal(count_waits_for_ids(t.program), 1 + is_sharded);
        assert_true(weft_comm_exchanged_bytes(job) - before <
                    steps * m.samples * m.width * (int64_t)sizeof(float) / 2);
    }
}

/* The second lookup's rows are added to the first's, or both to a dense gradient. */
static void a_table_that_is_read_again(void **state) {
    for (int is_tied = 0; is_tied < 2; is_tied++) {
        weft_builder *b = new_builder(((weft_builder *)*state)->graph->arena, NULL);
        weft_value *table = float_variable(b, "table", WEFT_SHAPE(50, 4));
        weft_value *x = weft_gather(b, table, weft_input(b, "a", WEFT_I64, WEFT_SHAPE(6, 1)), 0);
        weft_value *y = weft_gather(b, table, weft_input(b, "b", WEFT_I64, WEFT_SHAPE(6, 3)), 0);
        y = weft_mul(b, x, y);
        complete(b, is_tied ? weft_matmul(b, y, weft_move_axis(b, table, 0, 1), NULL) : y,
                 &adagrad);
        training gpu = start_on_all_ranks(b->graph, 6, WEFT_SHARD_NONE);
        training cpu = start_training(b->graph, 6, false, NULL, ONE_RANK);
        compare_training(&gpu, &cpu, 50);
    }
}

static const weft_port *input_named(const training *t, const char *name) {
    const weft_port *port = t->program->inputs;
    while (strcmp(port->name, name) != 0)
        port++;
    return port;
}

static void lookups_round_as_they_write(void **state) {
    weft_builder *b = *state;
    model m = {2, 5, 7, 4, .rounds = true};
    weft_mark_output(b, "features", stack_features(b, &m));
    finish_graph(b);
    training t = start_training(b->graph, m.samples, true, NULL, ONE_RANK);
    assert_int_equal(t.program->instruction_count, 2); /* the other one rounds "x" */
    feed(&t, 1, m.height);
    assert_ok(weft_program_run(t.program));
    const int64_t *ids = input_named(&t, "ids")->tensor.data;
    const weft_bf16 *found = t.program->outputs[0].tensor.data;
    for (int64_t sample = 0; sample < m.samples; sample++) {
        for (int table = -1; table < m.tables; table++, found += m.width) {
            int64_t id = table < 0 ? sample : ids[sample * m.tables + table];
            const float *rows = table < 0 ? input_named(&t, "x")->tensor.data
                                          : contents_of(&t, numbered(b, "table", table));
            weft_bf16 expected[4];
            weft_convert(expected, WEFT_BF16,
                         rows + (id < 0 ? id + m.height + table : id) * m.width, WEFT_F32, m.width);
            assert_memory_equal(found, expected, sizeof expected);
        }
    }
}

/* Only the last rank is fed the id. Where the table is sharded, every rank meets it. */
static void a_bad_id_names_its_table_and_changes_no_weight(void **state) {
    for (int is_sharded = 0; is_sharded < 2; is_sharded++) {
        weft_builder *b = new_builder(((weft_builder *)*state)->graph->arena, NULL);
        model m = {3, 8, 9000, .width = 8};
        complete(b, stack_features(b, &m), &adagrad);
        training t =
            start_on_all_ranks(b->graph, m.samples, is_sharded ? WEFT_SHARD_ALL : WEFT_SHARD_NONE);
        const float *before = contents_of(&t, "table0");
        bool is_fed = weft_comm_rank(job) == weft_comm_size(job) - 1;
        feed(&t, 1, m.height);
        if (is_fed)
            ((int64_t *)input_named(&t, "ids")->tensor.data)[1] = 9001;
        if (is_fed || is_sharded)
            assert_error(weft_program_run(t.program), WEFT_FAILED,
                         "table1: id 9001 is out of range for a table of height 9001");
        else
            assert_ok(weft_program_run(t.program));
        int64_t count = weft_share_count(&weft_worker_find_variable(t.worker, "table0")->share);
        assert_memory_equal(contents_of(&t, "table0"), before, (size_t)count * sizeof *before);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(many_tables_share_their_launches),
        builder_test(a_frequent_id_is_summed_in_blocks),
        builder_test(bags_share_their_launches),
        builder_test(sharded_tables),
        builder_test(large_exchanges_are_counted),
        builder_test(a_table_that_is_read_again),
        builder_test(lookups_round_as_they_write),
        builder_test(a_bad_id_names_its_table_and_changes_no_weight),
    };
    return run_on_all_ranks(tests, WEFT_COUNT_OF(tests), &job);
}
