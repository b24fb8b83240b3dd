/* What is wrong with an operator, one of its nodes, or a draft, is named. */
#include "tests/custom/networks.h"
#include "tests/support/check.h"

static int open_job(void **state) {
    weft_job_options options = WEFT_JOB_OPTIONS;
    assert_ok(weft_job_open(&options, (weft_job **)state));
    return 0;
}

static int close_job(void **state) {
    weft_job_close(*state);
    return 0;
}

#define job_test(function) cmocka_unit_test_setup_teardown(function, open_job, close_job)

/* The wave operator, after `change`, is refused. */
#define assert_not_added(job, change, words)                                                       \
    do {                                                                                           \
        weft_operator op = wave_operator(NULL);                                                    \
        op.change;                                                                                 \
        assert_refused(weft_job_add_operator(job, &op), words);                                    \
    } while (0)

static void operators_are_checked_when_added(void **state) {
    weft_job *job = *state;
    assert_not_added(job, size = 0, "not initialized");
    assert_not_added(job, type = NULL, "no type");
    assert_not_added(job, type = "Relu", "operator Relu: the type must be a domain");
    assert_not_added(job, type = "ai.onnx.Relu", "a domain of your own");
    assert_not_added(job, type = "test.\"Wave\"", "of letters");
    assert_not_added(job, forward = NULL, "no forward");
    assert_not_added(job, create = NULL, "no create");
    assert_not_added(job, max_inputs = 1, "2 to 1 inputs");
    assert_not_added(job, outputs = 33, "1 to 32 of each");
    assert_not_added(job, sample_inputs = 4, "sample_inputs is 0x4");
    assert_not_added(job, attributes = NULL, "attribute_count is 1");
    assert_not_added(job, attributes = &(weft_attribute){.name = "k"}, "\"k\": its kind is 0");
    assert_not_added(job, attributes = &(weft_attribute){0}, "attribute 0 needs a name");
    weft_operator wave = wave_operator(NULL);
    assert_ok(weft_job_add_operator(job, &wave));
    assert_refused(weft_job_add_operator(job, &wave), "test.Wave: it is registered already");
}

/* It has x, picks and the parameter a. */
static weft_draft *start_draft(void) {
    weft_draft *draft = weft_draft_new(17);
    DLTensor a = tensor_of((double[]){1, 2, 3, 4}, FLOAT64, 1, (int64_t[]){WIDTH});
    weft_draft_input(draft, "x", FLOAT64, 2, (int64_t[]){WEFT_DYNAMIC, WIDTH});
    weft_draft_input(draft, "picks", INT64, 2, (int64_t[]){WEFT_DYNAMIC, 1});
    weft_draft_parameter(draft, "a", &a);
    return draft;
}

static weft_draft *with_node(const char *type, const char *inputs, const char *outputs) {
    weft_draft *draft = start_draft();
    weft_draft_node(draft, type, inputs, outputs);
    return draft;
}

/* Makes y the output, and takes a step. It frees the draft. */
static weft_status try_step(weft_job *job, weft_draft *draft) {
    weft_model_options options = WEFT_MODEL_OPTIONS;
    weft_model *model = NULL;
    rows r;
    double loss;
    options.loss = WEFT_LOSS_MSE;
    options.device = WEFT_DEVICE_CPU;
    take_rows(job, SAMPLES, &r);
    weft_draft_output(draft, "y", FLOAT64, 2, (int64_t[]){WEFT_DYNAMIC, WIDTH});
    weft_status status = weft_draft_bytes(draft, &options.bytes, &options.byte_count);
    status = status ? status : weft_model_open(job, &options, r.batch, &model);
    weft_draft_free(draft);
    if (status)
        return status;
    status = weft_model_step(model, r.batch, &loss);
    weft_model_close(model);
    return status;
}

static void nodes_are_checked_against_their_operator(void **state) {
    weft_job *job = *state;
    tally seen = {0};
    weft_operator wave = wave_operator(&seen);
    assert_refused(try_step(job, with_node("test.Wave", "x, a", "y")),
                   "unsupported operators: test.Wave (node y)");
    assert_ok(weft_job_add_operator(job, &wave));
    assert_ok(try_step(job, with_node("test.Wave", "x, a, ", "y")));
    assert_refused(try_step(job, with_node("test.Wave", "x", "y")),
                   "test.Wave node y: has 1 inputs, but takes at least 2");
    assert_refused(try_step(job, with_node("test.Wave", "x, , a", "y")), "input 1 is left out");
    assert_refused(try_step(job, with_node("test.Wave", "x, a", "y, z")), "gives at most 1");

    weft_draft *draft = with_node("test.Wave", "x, a", "y");
    weft_draft_float(draft, "gian", 2);
    assert_refused(try_step(job, draft), "\"gian\" is repeated, or not among those");
    draft = with_node("test.Wave", "x, a", "y");
    weft_draft_int(draft, "gain", 2);
    assert_refused(try_step(job, draft), "\"gain\" is an integer, but must be a float");

    wave.type = "test.Strict";
    wave.attributes = &(weft_attribute){"gain", WEFT_ATTRIBUTE_FLOAT, .required = true};
    assert_ok(weft_job_add_operator(job, &wave));
    assert_refused(try_step(job, with_node("test.Strict", "x, a", "y")), "\"gain\" is missing");

    wave = wave_operator(&seen);
    wave.type = "test.Paired";
    wave.sample_inputs = 3;
    assert_ok(weft_job_add_operator(job, &wave));
    assert_refused(try_step(job, with_node("test.Paired", "x, a", "y")),
                   "input 1 has shape [4], but its axis 0 should count 7 samples");
}

static void an_operator_needs_a_gradient_only_after_a_parameter(void **state) {
    weft_job *job = *state;
    tally seen = {0};
    weft_operator wave = wave_operator(&seen);
    wave.backward = NULL;
    assert_ok(weft_job_add_operator(job, &wave));
    assert_refused(try_step(job, with_node("test.Wave", "x, a", "y")),
                   "test.Wave node y: it lies between a parameter and the loss, but test.Wave has "
                   "no gradient");

    /* Its inputs are constants, which weft would fold if the operator were its own. */
    weft_draft *draft = start_draft();
    DLTensor row = tensor_of((double[]){1, 2, 3, 4}, FLOAT64, 2, (int64_t[]){1, WIDTH});
    weft_draft_constant(draft, "row", &row);
    weft_draft_node(draft, "test.Wave", "row, row", "fixed");
    weft_draft_node(draft, "Sum", "x, fixed, a", "y");
    assert_ok(try_step(job, draft));
    assert_int_equal(seen.forwards, 1);
}

static weft_status complain(const weft_call *call) {
    return weft_operator_error("%d rows\nare too few", (int)call->inputs[0].shape[0]);
}

static weft_status fail_to_create(const weft_call *call, void **state) {
    (void)state;
    return complain(call);
}

static weft_status too_many_axes(const weft_call *call) {
    call->outputs[0].ndim = 13;
    return NULL;
}

static weft_status lose_a_sample(const weft_call *call) {
    call->outputs[0].shape[0]--;
    return NULL;
}

/* The wave operator, after `change`, makes a step end so. */
#define assert_step_ends(job, seen, name, change, code, words)                                     \
    do {                                                                                           \
        weft_operator op = wave_operator(seen);                                                    \
        op.type = "test." name;                                                                    \
        op.change;                                                                                 \
        assert_ok(weft_job_add_operator(job, &op));                                                \
        assert_error(try_step(job, with_node(op.type, "x, a", "y")), code,                         \
                     "test." name " node y: " words);                                              \
    } while (0)

static void a_callbacks_failure_names_the_node(void **state) {
    weft_job *job = *state;
    tally seen = {0};
    assert_step_ends(job, &seen, "A", shape = complain, WEFT_REFUSED, "7 rows");
    assert_step_ends(job, &seen, "B", shape = too_many_axes, WEFT_REFUSED,
                     "output 0 of its shape rule");
    assert_step_ends(job, &seen, "C", shape = lose_a_sample, WEFT_REFUSED,
                     "output 0 has shape [6, 4], but its axis 0 should count 7 samples");
    assert_step_ends(job, &seen, "D", create = fail_to_create, WEFT_REFUSED,
                     "making its state: 7 rows");
    assert_step_ends(job, &seen, "E", forward = complain, WEFT_FAILED, "7 rows");
    assert_step_ends(job, &seen, "F", backward = complain, WEFT_FAILED, "its gradient: 7 rows");
    assert_int_equal(seen.created, 2);
    assert_int_equal(seen.destroyed, 2);
}

/* After the call on `draft`, what follows is sound, and yet the first error stays. */
#define assert_draft_refused(job, call, words)                                                     \
    do {                                                                                           \
        weft_draft *draft = start_draft();                                                         \
        call;                                                                                      \
        weft_draft_node(draft, "Mul", "x, a", "y");                                                \
        assert_refused(try_step(job, draft), words);                                               \
    } while (0)

static void a_draft_keeps_its_first_error(void **state) {
    weft_job *job = *state;
    DLTensor ids = tensor_of((int64_t[]){1}, INT64, 0, NULL), far = ids;
    far.device.device_type = kDLCUDA;
    assert_draft_refused(job, weft_draft_node(draft, "Add", "x, b", "z"),
                         "the draft: node \"z\": \"b\" is not defined yet");
    assert_draft_refused(job, weft_draft_node(draft, "Neg", "x", "a"), "\"a\" is defined already");
    assert_draft_refused(job, weft_draft_node(draft, "Neg", "x", ","), "a type and an output");
    assert_draft_refused(job, weft_draft_node(draft, "Neg", NULL, "z"), "a string is NULL");
    assert_draft_refused(job, weft_draft_int(draft, "axis", 1), "\"axis\": there is no node yet");
    assert_draft_refused(job, weft_draft_ints(draft, "axes", 1, NULL), "its value is NULL");
    assert_draft_refused(job, weft_draft_constant(draft, NULL, &ids), "constant: its name is NULL");
    assert_draft_refused(job, weft_draft_constant(draft, "it's", &ids), "an apostrophe");
    assert_draft_refused(job, weft_draft_constant(draft, "c", &far), "the host's memory");
    assert_draft_refused(job, weft_draft_parameter(draft, "p", &ids), "int64, which cannot train");
    assert_draft_refused(job, weft_draft_input(draft, "i", INT64, 1, (int64_t[]){-2}),
                         "input \"i\": ");
    assert_draft_refused(job, weft_draft_output(draft, "z", INT64, 0, NULL), "not defined yet");
    assert_draft_refused(job, weft_draft_output(draft, "picks", INT64, 0, NULL),
                         "output \"picks\" is int64 [7, 1], but was declared as int64 []");
    assert_error(try_step(job, NULL), WEFT_FAILED, "out of memory");

    weft_draft *empty = start_draft();
    assert_refused(weft_draft_save(empty, "never.onnx"), "no output");
    weft_draft_free(empty);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        job_test(operators_are_checked_when_added),
        job_test(nodes_are_checked_against_their_operator),
        job_test(an_operator_needs_a_gradient_only_after_a_parameter),
        job_test(a_callbacks_failure_names_the_node),
        job_test(a_draft_keeps_its_first_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
