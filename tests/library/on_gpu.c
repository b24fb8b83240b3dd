/* A model on a GPU: tensors in its memory, calls from other threads, and when a run ended. The
 * tests reach into the handle for its driver, with which they allocate and copy as a caller would
 * with CUDA. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "comm/transport.h"
#include "core/clock.h"
#include "trainer/loader/tensors.h"
#include "trainer/model/plan_cache.h"
#include "trainer/model/step.h"

#include "tests/library/host.h"

/* Every rank passes these two rows, so the means are those of one rank. By draft_line's weights the
 * outputs are -1.25 and -2.25, and the errors -2 and -4. */
static const float X[] = {1, 2, 3, 4}, LABEL[] = {0.75F, 1.75F}, Y[] = {-1.25F, -2.25F};
static const float W_GRADIENT[] = {-14, -20}, W_AFTER_A_STEP[] = {1.9F, 1};
#define LOSS 10

#define ON_HOST BATCH({"x", TENSOR(FLOAT32, X, 2, 2)}, {"label", TENSOR(FLOAT32, LABEL, 2, 1)})

typedef struct caller {
    weft_model *model;
    const weft_device *device;
    weft_arena *arena; /* the model's */
    weft_stream *stream;
} caller;

static void enter(const caller *c) {
    assert_ok(c->device->driver->enter(c->device->driver_context));
}

static void leave(const caller *c) {
    c->device->driver->leave(c->device->driver_context);
}

static caller caller_of(weft_model *model) {
    caller c = {model, &model->session.device, .arena = &model->session.arena};
    assert_int_equal(weft_model_device(model).device_type, kDLCUDA);
    enter(&c);
    assert_ok(c.device->driver->new_stream(c.arena, &c.stream));
    leave(&c);
    weft_model_set_stream(model, c.stream);
    return c;
}

static caller open_line(const host *h) {
    return caller_of(open_draft(h->job, draft_line(), line_options(), ON_HOST));
}

/* Moves the `bytes` at the tensor's data on the caller's stream, and does not wait. */
static DLTensor to_gpu(const caller *c, DLTensor tensor, size_t bytes) {
    void *pinned;
    enter(c);
    assert_ok(c->device->driver->allocate_pinned(c->arena, bytes, &pinned));
    weft_copy_runs copy = {.from = memcpy(pinned, tensor.data, bytes), .length = bytes, .runs = 1};
    assert_ok(c->device->allocate(c->arena, bytes, &copy.to));
    assert_ok(c->device->driver->copy(c->stream, &copy));
    leave(c);
    tensor.data = copy.to;
    tensor.device = weft_model_device(c->model);
    return tensor;
}

#define GPU_TENSOR(c, type, array, ...) to_gpu(c, TENSOR(type, array, __VA_ARGS__), sizeof(array))

/* Likewise the other way. The copy is there after wait_for_stream. */
static DLTensor start_reading(const caller *c, DLTensor tensor, int64_t count) {
    weft_copy_runs copy = {.from = tensor.data, .length = (size_t)count * sizeof(float), .runs = 1};
    assert_int_equal(tensor.device.device_type, kDLCUDA);
    assert_int_equal(tensor.device.device_id, weft_model_device(c->model).device_id);
    enter(c);
    assert_true(c->device->driver->holds(c->device->driver_context, copy.from, copy.length));
    assert_ok(c->device->driver->allocate_pinned(c->arena, copy.length, &copy.to));
    assert_ok(c->device->driver->copy(c->stream, &copy));
    leave(c);
    tensor.data = copy.to;
    return tensor;
}

static void wait_for_stream(const caller *c) {
    weft_event *event;
    enter(c);
    assert_ok(c->device->driver->new_event(c->arena, &event));
    assert_ok(c->device->driver->record(c->stream, event));
    for (bool reached = false; !reached;)
        assert_ok(c->device->driver->reached(event, &reached));
    leave(c);
}

static void assert_on_gpu(const caller *c, DLTensor found, const float *expected, int64_t count) {
    DLTensor copy = start_reading(c, found, count);
    wait_for_stream(c);
    assert_close(&copy, expected, count);
}

static void assert_loss(const caller *c, DLTensor x, DLTensor label) {
    double loss;
    assert_ok(weft_model_gradients(c->model, BATCH({"x", x}, {"label", label}), &loss, NULL));
    assert_true(fabs(loss - LOSS) < 1e-5);
}

static void inputs_of_any_type_and_strides(void **state) {
    static const float transposed[] = {1, 3, 2, 4}, backwards[] = {4, 3, 2, 1};
    static const float shifted[] = {9, 1, 2, 3, 4};
    static const int32_t integers[] = {1, 2, 3, 4};
    caller c = open_line(*state);
    assert_loss(&c, GPU_TENSOR(&c, FLOAT32, X, 2, 2), GPU_TENSOR(&c, FLOAT32, LABEL, 2, 1));
    DLTensor label = TENSOR(FLOAT32, LABEL, 2, 1);
    assert_loss(&c, GPU_TENSOR(&c, INT32, integers, 2, 2), label);
    DLTensor x = GPU_TENSOR(&c, FLOAT32, transposed, 2, 2);
    x.strides = (int64_t[]){1, 2};
    assert_loss(&c, x, label);
    x = GPU_TENSOR(&c, FLOAT32, backwards, 2, 2);
    x.strides = (int64_t[]){-2, -1};
    x.byte_offset = 3 * sizeof(float);
    assert_loss(&c, x, label);
    x = GPU_TENSOR(&c, FLOAT32, shifted, 2, 2);
    x.byte_offset = sizeof(float);
    assert_loss(&c, x, label);
    weft_model_close(c.model);
}

/* So wide a padding leaves nothing of a picture, so the outputs are 0. */
static void pictures_are_augmented(void **state) {
    static const float pictures[] = {1, 2, 3, 4, 5, 6, 7, 8};
    weft_draft *draft = weft_draft_new(18);
    DLTensor w = TENSOR(FLOAT32, X, 4, 1), label = TENSOR(FLOAT32, LABEL, 2, 1);
    weft_draft_input(draft, "x", FLOAT32, DIMS(WEFT_DYNAMIC, 2, 2));
    weft_draft_parameter(draft, "w", &w);
    weft_draft_node(draft, "Flatten", "x", "flat");
    weft_draft_node(draft, "MatMul", "flat, w", "y");
    weft_draft_output(draft, "y", FLOAT32, DIMS(WEFT_DYNAMIC, 1));
    weft_model_options options = line_options();
    options.augment = (weft_strings){(const char *[]){"x=pad-crop:60000"}, 1};
    caller c =
        caller_of(open_draft(((host *)*state)->job, draft, options,
                             BATCH({"x", TENSOR(FLOAT32, pictures, 2, 2, 2)}, {"label", label})));
    DLTensor x = GPU_TENSOR(&c, FLOAT32, pictures, 2, 2, 2);
    double loss;
    assert_ok(weft_model_step(c.model, BATCH({"x", x}, {"label", label}), &loss));
    assert_true(fabs(loss - (0.75 * 0.75 + 1.75 * 1.75) / 2) < 1e-5);
    assert_on_gpu(&c, x, pictures, 8);
    weft_model_close(c.model);
}

static void results_and_parameters(void **state) {
    static const float zeros[] = {0, 0}, biases[] = {0.85F, 0.85F};
    caller c = open_line(*state);
    weft_tensors results;
    DLTensor w;
    double loss;
    assert_ok(weft_model_set_result_device(c.model, kDLCUDA));
    assert_ok(weft_model_run(c.model, ON_HOST, &results));
    assert_on_gpu(&c, results.items[1].tensor, X, 4);
    assert_ok(weft_model_run(c.model, BATCH({"x", results.items[1].tensor}), &results));

    /* The next call overwrites the output, but only after the caller's stream has read it. */
    DLTensor y = start_reading(&c, results.items[0].tensor, 2);
    y = TENSOR(FLOAT32, y.data, 2, 1); /* its shape goes with the output */
    assert_ok(weft_model_gradients(c.model, ON_HOST, &loss, &results));
    wait_for_stream(&c);
    assert_close(&y, Y, 2);
    assert_true(fabs(loss - LOSS) < 1e-5);
    assert_string_equal(results.items[0].name, "w");
    assert_on_gpu(&c, results.items[0].tensor, W_GRADIENT, 2);

    assert_ok(weft_model_step(c.model, ON_HOST, NULL));
    assert_ok(weft_model_read(c.model, "w", &w));
    assert_on_gpu(&c, w, W_AFTER_A_STEP, 2);
    w = GPU_TENSOR(&c, FLOAT32, zeros, 2, 1);
    assert_ok(weft_model_write(c.model, "w", &w));
    assert_ok(weft_model_set_result_device(c.model, kDLCPU));
    assert_ok(weft_model_run(c.model, ON_HOST, &results));
    assert_close(&results.items[0].tensor, biases, 2);
    weft_model_close(c.model);
}

/* The ranks then need each other's rows, and hold the weights in shares. */
static void under_a_pipeline(void **state) {
    const host *h = *state;
    weft_model_options options = line_options();
    options.parallel.pipeline = h->ranks;
    options.micro_batches = 2;
    caller c = caller_of(open_draft(h->job, draft_line(), options, ON_HOST));
    DLTensor w;
    assert_ok(weft_model_set_result_device(c.model, kDLCUDA));
    assert_ok(weft_model_step(c.model,
                              BATCH({"x", GPU_TENSOR(&c, FLOAT32, X, 2, 2)},
                                    {"label", GPU_TENSOR(&c, FLOAT32, LABEL, 2, 1)}),
                              NULL));
    assert_ok(weft_model_read(c.model, "w", &w));
    assert_on_gpu(&c, w, W_AFTER_A_STEP, 2);
    weft_model_close(c.model);
}

static void assert_step_refused(weft_model *model, DLTensor x, DLTensor label, const char *words) {
    assert_error(weft_model_step(model, BATCH({"x", x}, {"label", label}), NULL), WEFT_REFUSED,
                 words);
    assert_int_equal(weft_model_steps(model), 0);
}

static void bad_tensors_are_refused(void **state) {
    static const float with_nan[] = {1, 2, NAN, 4}, huge[] = {3e38F, 3e38F, 3e38F, 3e38F};
    caller c = open_line(*state);
    DLTensor x = GPU_TENSOR(&c, FLOAT32, X, 2, 2), label = TENSOR(FLOAT32, LABEL, 2, 1);
    DLTensor elsewhere = x, on_host = x, misaligned = x;
    elsewhere.device.device_id += 1;
    on_host.data = (void *)X;
    misaligned.byte_offset = 2;
    assert_step_refused(c.model, elsewhere, label, "but this rank's model is on GPU");
    assert_step_refused(c.model, on_host, label, "not all in the memory of GPU");
    assert_step_refused(c.model, misaligned, label, "not aligned for float32");
    assert_step_refused(c.model, GPU_TENSOR(&c, FLOAT32, with_nan, 2, 2), label,
                        "\"x\" holds nan at row 1, but values must be finite");
    /* Their sum overflows, but each is finite. */
    assert_ok(weft_model_gradients(
        c.model, BATCH({"x", GPU_TENSOR(&c, FLOAT32, huge, 2, 2)}, {"label", label}), NULL, NULL));
    assert_error(weft_model_set_result_device(c.model, kDLOpenCL), WEFT_REFUSED, "DLPack type 4");
    assert_loss(&c, x, label);
    weft_model_close(c.model);
}

static void labels_are_checked(void **state) {
    static const int64_t classes[] = {0, 2};
    const host *h = *state;
    weft_model_options options = line_options();
    options.loss = WEFT_LOSS_CROSS_ENTROPY;
    weft_draft *draft = weft_draft_new(18);
    weft_draft_input(draft, "x", FLOAT32, DIMS(WEFT_DYNAMIC, 2));
    add_weights(draft, "w", DIMS(2, 2));
    weft_draft_node(draft, "MatMul", "x, w", "y");
    weft_draft_output(draft, "y", FLOAT32, DIMS(WEFT_DYNAMIC, 2));
    DLTensor x = TENSOR(FLOAT32, X, 2, 2);
    caller c = caller_of(
        open_draft(h->job, draft, options, BATCH({"x", x}, {"label", TENSOR(INT64, classes, 2)})));
    assert_step_refused(c.model, x, GPU_TENSOR(&c, INT64, classes, 2),
                        "\"label\" holds 2 at row 1, but output \"y\" has classes 0 to 1");
    weft_model_close(c.model);
}

static void a_model_on_the_cpu_refuses(void **state) {
    const host *h = *state;
    weft_model_options options = line_options();
    options.device = WEFT_DEVICE_CPU;
    weft_model *model = open_draft(h->job, draft_line(), options, ON_HOST);
    DLTensor x = TENSOR(FLOAT32, X, 2, 2);
    x.device.device_type = kDLCUDA;
    assert_int_equal(weft_model_device(model).device_type, kDLCPU);
    assert_step_refused(model, x, TENSOR(FLOAT32, LABEL, 2, 1),
                        "GPU 0, but the model runs on the CPU");
    assert_error(weft_model_set_result_device(model, kDLCUDA), WEFT_REFUSED, "runs on the CPU");
    weft_model_close(model);
}

typedef struct errand {
    weft_model *model;
    int (*get_context)(void **context); /* CUDA's cuCtxGetCurrent */
    weft_status status;
    double loss;
    void *after_step, *after_close;
} errand;

static void *step_and_close(void *argument) {
    errand *e = argument;
    e->status = weft_model_step(e->model, ON_HOST, &e->loss);
    e->get_context(&e->after_step);
    weft_model_close(e->model);
    e->get_context(&e->after_close);
    return NULL;
}

static void any_thread_may_call_and_keeps_its_gpu(void **state) {
    const host *h = *state;
    const char *module = getenv("WEFT_CUDA_MODULE");
    void *library = dlopen(module ? module : "libweft-cuda.so", RTLD_NOW);
    void *function = dlsym(library, "cuCtxGetCurrent"), *before, *after;
    if (!function) /* a device that is not CUDA's */
        skip();
    errand e = {0};
    memcpy(&e.get_context, &function, sizeof function);
    assert_int_equal(e.get_context(&before), 0);
    e.model = open_draft(h->alone, draft_line(), line_options(), ON_HOST);
    assert_int_equal(e.get_context(&after), 0);
    assert_ptr_equal(after, before);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, step_and_close, &e), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_ok(e.status);
    assert_true(fabs(e.loss - LOSS) < 1e-5);
    assert_null(e.after_step);
    assert_null(e.after_close);
}

/* The host looks long after the GPU is done. The bound holds however slow the machine is. */
static void a_run_ends_when_the_gpu_is_done(void **state) {
    caller c = open_line(*state);
    const weft_program *program = c.model->plans->feed.program;
    weft_pending_run runs[2];
    assert_ok(weft_model_step(c.model, ON_HOST, NULL));
    enter(&c);
    double start = weft_now(), done = 0;
    for (int i = 0; i < 2; i++) {
        assert_ok(weft_program_launch(program, &(weft_run_request){.is_step = true}, &runs[i]));
        assert_ok(weft_streams_drain(program->worker->streams));
        done = weft_now();
        nanosleep(&(struct timespec){.tv_nsec = i * 50000000L}, NULL);
        assert_ok(weft_program_finish(&runs[i]));
    }
    leave(&c);
    assert_true(start <= runs[0].ended_at && runs[0].ended_at <= runs[1].ended_at);
    assert_true(runs[1].ended_at - runs[0].ended_at <= done - start + 1e-3);
    weft_model_close(c.model);
}

/* Its first launch may wait for all ranks, and one that has found a bad value launches nothing. */
static void no_rank_launches_a_new_plan_ahead_alone(void **state) {
    static const float with_nan[] = {NAN, 2};
    const host *h = *state;
    weft_model *model = open_line(h).model;
    if (h->ranks == 1 || model->session.worker->transport->needs_host) {
        weft_model_close(model);
        skip();
        return;
    }
    const weft_tensors tensors[] = {ON_HOST,
                                    BATCH({"x", TENSOR(FLOAT32, h->rank ? with_nan : X, 1, 2)},
                                          {"label", TENSOR(FLOAT32, LABEL, 1, 1)})};
    weft_batch batches[2];
    weft_cached_plan *plan;
    weft_outcome outcome;
    assert_ok(weft_model_enter(model));
    for (int i = 0; i < 2; i++) {
        weft_tensor_request request = {WEFT_ACTION_STEP, .tensors = tensors[i]};
        assert_ok(weft_batch_of_tensors(&model->session, &model->scratch, &request, &batches[i]));
        assert_ok(weft_model_plan(model, &batches[i], &plan));
        assert_true(weft_program_can_overlap(plan->feed.program));
    }
    assert_ok(weft_model_compute(model, batches, (weft_next_batch){&batches[1], true}, &outcome));
    assert_false(weft_model_is_ahead(model));
    weft_status status = weft_model_compute(model, &batches[1], (weft_next_batch){0}, &outcome);
    assert_error(weft_model_leave(model, status), WEFT_REFUSED, "\"x\" holds nan");
    assert_int_equal(weft_model_steps(model), 1);
    weft_model_close(model);
}

int test_on_gpu(host *h) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(inputs_of_any_type_and_strides, h),
        cmocka_unit_test_prestate(pictures_are_augmented, h),
        cmocka_unit_test_prestate(results_and_parameters, h),
        cmocka_unit_test_prestate(under_a_pipeline, h),
        cmocka_unit_test_prestate(bad_tensors_are_refused, h),
        cmocka_unit_test_prestate(labels_are_checked, h),
        cmocka_unit_test_prestate(a_model_on_the_cpu_refuses, h),
        cmocka_unit_test_prestate(a_run_ends_when_the_gpu_is_done, h),
        cmocka_unit_test_prestate(no_rank_launches_a_new_plan_ahead_alone, h),
        cmocka_unit_test_prestate(any_thread_may_call_and_keeps_its_gpu, h)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
