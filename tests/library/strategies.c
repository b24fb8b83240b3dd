/* A network with a table, a convolution, BatchNorm and dropout: under every strategy a model in
 * memory equals weft_train and one rank, and its checkpoints go from one to another. */
#include <math.h>

#include "devices/cpu/cpu.h"
#include "tests/library/host.h"
#include "tests/support/results.h"

enum {
    STEPS = 4,
    ROWS = 6,
    SAMPLES = STEPS * ROWS,
    PIXELS = 8 * 3 * 3,
    WIDTH = 8,
    HEIGHT = 11,
    CLASSES = 3
};

typedef struct samples {
    float x[SAMPLES * PIXELS];
    int64_t ids[SAMPLES], label[SAMPLES];
    int64_t shape[4];
    weft_named_tensor items[3];
} samples;

static void make_samples(samples *s) {
    fill(s->x, WEFT_COUNT_OF(s->x), 5);
    for (int i = 0; i < SAMPLES; i++) {
        s->ids[i] = i * i % HEIGHT;
        s->label[i] = i * 7 % 5 % CLASSES;
    }
}

/* Valid until the next. */
static weft_tensors batch_of(samples *s, const weft_job *job, int step) {
    share own = share_of(job, ROWS, step);
    int64_t first = step * ROWS + own.first;
    memcpy(s->shape, (int64_t[]){own.count, 8, 3, 3}, sizeof s->shape);
    s->items[0] = (weft_named_tensor){"x", tensor_of(FLOAT32, s->x + first * PIXELS, 4, s->shape)};
    s->items[1] = (weft_named_tensor){"ids", tensor_of(INT64, s->ids + first, 1, s->shape)};
    s->items[2] = (weft_named_tensor){"label", tensor_of(INT64, s->label + first, 1, s->shape)};
    return (weft_tensors){s->items, 3};
}

static weft_draft *draft_network(void) {
    weft_draft *draft = weft_draft_new(18);
    DLTensor ones = TENSOR(FLOAT32, ((float[WIDTH]){1, 1, 1, 1, 1, 1, 1, 1}), WIDTH);
    DLTensor ratio = tensor_of(FLOAT32, (float[]){0.25F}, 0, NULL);
    DLTensor yes = tensor_of((DLDataType){6, 8, 1}, (bool[]){true}, 0, NULL);
    weft_draft_input(draft, "x", FLOAT32, DIMS(WEFT_DYNAMIC, 8, 3, 3));
    weft_draft_input(draft, "ids", INT64, DIMS(WEFT_DYNAMIC));
    add_weights(draft, "kernel", DIMS(WIDTH, 8, 3, 3));
    add_weights(draft, "gain", DIMS(WIDTH));
    add_weights(draft, "shift", DIMS(WIDTH));
    add_weights(draft, "table", DIMS(HEIGHT, WIDTH));
    add_weights(draft, "head", DIMS(WIDTH, CLASSES));
    add_weights(draft, "unused by the loss", DIMS(WIDTH, 2));
    weft_draft_constant(draft, "mean", &ones);
    weft_draft_constant(draft, "variance", &ones);
    weft_draft_constant(draft, "ratio", &ratio);
    weft_draft_constant(draft, "yes", &yes);
    weft_draft_node(draft, "Conv", "x, kernel", "convolved");
    weft_draft_node(draft, "BatchNormalization", "convolved, gain, shift, mean, variance",
                    "normal");
    weft_draft_node(draft, "Flatten", "normal", "flat");
    weft_draft_node(draft, "Gather", "table, ids", "looked up");
    weft_draft_node(draft, "Add", "flat, looked up", "joined");
    weft_draft_node(draft, "Tanh", "joined", "hidden");
    weft_draft_node(draft, "Dropout", "hidden, ratio, yes", "dropped");
    weft_draft_node(draft, "MatMul", "dropped, head", "logits");
    weft_draft_node(draft, "MatMul", "hidden, unused by the loss", "aside");
    weft_draft_output(draft, "logits", FLOAT32, DIMS(WEFT_DYNAMIC, CLASSES));
    weft_draft_output(draft, "aside", FLOAT32, DIMS(WEFT_DYNAMIC, 2));
    return draft;
}

static weft_model_options network_options(int micro_batches) {
    weft_model_options options = WEFT_MODEL_OPTIONS;
    options.optimizer = WEFT_OPTIMIZER_SGD;
    options.learning_rate = 0.1;
    options.momentum = 0.9;
    options.schedule = WEFT_SCHEDULE_COSINE;
    options.steps = STEPS;
    options.seed = 3;
    options.batch_norm = WEFT_BATCH_NORM_TRAIN;
    options.micro_batches = micro_batches;
    options.threads = 1;
    return options;
}

static void take_steps(weft_model *model, const weft_job *job, samples *s, int end) {
    while (weft_model_steps(model) < end)
        assert_ok(weft_model_step(model, batch_of(s, job, (int)weft_model_steps(model)), NULL));
}

static void compare_with_one_rank(const host *h, weft_job *job, weft_model_options options) {
    samples own, all;
    make_samples(&own);
    make_samples(&all);
    weft_model *model = open_draft(job, draft_network(), options, batch_of(&own, job, 0));
    weft_model *one = open_draft(h->alone, draft_network(), network_options(options.micro_batches),
                                 batch_of(&all, h->alone, 0));
    DLTensor kernel = TENSOR(FLOAT32, all.x, WIDTH, 8, 3, 3);
    assert_ok(weft_model_write(model, "kernel", &kernel));
    assert_ok(weft_model_write(one, "kernel", &kernel));
    weft_tensors found, expected;
    assert_ok(weft_model_gradients(model, batch_of(&own, job, 1), NULL, &found));
    assert_ok(weft_model_gradients(one, batch_of(&all, h->alone, 1), NULL, &expected));
    assert_int_equal(found.count, 5);
    for (int i = 0; i < found.count; i++)
        assert_same(&found.items[i].tensor, &expected.items[i].tensor);
    take_steps(model, job, &own, 2);
    take_steps(one, h->alone, &all, 2);
    assert_same_parameters(model, one);

    share rows = share_of(job, ROWS, 1);
    assert_ok(weft_model_run(model, batch_of(&own, job, 1), &found));
    assert_ok(weft_model_run(one, batch_of(&all, h->alone, 1), &expected));
    for (int i = 0; i < 2; i++) {
        const DLTensor *whole = &expected.items[i].tensor;
        assert_close(&found.items[i].tensor, (float *)whole->data + rows.first * whole->shape[1],
                     rows.count * whole->shape[1]);
    }
    weft_model_close(model);
    weft_model_close(one);
}

static void every_strategy_equals_one_rank(void **state) {
    const host *h = *state;
    const struct {
        weft_job *job;
        weft_parallel parallel;
        int micro_batches;
        weft_shard shard;
    } strategies[] = {{.job = h->job},
                      {.job = h->by_messages},
                      {.job = h->job, .micro_batches = 2},
                      {.job = h->by_messages, .shard = WEFT_SHARD_ALL},
                      {.job = h->job, .parallel.tensor = h->ranks},
                      {.job = h->by_messages, .parallel.pipeline = h->ranks, .micro_batches = 2}};
    if (h->ranks == 1)
        skip();
    for (int i = 0; i < WEFT_COUNT_OF(strategies); i++) {
        weft_model_options options = network_options(strategies[i].micro_batches);
        options.parallel = strategies[i].parallel;
        options.shard = strategies[i].shard;
        compare_with_one_rank(h, strategies[i].job, options);
    }
}

static void train_from_files(const host *h, samples *s, const char *out) {
    path model = path_in(h, "network.onnx"), data = path_in(h, "data.npz");
    weft_draft *draft = draft_network();
    weft_tensor arrays[] = {{s->x, WEFT_F32, WEFT_SHAPE(SAMPLES, 8, 3, 3), {0}},
                            {s->ids, WEFT_I64, WEFT_SHAPE(SAMPLES), {0}},
                            {s->label, WEFT_I64, WEFT_SHAPE(SAMPLES), {0}}};
    assert_ok(weft_draft_save(draft, model.text));
    assert_ok(write_results(data.text, (const char *[]){"x", "ids", "label"}, arrays, 3));
    weft_draft_free(draft);
    weft_train_options options = WEFT_TRAIN_OPTIONS;
    options.model = model.text;
    options.data = (weft_strings){(const char *[]){data.text}, 1};
    options.out = out;
    options.optimizer = WEFT_OPTIMIZER_SGD;
    options.learning_rate = 0.1;
    options.momentum = 0.9;
    options.schedule = WEFT_SCHEDULE_COSINE;
    options.seed = 3;
    options.batch_norm = WEFT_BATCH_NORM_TRAIN;
    options.batch = ROWS;
    options.shuffle = false;
    options.threads = 1;
    assert_ok(weft_train(h->alone, &options));
}

static weft_model *open_file(weft_job *job, const char *file, samples *s) {
    weft_model_options options = WEFT_MODEL_OPTIONS;
    weft_model *model;
    options.path = file;
    options.inference_only = true;
    assert_ok(weft_model_open(job, &options, batch_of(s, job, 0), &model));
    return model;
}

/* Asking for gradients in between must change neither statistics nor random draws. */
static void steps_equal_those_of_weft_train(void **state) {
    const host *h = *state;
    path run = path_in(h, "run"), trained = path_in(h, "run/model.onnx"),
         saved = path_in(h, "saved.onnx");
    samples s;
    int64_t step;
    make_samples(&s);
    if (h->rank == 0)
        train_from_files(h, &s, run.text);
    weft_model *model =
        open_draft(h->job, draft_network(), network_options(1), batch_of(&s, h->job, 0));
    take_steps(model, h->job, &s, 2);
    assert_ok(weft_model_gradients(model, batch_of(&s, h->job, 0), NULL, NULL));
    take_steps(model, h->job, &s, STEPS);
    assert_refused(weft_model_step(model, batch_of(&s, h->job, 0), NULL), "schedule has ended");
    assert_ok(weft_model_save(model, saved.text));
    weft_model *expected = open_file(h->job, trained.text, &s),
               *found = open_file(h->job, saved.text, &s);
    assert_same_parameters(model, expected);
    assert_same_parameters(found, expected);
    weft_model_close(model);

    model = open_draft(h->job, draft_network(), network_options(1), batch_of(&s, h->job, 0));
    assert_ok(weft_model_restore(model, run.text, &step));
    assert_int_equal(step, STEPS);
    assert_same_parameters(model, expected);
    weft_model_close(expected);
    weft_model_close(found);
    weft_model_close(model);
}

static void a_checkpoint_goes_on_in_another_model(void **state) {
    const host *h = *state;
    path folder = path_in(h, "made/with/parents");
    samples s;
    int64_t step;
    make_samples(&s);
    weft_model_options sharded = network_options(1);
    sharded.shard = WEFT_SHARD_OPTIMIZER;
    weft_model *first = open_draft(h->job, draft_network(), sharded, batch_of(&s, h->job, 0));
    weft_model *second =
        open_draft(h->alone, draft_network(), network_options(1), batch_of(&s, h->alone, 0));
    assert_ok(weft_model_restore(first, folder.text, &step));
    assert_int_equal(step, 0);
    assert_refused(weft_model_checkpoint(first, folder.text), "needs a step");
    take_steps(first, h->job, &s, 2);
    assert_ok(weft_model_checkpoint(first, folder.text));
    assert_ok(weft_model_checkpoint(first, folder.text));
    take_steps(second, h->alone, &s, 1);
    assert_refused(weft_model_checkpoint(second, folder.text), "another run");
    assert_ok(weft_model_restore(second, folder.text, &step));
    assert_int_equal(step, 2);
    for (int end = 3; end <= STEPS; end++) {
        take_steps(first, h->job, &s, end);
        take_steps(second, h->alone, &s, end);
    }
    assert_same_parameters(second, first);

    DLTensor gain = TENSOR(FLOAT32, s.x, WIDTH);
    assert_ok(weft_model_checkpoint(first, folder.text));
    assert_ok(weft_model_write(first, "gain", &gain));
    assert_refused(weft_model_checkpoint(first, folder.text), "written since");
    assert_ok(weft_model_restore(first, folder.text, &step));
    assert_same_parameters(first, second);
    weft_model_close(first);
    weft_model_close(second);
}

static void read_logits(weft_model *model, weft_tensors batch, float logits[ROWS * CLASSES]) {
    weft_tensors outputs;
    assert_ok(weft_model_run(model, batch, &outputs));
    const DLTensor *own = &outputs.items[0].tensor;
    for (int i = 0; i < ROWS * CLASSES; i++)
        logits[i] = i < own->shape[0] * CLASSES ? ((const float *)own->data)[i] : 0;
}

/* Writing a weight's own value back rounds it afresh, which changes nothing if it was current. */
static void assert_bf16_copies_are_current(weft_model *model, weft_tensors batch) {
    const char *const names[] = {"kernel", "head"};
    float before[ROWS * CLASSES], after[ROWS * CLASSES];
    read_logits(model, batch, before);
    for (int i = 0; i < WEFT_COUNT_OF(names); i++) {
        DLTensor value;
        assert_ok(weft_model_read(model, names[i], &value));
        assert_ok(weft_model_write(model, names[i], &value));
    }
    read_logits(model, batch, after);
    assert_memory_equal(before, after, sizeof before);
}

static void change_weights_in_bf16(const host *h, weft_job *job, weft_shard shard,
                                   const char *name) {
    static const float zeros[WIDTH * CLASSES];
    float logits[ROWS * CLASSES];
    path folder = path_in(h, name);
    samples s;
    make_samples(&s);
    weft_model_options options = network_options(1);
    options.precision = WEFT_PRECISION_BF16;
    options.shard = shard;
    weft_model *model = open_draft(job, draft_network(), options, batch_of(&s, job, 0));
    take_steps(model, job, &s, 1);
    assert_ok(weft_model_checkpoint(model, folder.text));
    take_steps(model, job, &s, 3); /* with other shares, and so by other plans */
    assert_bf16_copies_are_current(model, batch_of(&s, job, 0));
    assert_ok(weft_model_restore(model, folder.text, NULL));
    assert_bf16_copies_are_current(model, batch_of(&s, job, 1));
    s.x[0] = NAN;
    assert_false(weft_passes(weft_model_step(model, batch_of(&s, job, 0), NULL)));
    assert_bf16_copies_are_current(model, batch_of(&s, job, 1));

    DLTensor head = TENSOR(FLOAT32, zeros, WIDTH, CLASSES);
    assert_ok(weft_model_write(model, "head", &head));
    read_logits(model, batch_of(&s, job, 1), logits);
    for (int i = 0; i < WEFT_COUNT_OF(logits); i++)
        assert_true(logits[i] == 0);
    weft_model_close(model);
}

static void bf16_copies_follow_steps_restores_failures_and_writes(void **state) {
    const host *h = *state;
    weft_arena arena = {0};
    weft_device cpu;
    assert_ok(weft_cpu_device_open(&arena, 1, false, &cpu));
    bool has_bf16 = weft_passes(weft_cpu_check_bf16(&cpu));
    weft_arena_release(&arena);
    if (!has_bf16 || h->on_gpus) /* a GPU keeps no copies */
        skip();
    change_weights_in_bf16(h, h->job, WEFT_SHARD_NONE, "bf16/whole");
    change_weights_in_bf16(h, h->job, WEFT_SHARD_OPTIMIZER, "bf16/window");
    change_weights_in_bf16(h, h->by_messages, WEFT_SHARD_OPTIMIZER, "bf16/messages");
    change_weights_in_bf16(h, h->job, WEFT_SHARD_ALL, "bf16/all");
}

int test_strategies(host *h) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_strategy_equals_one_rank, h),
        cmocka_unit_test_prestate(steps_equal_those_of_weft_train, h),
        cmocka_unit_test_prestate(a_checkpoint_goes_on_in_another_model, h),
        cmocka_unit_test_prestate(bf16_copies_follow_steps_restores_failures_and_writes, h)};
    return cmocka_run_group_tests_name("strategies", tests, NULL, NULL);
}
