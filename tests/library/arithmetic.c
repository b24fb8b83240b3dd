/* Small models against arithmetic by hand, and where their tensors lie. */
#include <omp.h>

#include "tests/library/host.h"
#include "weft/operator.h"

enum {
    MOST_ROWS = 24
};

#define NO_DATA BATCH({"x", TENSOR(FLOAT32, NULL, 1, 2)}, {"label", TENSOR(FLOAT32, NULL, 1)})

/* The mean squared error of p[0] x0 + p[1] x1 + p[2], and its gradient. */
static double by_hand(const float *p, const float *x, const float *label, int64_t rows,
                      float *gradient) {
    double loss = 0, sums[3] = {0};
    for (int64_t i = 0; i < rows; i++) {
        double error = (double)p[0] * x[2 * i] + (double)p[1] * x[2 * i + 1] + p[2] - label[i];
        loss += error * error;
        for (int k = 0; k < 3; k++)
            sums[k] += 2 * error * (k < 2 ? x[2 * i + k] : 1);
    }
    for (int k = 0; k < 3; k++)
        gradient[k] = (float)(sums[k] / (double)rows);
    return loss / (double)rows;
}

/* It has more shapes than a model keeps programs, and comes back to the first ones. */
static void steps_follow_the_gradient_as_rows_change(void **state) {
    const host *h = *state;
    float p[] = {0.5F, -1, 0.25F}, x[2 * MOST_ROWS], label[MOST_ROWS], gradient[3];
    weft_model *model = open_draft(h->job, draft_line(), line_options(), NO_DATA);
    for (int step = 0; step < MOST_ROWS + 4; step++) {
        int64_t rows = 1 + step % MOST_ROWS;
        share own = share_of(h->job, rows, step);
        fill(x, 2 * rows, step);
        fill(label, rows, 100 + step);
        weft_tensors found, batch = BATCH({"label", TENSOR(FLOAT32, label + own.first, own.count)},
                                          {"x", TENSOR(FLOAT32, x + 2 * own.first, own.count, 2)});
        double loss, stepped, expected = by_hand(p, x, label, rows, gradient);
        assert_ok(weft_model_gradients(model, batch, &loss, &found));
        assert_int_equal(found.count, 2);
        assert_string_equal(found.items[0].name, "w");
        assert_close(&found.items[0].tensor, gradient, 2);
        assert_close(&found.items[1].tensor, gradient + 2, 1);
        float rate = step < 10 ? 0.1F : 0.02F;
        assert_ok(weft_model_set_learning_rate(model, rate));
        assert_ok(weft_model_step(model, batch, &stepped));
        assert_true(fabs(loss - expected) < 1e-5 && fabs(stepped - expected) < 1e-5);
        for (int k = 0; k < 3; k++)
            p[k] -= rate * gradient[k];
    }
    DLTensor w;
    assert_ok(weft_model_read(model, "w", &w));
    assert_close(&w, p, 2);
    assert_int_equal(weft_model_steps(model), MOST_ROWS + 4);
    weft_model_close(model);
}

static weft_status note_address(const weft_call *call) {
    *(const void **)call->context = call->inputs->data;
    memset(call->outputs->data, 0, (size_t)call->outputs->shape[0] * 2 * sizeof(float));
    return NULL;
}

static void tensors_are_not_copied(void **state) {
    const host *h = *state;
    float memory[] = {0, 1, 2, 3, 4}, label[] = {0, 0};
    DLTensor x = TENSOR(FLOAT32, memory, 2, 2), before, after;
    x.byte_offset = sizeof(float);
    x.strides = (int64_t[]){2, 1};
    weft_model_options options = line_options();
    options.device = WEFT_DEVICE_CPU;
    options.kernels = WEFT_KERNELS_PORTABLE; /* which keep weights row-major */
    static const void *seen;
    weft_operator peek = WEFT_OPERATOR;
    peek.type = "test.Peek";
    peek.sample_inputs = 1;
    peek.forward = note_address;
    peek.context = (void *)&seen;
    assert_ok(weft_job_add_operator(h->job, &peek));
    weft_draft *draft = draft_line();
    weft_draft_node(draft, "test.Peek", "x", "zeros");
    weft_draft_output(draft, "zeros", FLOAT32, DIMS(WEFT_DYNAMIC, 2));
    weft_model *model = open_draft(h->job, draft, options, NO_DATA);
    weft_tensors outputs;
    assert_ok(weft_model_run(model, BATCH({"x", x}), &outputs));
    assert_close(&outputs.items[0].tensor, (float[]){-1.25F, -2.25F}, 2);
    assert_ptr_equal(seen, memory + 1);

    assert_ok(weft_model_read(model, "b", &before));
    assert_ok(weft_model_step(model, BATCH({"x", x}, {"label", TENSOR(FLOAT32, label, 2)}), NULL));
    assert_ok(weft_model_read(model, "b", &after));
    assert_ptr_equal(after.data, before.data);
    assert_close(&after, (float[]){0.25F + 0.1F * 3.5F}, 1);
    weft_model_close(model);
}

static void assert_strides(const DLTensor *matrix) {
    assert_int_equal(matrix->ndim, 2);
    assert_true(matrix->strides && matrix->strides[0] == matrix->shape[1] &&
                matrix->strides[1] == 1);
}

static void strides_and_types_are_followed(void **state) {
    const host *h = *state;
    double columns[] = {1, 3, 5, 2, 4, 6};
    int32_t backwards[] = {6, 5, 4, 3, 2, 1};
    DLTensor forms[] = {TENSOR(FLOAT64, columns, 3, 2), TENSOR(INT32, backwards + 5, 3, 2)};
    forms[0].strides = (int64_t[]){1, 3};
    forms[1].strides = (int64_t[]){-2, -1};
    weft_model *model = open_draft(h->job, draft_line(), line_options(), NO_DATA);
    DLTensor w = TENSOR(FLOAT64, columns, 2, 1);
    w.strides = (int64_t[]){3, 77};
    assert_ok(weft_model_write(model, "w", &w));
    for (int i = 0; i < WEFT_COUNT_OF(forms); i++) {
        weft_tensors outputs;
        assert_ok(weft_model_run(model, BATCH({"x", forms[i]}), &outputs));
        assert_close(&outputs.items[0].tensor, (float[]){5.25F, 11.25F, 17.25F}, 3);
        assert_strides(&outputs.items[0].tensor);
    }
    assert_ok(weft_model_read(model, "w", &w));
    assert_strides(&w);
    assert_non_null(weft_model_parameters(model).items[0].tensor.strides);
    weft_model_close(model);
}

/* next = -x * gain + x. Then total, the sum of x over the batch, needs x as it was, and opposite =
 * -gain could be computed in place. */
static weft_draft *draft_rollout(void) {
    weft_draft *draft = weft_draft_new(18);
    DLTensor axes = TENSOR(INT64, (int64_t[]){0}, 1);
    weft_draft_input(draft, "x", FLOAT32, DIMS(WEFT_DYNAMIC, 3));
    weft_draft_input(draft, "gain", FLOAT32, DIMS(3));
    weft_draft_constant(draft, "axes", &axes);
    weft_draft_node(draft, "Neg", "x", "negated");
    weft_draft_node(draft, "Mul", "negated, gain", "scaled");
    weft_draft_node(draft, "Add", "scaled, x", "next");
    weft_draft_node(draft, "ReduceSum", "x, axes", "total");
    weft_draft_int(draft, "keepdims", 0);
    weft_draft_node(draft, "Neg", "gain", "opposite");
    weft_draft_output(draft, "next", FLOAT32, DIMS(WEFT_DYNAMIC, 3));
    weft_draft_output(draft, "total", FLOAT32, DIMS(3));
    weft_draft_output(draft, "opposite", FLOAT32, DIMS(3));
    return draft;
}

/* With three rows, `gain` and `total` are as long as the batch. */
static void an_output_may_be_the_next_input(void **state) {
    const host *h = *state;
    float x[9], expected[9], gain[] = {2, 3, -1}, total[3];
    share own = share_of(h->job, 3, 1);
    weft_model_options options = WEFT_MODEL_OPTIONS;
    options.inference_only = true;
    options.shared = (weft_strings){(const char *[]){"gain"}, 1};
    weft_named_tensor inputs[] = {{"x", TENSOR(FLOAT32, x + 3 * own.first, own.count, 3)},
                                  {"gain", TENSOR(FLOAT32, gain, 3)}};
    weft_tensors outputs, batch = {inputs, 2};
    weft_model *model = open_draft(h->job, draft_rollout(), options, batch);
    fill(x, 9, 1);
    fill(expected, 9, 1);
    for (int turn = 0; turn < 3; turn++) {
        assert_ok(weft_model_run(model, batch, &outputs));
        assert_true(gain[0] == 2);
        for (int k = 0; k < 3; k++)
            total[k] = expected[k] + expected[3 + k] + expected[6 + k];
        for (int i = 0; i < 9; i++)
            expected[i] *= 1 - gain[i % 3];
        assert_close(&outputs.items[0].tensor, expected + 3 * own.first, 3 * own.count);
        assert_close(&outputs.items[1].tensor, total, 3);
        inputs[0].tensor = outputs.items[0].tensor;
    }
    assert_refused(weft_model_step(model, batch, NULL), "inference_only");
    gain[0] = (float)h->rank;
    inputs[0].tensor = TENSOR(FLOAT32, x, 1, 3);
    if (h->ranks > 1)
        assert_refused(weft_model_run(model, batch, &outputs), "an input that has no rows");
    weft_model_close(model);
}

static void an_output_outlasts_the_input_that_it_repeats(void **state) {
    const host *h = *state;
    float x[] = {1, 2};
    weft_tensors outputs;
    weft_model *model = open_draft(h->job, draft_line(), line_options(), NO_DATA);
    assert_ok(weft_model_run(model, BATCH({"x", TENSOR(FLOAT32, x, 1, 2)}), &outputs));
    x[0] = 7;
    assert_ok(weft_model_run(model, BATCH({"x", outputs.items[1].tensor}), &outputs));
    assert_close(&outputs.items[1].tensor, (float[]){1, 2}, 2);
    weft_model_close(model);
}

/* The logits are w, and the label is 1 at [0, 0] and [1, 1]. */
static void probabilities_lie_along_the_class_axis(void **state) {
    const host *h = *state;
    DLTensor w = TENSOR(FLOAT32, ((float[]){0, 1, 2, 5}), 2, 2),
             ones = TENSOR(FLOAT32, ((float[]){1, 1, 1, 1}), 1, 2, 2);
    weft_tensors batch =
        BATCH({"x", ones}, {"label", TENSOR(FLOAT32, ((float[]){1, 0, 0, 1}), 1, 2, 2)});
    weft_draft *draft = weft_draft_new(18);
    weft_draft_input(draft, "x", FLOAT32, DIMS(WEFT_DYNAMIC, 2, 2));
    weft_draft_parameter(draft, "w", &w);
    weft_draft_node(draft, "Mul", "x, w", "logits");
    weft_draft_output(draft, "logits", FLOAT32, DIMS(WEFT_DYNAMIC, 2, 2));
    weft_model_options options = WEFT_MODEL_OPTIONS;
    weft_model *model;
    assert_ok(weft_draft_bytes(draft, &options.bytes, &options.byte_count));
    assert_refused(weft_model_open(h->job, &options, batch, &model), "set `class_axis`");
    for (options.class_axis = -1; options.class_axis <= 1; options.class_axis += 2) {
        double loss, more = options.class_axis == 1;
        assert_ok(weft_model_open(h->job, &options, batch, &model));
        assert_ok(weft_model_step(model, batch, &loss));
        assert_true(fabs(2 * loss - log1p(exp(1 + more)) - log1p(exp(-3 - more))) < 1e-5);
        weft_model_close(model);
    }
    weft_draft_free(draft);
}

/* From x [rows, columns]: "turned" is its transpose, and "y" its softmax down each column. */
static weft_draft *draft_columns(const char *output) {
    weft_draft *draft = weft_draft_new(18);
    weft_draft_input(draft, "x", FLOAT32, DIMS(WEFT_DYNAMIC, WEFT_DYNAMIC));
    weft_draft_node(draft, "Transpose", "x", "turned");
    weft_draft_node(draft, "Softmax", "turned", "normalized");
    weft_draft_node(draft, "Transpose", "normalized", "y");
    weft_draft_output(draft, output, FLOAT32, DIMS(WEFT_DYNAMIC, WEFT_DYNAMIC));
    return draft;
}

static void an_output_has_rows_by_structure_and_not_by_size(void **state) {
    const host *h = *state;
    float row[8] = {(float)h->rank}, expected[8 * 8] = {0};
    weft_tensors batch = BATCH({"x", TENSOR(FLOAT32, row, 1, h->ranks)}), outputs;
    weft_model_options options = WEFT_MODEL_OPTIONS;
    options.inference_only = true;
    weft_model *model = open_draft(h->job, draft_columns("turned"), options, batch);
    assert_ok(weft_model_run(model, batch, &outputs));
    for (int r = 0; r < h->ranks; r++)
        expected[r] = (float)r;
    assert_close(&outputs.items[0].tensor, expected, (int64_t)h->ranks * h->ranks);
    weft_model_close(model);
}

static void ranks_rows_are_joined_only_on_the_axis_of_the_samples(void **state) {
    const host *h = *state;
    weft_tensors batch = BATCH({"x", TENSOR(FLOAT32, ((float[]){1, 2}), 1, 2)}), outputs;
    weft_model_options options = WEFT_MODEL_OPTIONS;
    weft_draft *draft = draft_columns("y");
    weft_model *model;
    options.inference_only = true;
    assert_ok(weft_draft_bytes(draft, &options.bytes, &options.byte_count));
    if (h->ranks > 1)
        assert_refused(weft_model_open(h->job, &options, batch, &model), "samples on axis 1");
    options.sample_axes = (weft_strings){(const char *[]){"x=0"}, 1};
    assert_ok(weft_model_open(h->job, &options, batch, &model));
    assert_ok(weft_model_run(model, batch, &outputs));
    float part = 1 / (float)h->ranks;
    assert_close(&outputs.items[0].tensor, (float[]){part, part}, 2);
    weft_model_close(model);
    weft_draft_free(draft);
}

static void the_callers_threads_are_left_alone(void **state) {
    const host *h = *state;
    int before = omp_get_max_threads();
    omp_set_num_threads(5);
    weft_model *model = open_draft(h->alone, draft_line(), line_options(), NO_DATA);
    assert_int_equal(omp_get_max_threads(), 5);
    omp_set_num_threads(7);
    assert_ok(weft_model_run(model, BATCH({"x", TENSOR(FLOAT32, ((float[]){1, 2}), 1, 2)}), NULL));
    weft_model_close(model);
    assert_int_equal(omp_get_max_threads(), 7);
    omp_set_num_threads(before);
}

/* Exactly so long, for a sanitizer to see any access beyond. */
static void older_and_shorter_options_work(void **state) {
    const host *h = *state;
    size_t size = offsetof(weft_model_options, inference_only);
    weft_model_options *old = malloc(size), all;
    weft_model *model;
    weft_draft *draft = draft_line();
    assert_non_null(old);
    weft_model_options_init(old, size);
    memcpy(&all, old, size);
    assert_ok(weft_draft_bytes(draft, &all.bytes, &all.byte_count));
    memcpy(old, &all, size);
    weft_tensors batch = BATCH({"x", TENSOR(FLOAT32, ((float[]){1, 2}), 1, 2)},
                               {"label", TENSOR(INT64, (int64_t[]){0}, 1)});
    double loss;
    assert_ok(weft_model_open(h->job, old, batch, &model));
    assert_ok(weft_model_step(model, batch, &loss));
    assert_true(loss == 0); /* the default, cross-entropy, of a single class */
    weft_model_close(model);
    all = WEFT_MODEL_OPTIONS;
    all.size += 8;
    assert_refused(weft_model_open(h->job, &all, batch, &model), "newer weft");
    weft_draft_free(draft);
    free(old);
}

int test_arithmetic(host *h) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(steps_follow_the_gradient_as_rows_change, h),
        cmocka_unit_test_prestate(tensors_are_not_copied, h),
        cmocka_unit_test_prestate(strides_and_types_are_followed, h),
        cmocka_unit_test_prestate(an_output_may_be_the_next_input, h),
        cmocka_unit_test_prestate(an_output_outlasts_the_input_that_it_repeats, h),
        cmocka_unit_test_prestate(probabilities_lie_along_the_class_axis, h),
        cmocka_unit_test_prestate(an_output_has_rows_by_structure_and_not_by_size, h),
        cmocka_unit_test_prestate(ranks_rows_are_joined_only_on_the_axis_of_the_samples, h),
        cmocka_unit_test_prestate(the_callers_threads_are_left_alone, h),
        cmocka_unit_test_prestate(older_and_shorter_options_work, h)};
    return cmocka_run_group_tests_name("arithmetic", tests, NULL, NULL);
}
