/* Adds an operator to weft, and trains a model that is built around it, on any number of ranks:
 *
 *     mpirun -np 2 ./snake [trained.onnx]
 *
 * Snake(x, a) = x + gain sin(a x)^2 is a periodic activation, with a frequency for each column.
 * The exit status is 0 if the model has learned its curve. */
#include <math.h>
#include <stdio.h>

#include <weft/draft.h>
#include <weft/model.h>
#include <weft/operator.h>

enum {
    WIDTH = 16,
    BATCH = 64,
    STEPS = 600
};

static const DLDataType float32 = {kDLFloat, 32, 1};

/* ---- The operator ---- */

static weft_status snake_shape(const weft_call *call) {
    const DLTensor *x = &call->inputs[0], *a = &call->inputs[1];
    for (int i = 0; i < 2; i++)
        if (call->inputs[i].dtype.code != kDLFloat || call->inputs[i].dtype.bits != 32)
            return weft_operator_error("input %d is not float32", i);
    if (x->ndim != 2 || a->ndim != 1 || a->shape[0] != x->shape[1])
        return weft_operator_error("it takes a matrix, and a frequency for each column");
    return NULL; /* the output is like x already */
}

static weft_status snake_forward(const weft_call *call) {
    const float *x = call->inputs[0].data, *a = call->inputs[1].data;
    float *y = call->outputs[0].data, gain = call->attributes[0].real;
    int64_t rows = call->inputs[0].shape[0], columns = call->inputs[0].shape[1];
    for (int64_t i = 0; i < rows * columns; i++) {
        float wave = sinf(a[i % columns] * x[i]);
        y[i] = x[i] + gain * wave * wave;
    }
    return NULL;
}

static weft_status snake_backward(const weft_call *call) {
    const float *x = call->inputs[0].data, *a = call->inputs[1].data;
    const float *dy = call->output_gradients[0].data, gain = call->attributes[0].real;
    float *dx = call->input_gradients[0].data, *da = call->input_gradients[1].data;
    int64_t rows = call->inputs[0].shape[0], columns = call->inputs[0].shape[1];
    for (int64_t i = 0; i < rows * columns; i++) {
        float slope = gain * sinf(2 * a[i % columns] * x[i]);
        if (dx)
            dx[i] = dy[i] * (1 + slope * a[i % columns]);
        if (da)
            da[i % columns] += dy[i] * slope * x[i];
    }
    return NULL;
}

static weft_status add_snake(weft_job *job) {
    weft_attribute gain = {.name = "gain", .kind = WEFT_ATTRIBUTE_FLOAT, .real = 1};
    weft_operator snake = WEFT_OPERATOR;
    snake.type = "com.example.Snake";
    snake.min_inputs = snake.max_inputs = 2;
    snake.attributes = &gain;
    snake.attribute_count = 1;
    snake.sample_inputs = 1 << 0; /* x has a row for each sample, and all share a */
    snake.shape = snake_shape;
    snake.forward = snake_forward;
    snake.backward = snake_backward;
    return weft_job_add_operator(job, &snake);
}

/* ---- A model around it ---- */

static DLTensor floats(float *data, int ndim, int64_t *shape) {
    return (DLTensor){
        .data = data, .device = {kDLCPU, 0}, .ndim = ndim, .dtype = float32, .shape = shape};
}

/* It has WIDTH numbers, which are spread over [-scale, scale]. */
static void add_parameter(weft_draft *draft, const char *name, int ndim, int64_t *shape,
                          float scale, float seed) {
    float numbers[WIDTH];
    for (int i = 0; i < WIDTH; i++)
        numbers[i] = scale * sinf(seed * (float)(i + 1));
    DLTensor value = floats(numbers, ndim, shape);
    weft_draft_parameter(draft, name, &value);
}

static weft_draft *draft_model(void) {
    weft_draft *draft = weft_draft_new(20);
    weft_draft_input(draft, "x", float32, 2, (int64_t[]){WEFT_DYNAMIC, 1});
    add_parameter(draft, "w1", 2, (int64_t[]){1, WIDTH}, 1, 2);
    add_parameter(draft, "b1", 1, (int64_t[]){WIDTH}, 1, 5);
    add_parameter(draft, "a", 1, (int64_t[]){WIDTH}, 2, 7);
    add_parameter(draft, "w2", 2, (int64_t[]){WIDTH, 1}, 0.1F, 11);
    weft_draft_node(draft, "Gemm", "x, w1, b1", "hidden");
    weft_draft_node(draft, "com.example.Snake", "hidden, a", "waves");
    weft_draft_float(draft, "gain", 0.5F);
    weft_draft_node(draft, "MatMul", "waves, w2", "y");
    weft_draft_output(draft, "y", float32, 2, (int64_t[]){WEFT_DYNAMIC, 1});
    return draft;
}

static weft_status open_model(weft_job *job, weft_tensors batch, weft_model **model) {
    weft_model_options options = WEFT_MODEL_OPTIONS;
    options.loss = WEFT_LOSS_MSE;
    options.learning_rate = 0.01;
    weft_draft *draft = draft_model();
    weft_status status = weft_draft_bytes(draft, &options.bytes, &options.byte_count);
    if (!status)
        status = weft_model_open(job, &options, batch, model);
    weft_draft_free(draft);
    return status;
}

/* Fits sin(3 x) on [-2, 2], of which each rank has a stretch. */
static weft_status train(weft_job *job, const char *path, double *loss) {
    int rank = weft_job_rank(job), ranks = weft_job_size(job), first = BATCH * rank / ranks;
    int64_t shape[] = {BATCH * (rank + 1) / ranks - first, 1};
    float x[BATCH], label[BATCH];
    for (int i = 0; i < shape[0]; i++) {
        x[i] = 4.0F * (float)(first + i) / BATCH - 2;
        label[i] = sinf(3 * x[i]);
    }
    weft_named_tensor items[] = {{"x", floats(x, 2, shape)}, {"label", floats(label, 2, shape)}};
    weft_tensors batch = {items, 2};
    weft_model *model;
    weft_status status = open_model(job, batch, &model);
    if (status)
        return status;
    for (int step = 0; step <= STEPS && !status; step++) {
        status = weft_model_step(model, batch, loss);
        if (!status && rank == 0 && step % 200 == 0)
            printf("step %3d: loss %.5f\n", step, *loss);
    }
    if (!status && path)
        status = weft_model_save(model, path);
    weft_model_close(model);
    return status;
}

int main(int argc, char **argv) {
    weft_job_options options = WEFT_JOB_OPTIONS;
    weft_job *job = NULL;
    double loss = NAN;
    weft_status status = weft_job_open(&options, &job);
    if (!status)
        status = add_snake(job);
    if (!status)
        status = train(job, argc > 1 ? argv[1] : NULL, &loss);
    int code = (int)weft_status_code(status);
    if (status)
        (void)fprintf(stderr, "snake: %s\n", weft_status_message(status));
    if (status && job && weft_job_failed_alone(job))
        weft_job_abort(job, code);
    weft_status_free(status);
    weft_job_close(job);
    return code ? code : !(loss < 1e-3);
}
