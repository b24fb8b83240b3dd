/* A step that fails changes nothing: a model that is given bad batches between its good ones ends
 * as one that had only the good ones, with the same Adam state, statistics and dropout masks. */
#include <mpi.h>
#include <string.h>

#include "comm/transport.h"
#include "core/fingerprint.h"
#include "trainer/loader/tensors.h"
#include "trainer/model/plan_cache.h"
#include "trainer/model/step.h"

#include "tests/library/host.h"

enum {
    ROWS = 8,
    WIDTH = 4,
    HEIGHT = 7,
    STEPS = 3
};

typedef enum flaw {
    NONE,
    HUGE_LABEL, /* whose square overflows */
    BAD_ID,
} flaw;

typedef struct samples {
    float x[ROWS * WIDTH], label[ROWS * WIDTH];
    int64_t ids[ROWS], shape[2];
    weft_named_tensor items[3];
} samples;

/* The flaw is in the last row, so one rank and one micro-batch has it. */
static weft_tensors batch_of(samples *s, const weft_job *job, int step, flaw kind) {
    fill(s->x, WEFT_COUNT_OF(s->x), step);
    fill(s->label, WEFT_COUNT_OF(s->label), step + STEPS);
    for (int i = 0; i < ROWS; i++)
        s->ids[i] = (i * i + step) % HEIGHT;
    if (kind == HUGE_LABEL)
        s->label[ROWS * WIDTH - 1] = 1e30F;
    if (kind == BAD_ID)
        s->ids[ROWS - 1] = HEIGHT;
    share own = share_of(job, ROWS, 0);
    s->shape[0] = own.count;
    s->shape[1] = WIDTH;
    int64_t at = own.first * WIDTH;
    s->items[0] = (weft_named_tensor){"x", tensor_of(FLOAT32, s->x + at, 2, s->shape)};
    s->items[1] = (weft_named_tensor){"ids", tensor_of(INT64, s->ids + own.first, 1, s->shape)};
    s->items[2] = (weft_named_tensor){"label", tensor_of(FLOAT32, s->label + at, 2, s->shape)};
    return (weft_tensors){s->items, 3};
}

static weft_draft *draft_network(void) {
    weft_draft *draft = weft_draft_new(18);
    DLTensor ones = TENSOR(FLOAT32, ((float[WIDTH]){1, 1, 1, 1}), WIDTH);
    DLTensor ratio = tensor_of(FLOAT32, (float[]){0.25F}, 0, NULL);
    DLTensor yes = tensor_of((DLDataType){6, 8, 1}, (bool[]){true}, 0, NULL);
    weft_draft_input(draft, "x", FLOAT32, DIMS(WEFT_DYNAMIC, WIDTH));
    weft_draft_input(draft, "ids", INT64, DIMS(WEFT_DYNAMIC));
    add_weights(draft, "table", DIMS(HEIGHT, WIDTH));
    add_weights(draft, "first", DIMS(WIDTH, WIDTH));
    add_weights(draft, "gain", DIMS(WIDTH));
    add_weights(draft, "shift", DIMS(WIDTH));
    add_weights(draft, "last", DIMS(WIDTH, WIDTH));
    weft_draft_constant(draft, "mean", &ones);
    weft_draft_constant(draft, "variance", &ones);
    weft_draft_constant(draft, "ratio", &ratio);
    weft_draft_constant(draft, "yes", &yes);
    weft_draft_node(draft, "Gather", "table, ids", "looked up");
    weft_draft_node(draft, "Add", "x, looked up", "joined");
    weft_draft_node(draft, "MatMul", "joined, first", "hidden");
    weft_draft_node(draft, "BatchNormalization", "hidden, gain, shift, mean, variance", "normal");
    weft_draft_node(draft, "Dropout", "normal, ratio, yes", "dropped");
    weft_draft_node(draft, "MatMul", "dropped, last", "y");
    weft_draft_output(draft, "y", FLOAT32, DIMS(WEFT_DYNAMIC, WIDTH));
    return draft;
}

/* A bad step, and what a GPU is given behind it before its loss is known. */
typedef struct mishap {
    flaw kind;
    bool is_followed;
    flaw following;
} mishap;

#define ALWAYS(flaw) ((mishap[STEPS]){{.kind = (flaw)}, {.kind = (flaw)}, {.kind = (flaw)}})

/* As `weft train` takes them. The library's own step launches nothing ahead. */
static weft_status take_two_steps(weft_model *model, weft_tensors first, weft_tensors second) {
    const weft_worker *worker = model->session.worker;
    weft_batch batches[2];
    weft_outcome outcome;
    assert_ok(weft_model_enter(model));
    for (int i = 0; i < 2; i++)
        assert_ok(weft_batch_of_tensors(
            &model->session, &model->scratch,
            &(weft_tensor_request){WEFT_ACTION_STEP, .tensors = i ? second : first}, &batches[i]));
    if (weft_comm_size(worker->comm) == 1 || !worker->transport->needs_host)
        assert_true(weft_program_can_overlap(weft_model_find_plan(model, batches)->feed.program));
    return weft_model_leave(
        model, weft_model_compute(model, batches, (weft_next_batch){&batches[1], true}, &outcome));
}

static void fail_a_step(weft_model *model, weft_job *job, int step, mishap m) {
    samples s, next;
    flaw kind = m.kind;
    weft_tensors bad = batch_of(&s, job, step, kind);
    assert_error(m.is_followed ? take_two_steps(model, bad, batch_of(&next, job, step, m.following))
                               : weft_model_step(model, bad, NULL),
                 WEFT_FAILED, kind == BAD_ID ? "id 7 is out of range" : "the loss is infinite");
    assert_false(weft_job_failed_alone(job));
    assert_int_equal(weft_model_steps(model), step);
}

/* Leaves this rank's rows of an inference in y. They depend on every weight and statistic. */
static void train(weft_job *job, weft_model_options options, const mishap *mishaps, float *y) {
    samples s;
    weft_tensors outputs;
    weft_model *model = open_draft(job, draft_network(), options, batch_of(&s, job, 0, NONE));
    for (int step = 0; step < STEPS; step++) {
        if (mishaps[step].kind != NONE)
            fail_a_step(model, job, step, mishaps[step]);
        assert_ok(weft_model_step(model, batch_of(&s, job, step, NONE), NULL));
    }
    assert_ok(weft_model_run(model, batch_of(&s, job, 0, NONE), &outputs));
    const DLTensor *output = &outputs.items[0].tensor;
    for (int64_t i = 0; i < output->shape[0] * WIDTH; i++)
        y[i] = ((const float *)output->data)[i];
    weft_model_close(model);
}

/* One mishap comes before each step. */
static void compare_strategies(weft_job *job, const mishap *mishaps) {
    static const char *const frozen[] = {"table"};
    int ranks = weft_job_size(job);
    const struct {
        weft_parallel parallel;
        int micro_batches;
        weft_shard shard;
        double clip_norm;
    } strategies[] = {{.micro_batches = 1},
                      {.micro_batches = 2, .clip_norm = 0.5},
                      {.shard = WEFT_SHARD_OPTIMIZER},
                      {.parallel.tensor = ranks},
                      {.parallel.pipeline = ranks, .micro_batches = 2}};
    for (int i = 0; i < (ranks > 1 ? WEFT_COUNT_OF(strategies) : 2); i++) {
        /* The host checks the ids of a sharded table. */
        if (mishaps->kind == BAD_ID && strategies[i].shard)
            continue;
        weft_model_options options = line_options();
        options.optimizer = WEFT_OPTIMIZER_ADAMW;
        options.batch_norm = WEFT_BATCH_NORM_TRAIN;
        options.parallel = strategies[i].parallel;
        options.micro_batches = strategies[i].micro_batches;
        options.shard = strategies[i].shard;
        options.clip_norm = strategies[i].clip_norm;
        if (mishaps->is_followed) {
            options.freeze = (weft_strings){frozen, ranks > 1}; /* or its ids go through the host */
            options.kernels = WEFT_KERNELS_PORTABLE;            /* which need no compiling */
        }
        float found[ROWS * WIDTH] = {0}, expected[ROWS * WIDTH] = {0};
        train(job, options, ALWAYS(NONE), expected);
        train(job, options, mishaps, found);
        DLTensor y = TENSOR(FLOAT32, found, ROWS, WIDTH);
        assert_close(&y, expected, WEFT_COUNT_OF(found));
    }
}

static void a_loss_that_is_not_finite_changes_nothing(void **state) {
    const host *h = *state;
    compare_strategies(h->job, ALWAYS(HUGE_LABEL));
    if (h->by_messages && h->ranks > 1)
        compare_strategies(h->by_messages, ALWAYS(HUGE_LABEL));
}

/* On the CPU a rank that meets one stops at once, and the job must be aborted. */
static void a_bad_id_changes_nothing(void **state) {
    const host *h = *state;
    compare_strategies(h->on_gpus ? h->job : h->alone, ALWAYS(BAD_ID));
}

static void the_step_behind_a_bad_one_changes_nothing(void **state) {
    const host *h = *state;
    if (!h->on_gpus)
        skip();
    /* The last one's bad id is not reported, as its step never counts. */
    compare_strategies(h->job, (mishap[STEPS]){{HUGE_LABEL, true, NONE},
                                               {BAD_ID, true, NONE},
                                               {HUGE_LABEL, true, BAD_ID}});
}

/* Of this rank's weights and statistics. It looks inside the handle, since a model
 * that has failed alone refuses to be read. */
static uint64_t checksum_of_variables(weft_model *model) {
    weft_worker *worker = model->session.worker;
    weft_arena scratch = {0};
    uint64_t sum = 0;
    for (int i = 0; i < weft_worker_variable_count(worker); i++) {
        const weft_local_variable *held = weft_worker_variable_at(worker, i);
        void *contents;
        if (strstr(held->name, "@STATE")) /* reading it may need the other ranks */
            continue;
        assert_ok(weft_variable_view(worker, &scratch, held, true, &contents));
        size_t bytes = (size_t)weft_share_count(&held->share) * weft_dtype_size(held->dtype);
        sum = weft_checksum(contents, bytes, sum);
    }
    weft_arena_release(&scratch);
    return sum;
}

/* The other rank waits for the loss until its timeout. The job and the model cannot be closed
 * after that, so the pointers are static, to be no leak. */
static void a_bad_id_on_one_cpu_changes_nothing_on_another(void **state) {
    const host *h = *state;
    static weft_model *volatile models[2];
    if (h->ranks != 2 || h->on_gpus)
        skip();
    for (int i = 0; i < WEFT_COUNT_OF(models); i++) {
        weft_job_options impatient = WEFT_JOB_OPTIONS;
        impatient.ranks = WEFT_RANKS_COMMUNICATOR;
        impatient.communicator = MPI_Comm_c2f(MPI_COMM_WORLD);
        impatient.timeout = 3;
        weft_model_options options = line_options();
        options.optimizer = WEFT_OPTIMIZER_ADAMW;
        options.batch_norm = WEFT_BATCH_NORM_TRAIN;
        options.parallel = i ? (weft_parallel){.pipeline = 2} : (weft_parallel){.data = 2};
        options.micro_batches = 1 + i;
        samples s;
        weft_job *job;
        MPI_Barrier(MPI_COMM_WORLD);
        assert_ok(weft_job_open(&impatient, &job));
        models[i] = open_draft(job, draft_network(), options, batch_of(&s, job, 0, NONE));
        uint64_t at_first = checksum_of_variables(models[i]);
        assert_ok(weft_model_step(models[i], batch_of(&s, job, 0, NONE), NULL));
        uint64_t trained = checksum_of_variables(models[i]);
        assert_int_not_equal(trained, at_first);

        bool reads_it = h->rank == !i; /* it has the last row, or the first stage */
        assert_error(weft_model_step(models[i], batch_of(&s, job, 1, BAD_ID), NULL), WEFT_FAILED,
                     reads_it ? "id 7 is out of range" : "timeout");
        assert_true(weft_job_failed_alone(job));
        assert_int_equal(checksum_of_variables(models[i]), trained);
        assert_int_equal(weft_model_steps(models[i]), 1);
    }
}

int test_failed_steps(host *h) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_loss_that_is_not_finite_changes_nothing, h),
        cmocka_unit_test_prestate(a_bad_id_changes_nothing, h),
        cmocka_unit_test_prestate(the_step_behind_a_bad_one_changes_nothing, h),
        cmocka_unit_test_prestate(a_bad_id_on_one_cpu_changes_nothing_on_another, h)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
