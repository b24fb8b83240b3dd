/* Registered operators give, on the job's ranks and under any strategy, what their formulas in
 * ONNX's own operators give in one process. In tests/streams/ this runs on the test device too. */
#include <stdio.h>

#include "trainer/model/model.h"
#include "trainer/report/timing.h"

#include "tests/custom/networks.h"
#include "tests/support/check.h"

#ifndef DEVICE
#define DEVICE WEFT_DEVICE_CPU
#endif

typedef struct jobs {
    weft_job *all, *alone;
    tally waves, centers, picks;
} jobs;

typedef struct strategy {
    weft_parallel parallel;
    int micro_batches;
    weft_shard shard;
} strategy;

static weft_status open_draft(weft_job *job, weft_draft *draft, strategy how,
                              weft_device_choice device, weft_model **model) {
    weft_model_options options = WEFT_MODEL_OPTIONS;
    rows r;
    options.loss = WEFT_LOSS_MSE;
    options.optimizer = WEFT_OPTIMIZER_SGD;
    options.learning_rate = 0.2;
    options.parallel = how.parallel;
    options.micro_batches = how.micro_batches;
    options.shard = how.shard;
    options.device = device;
    options.threads = 1;
    take_rows(job, SAMPLES, &r);
    assert_ok(weft_draft_bytes(draft, &options.bytes, &options.byte_count));
    weft_status status = weft_model_open(job, &options, r.batch, model);
    weft_draft_free(draft);
    return status;
}

static weft_model *open_network(jobs *j, network kind, strategy how) {
    weft_model *model;
    j->waves = j->centers = (tally){0};
    assert_ok(open_draft(j->all, draft_network(kind, false), how, DEVICE, &model));
    return model;
}

static void close_network(const jobs *j, weft_model *model) {
    weft_model_close(model);
    assert_int_equal(j->waves.destroyed, j->waves.created);
}

static double step(weft_job *job, weft_model *model, int samples) {
    rows r;
    double loss;
    take_rows(job, samples, &r);
    assert_ok(weft_model_step(model, r.batch, &loss));
    return loss;
}

static void expect_near(double found, double expected, double tolerance, const char *what) {
    if (!(fabs(found - expected) <= tolerance))
        give_up("%s: %.12g, but expected %.12g", what, found, expected);
}

static void compare_outputs(const jobs *j, weft_model *found, weft_model *expected,
                            const char *what) {
    rows mine, whole;
    weft_tensors y, reference;
    take_rows(j->all, SAMPLES, &mine);
    take_rows(j->alone, SAMPLES, &whole);
    assert_ok(weft_model_run(found, mine.inputs, &y));
    assert_ok(weft_model_run(expected, whole.inputs, &reference));
    assert_int_equal(y.items[0].tensor.shape[0], mine.wide[0]);
    for (int64_t i = 0; i < mine.wide[0] * WIDTH; i++)
        expect_near(((double *)y.items[0].tensor.data)[i],
                    ((double *)reference.items[0].tensor.data)[mine.first * WIDTH + i], 1e-10,
                    what);
}

/* The batch of one sample leaves ranks without any. */
static void compare(jobs *j, network kind, strategy how) {
    char what[64];
    weft_model *expected, *found = open_network(j, kind, how);
    (void)snprintf(what, sizeof what, "network %d, pipeline %d, tensor %d, %d micro-batches", kind,
                   how.parallel.pipeline, how.parallel.tensor, how.micro_batches);
    assert_ok(
        open_draft(j->alone, draft_network(kind, true), (strategy){0}, WEFT_DEVICE_CPU, &expected));
    for (int s = 0; s < 5; s++) {
        int samples = s == 3 && kind != WAVED_TABLE ? 1 : SAMPLES;
        expect_near(step(j->all, found, samples), step(j->alone, expected, samples), 1e-10, what);
    }
    compare_outputs(j, found, expected, what);
    weft_model_close(expected);
    close_network(j, found);
}

static void every_strategy_gives_the_formulas_result(void **state) {
    jobs *j = *state;
    int ranks = weft_job_size(j->all);
    const strategy strategies[] = {
        {.parallel.data = ranks},
        {.parallel.data = ranks, .micro_batches = 3},
        {.parallel.data = ranks, .shard = WEFT_SHARD_ALL},
        {.parallel.tensor = ranks},
        {.parallel.pipeline = ranks},
        {.parallel.pipeline = ranks, .micro_batches = 4},
    };
    for (network kind = 0; kind < NETWORK_COUNT; kind++)
        for (int i = 0; i < (ranks > 1 ? WEFT_COUNT_OF(strategies) : 2); i++)
            if (!strategies[i].micro_batches || (kind != CENTERED && kind != WAVED_TABLE))
                compare(j, kind, strategies[i]);
}

static double loss_with(weft_model *model, const rows *r, const char *name, const DLTensor *value) {
    weft_tensors gradients;
    double loss;
    assert_ok(weft_model_write(model, name, value));
    assert_ok(weft_model_gradients(model, r->batch, &loss, &gradients));
    return loss;
}

static void check_slopes(weft_model *model, const rows *r, const char *name) {
    double numbers[WIDTH * WIDTH], slopes[WIDTH * WIDTH] = {0}, loss;
    weft_tensors gradients;
    DLTensor value;
    assert_ok(weft_model_read(model, name, &value));
    size_t count = value.ndim == 1 ? WIDTH : WIDTH * WIDTH;
    memcpy(numbers, value.data, count * sizeof(double));
    value = tensor_of(numbers, FLOAT64, value.ndim, (int64_t[]){WIDTH, WIDTH});
    assert_ok(weft_model_gradients(model, r->batch, &loss, &gradients));
    for (int i = 0; i < gradients.count; i++)
        if (!strcmp(gradients.items[i].name, name))
            memcpy(slopes, gradients.items[i].tensor.data, count * sizeof(double));
    for (size_t i = 0; i < count; i += count / WIDTH + (count > WIDTH)) {
        numbers[i] += 1e-6;
        double above = loss_with(model, r, name, &value);
        numbers[i] -= 2e-6;
        double below = loss_with(model, r, name, &value);
        numbers[i] += 1e-6;
        assert_true(slopes[i] != 0);
        expect_near(slopes[i], (above - below) / 2e-6, 1e-7, name);
    }
    loss_with(model, r, name, &value);
}

static void gradients_match_central_differences(void **state) {
    jobs *j = *state;
    rows r;
    take_rows(j->all, SAMPLES, &r);
    for (network kind = CENTERED; kind <= PICKED; kind++) {
        weft_model *model = open_network(j, kind, (strategy){0});
        check_slopes(model, &r, "af");
        check_slopes(model, &r, "w1");
        check_slopes(model, &r, "az");
        close_network(j, model);
    }
}

static void only_independent_samples_are_split(void **state) {
    jobs *j = *state;
    int ranks = weft_job_size(j->all);
    weft_model *model = open_network(j, CENTERED, (strategy){0});
    step(j->all, model, SAMPLES);
    assert_true(j->waves.most_rows > 0 && j->waves.most_rows <= (SAMPLES + ranks - 1) / ranks);
    assert_int_equal(j->centers.most_rows, SAMPLES);
    close_network(j, model);
    assert_refused(open_draft(j->all, draft_network(CENTERED, false),
                              (strategy){.micro_batches = 2}, DEVICE, &model),
                   "test.Center node m: it combines the samples");
}

static void each_node_and_micro_batch_has_one_state(void **state) {
    jobs *j = *state;
    rows r;
    weft_tensors y;
    weft_model *model = open_network(j, PLAIN, (strategy){.micro_batches = 2});
    step(j->all, model, SAMPLES);
    int created = j->waves.created;
    step(j->all, model, SAMPLES);
    assert_int_equal(created, 3 * 2);
    assert_int_equal(j->waves.created, created);
    assert_int_equal(j->waves.destroyed, 0);
    assert_int_equal(j->waves.forwards, 2 * created);
    assert_int_equal(j->waves.backwards, 2 * created);
    assert_true(j->waves.saw_backward);
    take_rows(j->all, SAMPLES, &r);
    assert_ok(weft_model_run(model, r.inputs, &y));
    assert_false(j->waves.saw_backward);
    close_network(j, model);
}

static void a_backward_node_without_its_forward_repeats_it(void **state) {
    jobs *j = *state;
    weft_model *model = open_network(j, WAVED_TABLE, (strategy){0});
    step(j->all, model, SAMPLES);
    assert_int_equal(j->waves.backwards, 4);
    assert_int_equal(j->waves.forwards, weft_job_size(j->all) > 1 ? 5 : 4);
    close_network(j, model);
}

/* Around an operator that needs the host, a device captures the updates but not the exchanges. */
static void steps_can_be_traced(void **state) {
    jobs *j = *state;
    weft_timing timing;
    double untraced[3];
    weft_model *model = open_network(j, PLAIN, (strategy){0});
    for (int s = 0; s < WEFT_COUNT_OF(untraced); s++)
        untraced[s] = step(j->all, model, SAMPLES);
    close_network(j, model);

    model = open_network(j, PLAIN, (strategy){0});
    assert_ok(weft_timing_start(&model->session, "never-written.json", &timing));
    for (int s = 0; s < WEFT_COUNT_OF(untraced); s++)
        expect_near(step(j->all, model, SAMPLES), untraced[s], 0, "the loss");
    weft_timing_stop(&timing);
    assert_true(timing.profile.timeline.count > 0);
    close_network(j, model);
}

/* The same as `op`, under another type. */
static void add_as(weft_job *job, weft_operator op, const char *type) {
    op.type = type;
    assert_ok(weft_job_add_operator(job, &op));
}

static weft_draft *draft_around(const char *type) {
    weft_draft *draft = weft_draft_new(17);
    DLTensor a = tensor_of((double[]){1, 2, 3, 4}, FLOAT64, 1, (int64_t[]){WIDTH});
    weft_draft_input(draft, "x", FLOAT64, 2, (int64_t[]){WEFT_DYNAMIC, WIDTH});
    weft_draft_input(draft, "picks", INT64, 2, (int64_t[]){WEFT_DYNAMIC, 1});
    weft_draft_parameter(draft, "a", &a);
    weft_draft_node(draft, type, "x, a", "y");
    weft_draft_output(draft, "y", FLOAT64, 2, (int64_t[]){WEFT_DYNAMIC, WIDTH});
    return draft;
}

static weft_status as_wide_as_the_batch(const weft_call *call) {
    call->outputs[0].shape[1] = call->inputs[0].shape[0] - (SAMPLES - WIDTH);
    return NULL;
}

static void ranks_that_disagree_are_refused(void **state) {
    jobs *j = *state;
    weft_operator op = wave_operator(&j->waves);
    weft_model *model;
    if (weft_job_size(j->all) == 1)
        return;
    if (weft_job_rank(j->all) != 1)
        add_as(j->all, op, "test.Forgotten");
    weft_status status =
        open_draft(j->all, draft_around("test.Forgotten"), (strategy){0}, DEVICE, &model);
    assert_non_null(strstr(weft_status_message(status), "rank 1"));
    assert_refused(status, "test.Forgotten node y: the operator is not registered");
    assert_false(weft_job_failed_alone(j->all));

    op.sample_inputs = weft_job_rank(j->all) != 1;
    add_as(j->all, op, "test.Unlike");
    assert_refused(open_draft(j->all, draft_around("test.Unlike"), (strategy){0}, DEVICE, &model),
                   "test.Unlike node y: the operator is registered otherwise");

    op.sample_inputs = 1;
    op.shape = as_wide_as_the_batch;
    add_as(j->all, op, "test.Square");
    assert_refused(open_draft(j->all, draft_around("test.Square"), (strategy){0}, DEVICE, &model),
                   "test.Square node y: for this rank's share");
}

static weft_status expect_attributes(const weft_call *call) {
    const weft_attribute *a = call->attributes;
    bool right = a[0].real == 0.25F && a[1].integer == -(INT64_C(1) << 40) &&
                 !strcmp(a[2].string, "é") && a[3].count == 2 && a[3].reals[1] == 6 &&
                 a[4].count == 3 && a[4].integers[2] == -9 && !strcmp(a[5].string, "default") &&
                 a[6].count == 1 && a[6].integers[0] == 4;
    return right ? wave_operator(NULL).forward(call) : weft_operator_error("wrong attributes");
}

static void attributes_and_defaults_reach_every_rank(void **state) {
    jobs *j = *state;
    char text[] = "default";
    int64_t list[] = {4};
    const weft_attribute declared[] = {
        {"gain", WEFT_ATTRIBUTE_FLOAT, .real = 1},
        {"integer", WEFT_ATTRIBUTE_INT, .required = true},
        {"string", .kind = WEFT_ATTRIBUTE_STRING},
        {"reals", .kind = WEFT_ATTRIBUTE_FLOATS},
        {"integers", WEFT_ATTRIBUTE_INTS, .integers = list, .count = 1},
        {"text", WEFT_ATTRIBUTE_STRING, .string = text},
        {"list", WEFT_ATTRIBUTE_INTS, .integers = list, .count = 1},
    };
    weft_operator op = wave_operator(&j->waves);
    op.attributes = declared;
    op.attribute_count = WEFT_COUNT_OF(declared);
    op.forward = expect_attributes;
    add_as(j->all, op, "test.Attributes");
    text[0] = '\0';
    list[0] = 0;

    weft_model *model;
    weft_draft *draft = draft_around("test.Attributes");
    weft_draft_ints(draft, "integers", 3, (int64_t[]){7, 8, -9});
    weft_draft_floats(draft, "reals", 2, (float[]){5, 6});
    weft_draft_string(draft, "string", "é");
    weft_draft_int(draft, "integer", -(INT64_C(1) << 40));
    weft_draft_float(draft, "gain", 0.25F);
    j->waves = (tally){0};
    assert_ok(open_draft(j->all, draft, (strategy){0}, DEVICE, &model));
    step(j->all, model, SAMPLES);
    assert_int_equal(j->waves.forwards, 1);
    close_network(j, model);
}

int main(void) {
    weft_job_options options = WEFT_JOB_OPTIONS;
    jobs j = {0};
    assert_ok(weft_job_open(&options, &j.all));
    options.ranks = WEFT_RANKS_ALONE;
    assert_ok(weft_job_open(&options, &j.alone));
    const weft_operator operators[] = {wave_operator(&j.waves), center_operator(&j.centers),
                                       pick_operator(&j.picks)};
    for (int i = 0; i < WEFT_COUNT_OF(operators); i++)
        assert_ok(weft_job_add_operator(j.all, &operators[i]));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_strategy_gives_the_formulas_result, &j),
        cmocka_unit_test_prestate(gradients_match_central_differences, &j),
        cmocka_unit_test_prestate(only_independent_samples_are_split, &j),
        cmocka_unit_test_prestate(each_node_and_micro_batch_has_one_state, &j),
        cmocka_unit_test_prestate(a_backward_node_without_its_forward_repeats_it, &j),
        cmocka_unit_test_prestate(steps_can_be_traced, &j),
        cmocka_unit_test_prestate(ranks_that_disagree_are_refused, &j),
        cmocka_unit_test_prestate(attributes_and_defaults_reach_every_rank, &j),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (failures)
        weft_job_abort(j.all, 1);
    weft_job_close(j.alone);
    weft_job_close(j.all);
    return failures;
}
