/* A draft is a model like any other: it runs, trains, is saved, and trains on from its file. */
#include "tests/custom/networks.h"
#include "tests/data/files.h"

#define FLOAT32 ((DLDataType){kDLFloat, 32, 1})

static weft_job *open_job(void) {
    weft_job_options options = WEFT_JOB_OPTIONS;
    weft_job *job;
    assert_ok(weft_job_open(&options, &job));
    return job;
}

static weft_model_options descent(void) {
    weft_model_options options = WEFT_MODEL_OPTIONS;
    options.loss = WEFT_LOSS_OUTPUT;
    options.optimizer = WEFT_OPTIMIZER_SGD;
    options.learning_rate = 1;
    options.device = WEFT_DEVICE_CPU;
    return options;
}

static const void *read_numbers(weft_model *model, const char *name) {
    DLTensor value;
    assert_ok(weft_model_read(model, name, &value));
    return value.data;
}

/* One step of an RNN with a ReLU, on x + [1, 2], with weights that are given transposed. */
static void strings_tensors_and_strides_arrive(void **state) {
    (void)state;
    weft_draft *draft = weft_draft_new(17);
    DLTensor shift = tensor_of((float[]){1, 2}, FLOAT32, 1, (int64_t[]){2});
    DLTensor w = tensor_of((float[]){1, -3, 2, -4}, FLOAT32, 3, (int64_t[]){1, 2, 2});
    w.strides = (int64_t[]){4, 1, 2};
    weft_draft_input(draft, "x", FLOAT32, 3, (int64_t[]){WEFT_DYNAMIC, 1, 2});
    weft_draft_parameter(draft, "w", &w);
    weft_draft_node(draft, "Constant", "", "shift");
    weft_draft_tensor(draft, "value", &shift);
    weft_draft_node(draft, "ai.onnx.Add", " x ,shift", "moved");
    weft_draft_node(draft, "RNN", "moved, w, w", ", y");
    weft_draft_int(draft, "hidden_size", 2);
    weft_draft_int(draft, "layout", 1);
    weft_draft_strings(draft, "activations", 1, (const char *[]){"Relu"});
    weft_draft_output(draft, "y", FLOAT32, 3, (int64_t[]){WEFT_DYNAMIC, 1, 2});
    memset(w.data, 0, 4 * sizeof(float));

    weft_job *job = open_job();
    weft_model *model;
    weft_model_options options = descent();
    weft_named_tensor x = {"x", tensor_of((float[]){9, 98}, FLOAT32, 3, (int64_t[]){1, 1, 2})};
    weft_tensors batch = {&x, 1}, y;
    assert_ok(weft_draft_bytes(draft, &options.bytes, &options.byte_count));
    assert_ok(weft_model_open(job, &options, batch, &model));
    weft_draft_free(draft);
    assert_ok(weft_model_run(model, batch, &y));
    assert_memory_equal(y.items[0].tensor.data, ((float[]){210, 0}), 2 * sizeof(float));
    weft_model_close(model);
    weft_job_close(job);
}

/* Judged by their shapes, as an exporter's would be, the single number would stay and the vector
 * would train. y = scale x + sum(fixed) */
static void what_trains_is_saved_with_the_model(void **state) {
    enum {
        LARGE = 1 << 16 /* a file's constant of this size is left in its mapping */
    };
    double *ones = weft_arena_alloc(*state, LARGE, sizeof *ones), loss;
    for (int i = 0; i < LARGE; i++)
        ones[i] = 1;
    weft_draft *draft = weft_draft_new(17);
    DLTensor scale = tensor_of((double[]){5}, FLOAT64, 0, NULL);
    DLTensor fixed = tensor_of(ones, FLOAT64, 1, (int64_t[]){LARGE});
    weft_draft_input(draft, "x", FLOAT64, 1, (int64_t[]){WEFT_DYNAMIC});
    weft_draft_parameter(draft, "the \"scale\"", &scale);
    weft_draft_constant(draft, "fixed", &fixed);
    weft_draft_node(draft, "Mul", "the \"scale\", x", "scaled");
    weft_draft_node(draft, "ReduceSum", "fixed", "sum");
    weft_draft_node(draft, "Add", "scaled, sum", "y");
    weft_draft_output(draft, "y", FLOAT64, 1, (int64_t[]){WEFT_DYNAMIC});

    weft_job *job = open_job();
    weft_named_tensor x = {"x", tensor_of((double[]){1, 3}, FLOAT64, 1, (int64_t[]){2})};
    weft_model_options options = descent();
    assert_ok(weft_draft_bytes(draft, &options.bytes, &options.byte_count));
    for (int round = 0; round < 2; round++) {
        weft_model *model;
        assert_ok(weft_model_open(job, &options, (weft_tensors){&x, 1}, &model));
        assert_ok(weft_model_step(model, (weft_tensors){&x, 1}, &loss));
        assert_true(loss == LARGE + 2 * (5 - 2 * round));
        assert_true(*(const double *)read_numbers(model, "the \"scale\"") == 3 - 2 * round);
        assert_ok(round ? NULL : weft_model_save(model, "saved.onnx"));
        weft_model_close(model);
        options = descent();
        options.path = "saved.onnx";
    }
    weft_draft_free(draft);
    weft_job_close(job);
}

static void count_step(void *sized, const weft_step_report *report) {
    *(int *)sized += report->size == sizeof *report;
}

static void count_validation(void *sized, const weft_validation_report *report) {
    *(int *)sized += report->size == sizeof *report;
}

static void train_from_files(weft_job *job, bool spelled_out, const char *out) {
    weft_train_options options = WEFT_TRAIN_OPTIONS;
    weft_draft *draft = draft_network(PICKED, spelled_out);
    assert_ok(weft_draft_save(draft, "model.onnx"));
    weft_draft_free(draft);
    options.model = "model.onnx";
    options.out = out;
    options.data = (weft_strings){(const char *[]){"x=x.npy", "label=x.npy", "picks=p.npy"}, 3};
    options.validation = options.data;
    options.loss = WEFT_LOSS_MSE;
    options.learning_rate = 0.1;
    options.batch = 2;
    options.epochs = 2;
    options.device = WEFT_DEVICE_CPU;
    int sized = 0;
    options.on_step = count_step;
    options.on_validation = count_validation;
    options.context = &sized;
    assert_ok(weft_train(job, &options));
    assert_int_equal(sized, 2 * (2 + 1)); /* in each epoch, two steps and a validation */
}

static double loss_of(weft_job *job, const char *path) {
    weft_model_options options = descent();
    weft_model *model;
    rows r;
    double loss;
    options.path = path;
    options.loss = WEFT_LOSS_MSE;
    take_rows(job, SAMPLES, &r);
    assert_ok(weft_model_open(job, &options, r.batch, &model));
    assert_ok(weft_model_step(model, r.batch, &loss));
    weft_model_close(model);
    return loss;
}

static void a_file_with_registered_operators_trains(void **state) {
    (void)state;
    tally seen = {0};
    weft_job *job = open_job();
    weft_operator wave = wave_operator(&seen), pick = pick_operator(&seen);
    assert_ok(weft_job_add_operator(job, &wave));
    assert_ok(weft_job_add_operator(job, &pick));
    PUT_NPY("x.npy", "<f8", "(3, 4)", double, 1, 2, 0, -1, 0.5, 1, -2, 1, 0, 3, 1, -1);
    PUT_NPY("p.npy", "<i8", "(3, 1)", int64_t, 3, 0, 2);
    train_from_files(job, false, "registered");
    assert_int_equal(seen.created, 3 * 2 * 2); /* the full and the short batch, to validate too */
    assert_int_equal(seen.destroyed, seen.created);
    train_from_files(job, true, "spelled");
    double expected = loss_of(job, "spelled/model.onnx");
    assert_true(fabs(loss_of(job, "registered/model.onnx") - expected) < 1e-9);
    assert_true(fabs(loss_of(job, "model.onnx") - expected) > 1e-3);
    weft_job_close(job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strings_tensors_and_strides_arrive),
        cmocka_unit_test(what_trains_is_saved_with_the_model),
        cmocka_unit_test(a_file_with_registered_operators_trains),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
