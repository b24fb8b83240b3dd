/* What one rank gets wrong, all ranks are told, and the model stays as it was. */
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/library/host.h"

static const float numbers[] = {1, 2, 3, 4, NAN, 0};

#define X TENSOR(FLOAT32, numbers, 2, 2)
#define LABEL TENSOR(FLOAT32, numbers, 2)
#define GOOD BATCH({"x", X}, {"label", LABEL})

static void check_untouched_and_close(weft_model *model) {
    double loss;
    assert_int_equal(weft_model_steps(model), 0);
    assert_ok(weft_model_step(model, GOOD, &loss));
    assert_true(fabs(loss - (2.25 * 2.25 + 4.25 * 4.25) / 2) < 1e-5);
    weft_model_close(model);
}

static void bad_batches(void **state) {
    const host *h = *state;
    DLTensor on_gpu = X, misaligned = X, far = X;
    on_gpu.device.device_type = kDLCUDA;
    misaligned.byte_offset = 2;
    far.strides = (int64_t[]){INT64_MIN, 1};
    const struct {
        weft_tensors batch;
        const char *words;
    } cases[] = {
        {BATCH({"x", on_gpu}, {"label", LABEL}), "\"x\": it is on a device"},
        {BATCH({"x", misaligned}, {"label", LABEL}), "not aligned for float32"},
        {BATCH({"x", far}, {"label", LABEL}), "stride of its axis 0"},
        {BATCH({"x", TENSOR(FLOAT32, NULL, 2, 2)}, {"label", LABEL}), "data is NULL"},
        {BATCH({"x", TENSOR(((DLDataType){kDLFloat, 32, 4}), numbers, 2, 2)}, {"label", LABEL}),
         "lanes 4"},
        {BATCH({"x", TENSOR(FLOAT32, numbers, 2, 1)}, {"label", LABEL}), "needs [?, 2]"},
        {BATCH({"x", TENSOR(FLOAT32, numbers, -2, 2)}, {"label", LABEL}), "negative"},
        {BATCH({"x", TENSOR(FLOAT32, numbers, 1, 2)}, {"label", LABEL}),
         "has 2 rows, but \"x\" has 1"},
        {BATCH({"x", TENSOR(FLOAT32, numbers + 1, 2, 2)}, {"label", LABEL}), "at row 1"},
        {BATCH({"x", X}), "lacks \"label\""},
        {BATCH({"x", X}, {"x", X}), "twice"},
        {BATCH({"input", X}), "no such input"},
        {BATCH({NULL, X}), "no name"},
        {BATCH({"x", X}, {"label", X}), h->ranks > 1 ? "differ" : "expected the output's"},
    };
    weft_model *model = open_draft(h->job, draft_line(), line_options(), GOOD);
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        assert_refused(
            weft_model_step(model, h->rank == h->ranks - 1 ? cases[i].batch : GOOD, NULL),
            cases[i].words);
        assert_false(weft_job_failed_alone(h->job));
    }
    assert_refused(weft_model_step(model, BATCH({"x", X}, {"label", X}), NULL),
                   "expected the output's");
    assert_refused(weft_model_run(model, BATCH({"x", TENSOR(FLOAT32, NULL, 0, 2)}), NULL),
                   "no rows");
    check_untouched_and_close(model);
}

static void bad_parameters(void **state) {
    const host *h = *state;
    weft_model_options options = line_options();
    options.freeze = (weft_strings){(const char *[]){"b"}, 1};
    weft_model *model = open_draft(h->job, draft_line(), options, GOOD);
    DLTensor value = TENSOR(FLOAT32, numbers, 1);
    assert_refused(weft_model_write(model, "w", &value), "has shape [2, 1]");
    assert_refused(weft_model_write(model, "b", &value), "frozen");
    assert_refused(weft_model_read(model, "weight", &value), "no parameter \"weight\"");
    assert_ok(weft_model_read(model, "b", &value));
    assert_close(&value, (float[]){0.25F}, 1);
    value = TENSOR(FLOAT32, numbers + 3, 2, 1);
    assert_refused(weft_model_write(model, "w", &value), "finite");
    value = TENSOR(FLOAT32, numbers + (h->rank > 0), 2, 1);
    if (h->ranks > 1)
        assert_refused(weft_model_write(model, "w", &value), "different values");
    assert_refused(weft_model_set_learning_rate(model, -1), "at least 0");
    check_untouched_and_close(model);
}

static void bad_models_and_labels(void **state) {
    const host *h = *state;
    weft_model_options options = WEFT_MODEL_OPTIONS;
    weft_model *model = open_draft(h->job, draft_line(), options, GOOD);
    assert_refused(weft_model_step(model, GOOD, NULL), "has classes 0 to 0");
    weft_model_close(model);
    assert_refused(weft_model_open(h->job, &options, GOOD, &model), "no model");
    options.bytes = "not a model";
    options.byte_count = 11;
    assert_refused(weft_model_open(h->job, &options, GOOD, &model), "the model in memory: ");
    assert_null(model);
    options.seed = (uint64_t)h->rank;
    if (h->ranks > 1)
        assert_refused(weft_model_open(h->job, &options, GOOD, &model), "option `seed`");
    options.shared.count = 1;
    assert_refused(weft_model_open(h->job, &options, GOOD, &model), "not so many strings");
    options.shared.count = 0;
    options.schedule = WEFT_SCHEDULE_LINEAR;
    assert_refused(weft_model_open(h->job, &options, GOOD, &model), "`steps`");
}

static void a_loss_that_overflows_is_a_failure(void **state) {
    const host *h = *state;
    weft_model *model = open_draft(h->job, draft_line(), line_options(), GOOD);
    DLTensor huge = TENSOR(FLOAT32, ((float[]){3e38F, -3e38F}), 2, 1);
    path folder = path_in(h, "before diverging");
    double first, again;
    assert_ok(weft_model_step(model, GOOD, NULL));
    assert_ok(weft_model_checkpoint(model, folder.text));
    assert_ok(weft_model_gradients(model, GOOD, &first, NULL));
    assert_ok(weft_model_write(model, "w", &huge));
    assert_error(weft_model_step(model, GOOD, NULL), WEFT_FAILED, "at step 2");
    assert_false(weft_job_failed_alone(h->job));
    DLTensor unchanged;
    assert_ok(weft_model_read(model, "w", &unchanged));
    assert_same(&unchanged, &huge);
    assert_ok(weft_model_restore(model, folder.text, NULL));
    assert_ok(weft_model_gradients(model, GOOD, &again, NULL));
    assert_true(again == first);
    weft_model_close(model);
}

static void a_damaged_checkpoint_changes_nothing(void **state) {
    const host *h = *state;
    weft_model *model = open_draft(h->job, draft_line(), line_options(), GOOD);
    path folder = path_in(h, "damaged"), parts = path_in(h, "damaged/checkpoints/*/part*");
    double first, again;
    glob_t found;
    assert_ok(weft_model_step(model, GOOD, NULL));
    assert_ok(weft_model_checkpoint(model, folder.text));
    assert_ok(weft_model_step(model, GOOD, NULL));
    if (h->rank == 0) {
        struct stat facts = {0};
        assert_int_equal(glob(parts.text, 0, NULL, &found), 0);
        for (size_t i = found.gl_pathc; facts.st_size == 0;) {
            assert_true(i > 0);
            assert_int_equal(stat(found.gl_pathv[--i], &facts), 0);
            if (facts.st_size)
                assert_int_equal(truncate(found.gl_pathv[i], facts.st_size - 1), 0);
        }
        globfree(&found);
    }
    assert_ok(weft_model_gradients(model, GOOD, &first, NULL));
    assert_refused(weft_model_restore(model, folder.text, NULL), "damaged");
    assert_ok(weft_model_gradients(model, GOOD, &again, NULL));
    assert_true(again == first);
    weft_model_close(model);
}

static void newer_checkpoints_of_another_model_are_kept(void **state) {
    const host *h = *state;
    weft_model *ahead = open_draft(h->job, draft_line(), line_options(), GOOD),
               *behind = open_draft(h->job, draft_line(), line_options(), GOOD);
    path folder = path_in(h, "contested");
    int64_t step;
    assert_ok(weft_model_step(ahead, GOOD, NULL));
    assert_ok(weft_model_checkpoint(ahead, folder.text));
    assert_ok(weft_model_restore(behind, folder.text, NULL));
    assert_ok(weft_model_step(ahead, GOOD, NULL));
    assert_ok(weft_model_checkpoint(ahead, folder.text));
    assert_refused(weft_model_checkpoint(behind, folder.text), "another run");
    assert_ok(weft_model_restore(behind, folder.text, &step));
    assert_int_equal(step, 2);
    weft_model_close(ahead);
    weft_model_close(behind);
}

int test_refusals(host *h) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(bad_batches, h),
        cmocka_unit_test_prestate(bad_parameters, h),
        cmocka_unit_test_prestate(bad_models_and_labels, h),
        cmocka_unit_test_prestate(a_damaged_checkpoint_changes_nothing, h),
        cmocka_unit_test_prestate(newer_checkpoints_of_another_model_are_kept, h),
        cmocka_unit_test_prestate(a_loss_that_overflows_is_a_failure, h)};
    return cmocka_run_group_tests_name("refusals", tests, NULL, NULL);
}
