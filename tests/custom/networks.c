/* The tests' operators and networks. */
#include "tests/custom/networks.h"

#include <stdio.h>
#include <stdlib.h>

static int64_t rows_of(const weft_call *call) {
    return call->inputs[0].shape[0];
}

static void count_forward(const weft_call *call) {
    tally *seen = call->context;
    seen->forwards++;
    seen->saw_backward = call->has_backward;
    seen->most_rows = rows_of(call) > seen->most_rows ? rows_of(call) : seen->most_rows;
}

static weft_status wave_create(const weft_call *call, void **state) {
    ((tally *)call->context)->created++;
    *state = calloc((size_t)rows_of(call) * WIDTH, sizeof(double));
    return *state ? NULL : weft_operator_error("no memory");
}

static void wave_destroy(void *context, void *state) {
    ((tally *)context)->destroyed++;
    free(state);
}

static weft_status wave_forward(const weft_call *call) {
    const double *x = call->inputs[0].data, *a = call->inputs[1].data;
    double *y = call->outputs[0].data, *cosines = call->state;
    count_forward(call);
    const int64_t *strides = call->outputs[0].strides;
    if (!call->inputs[0].strides || !strides || strides[0] != WIDTH || strides[1] != 1)
        return weft_operator_error("the strides are missing or wrong");
    for (int64_t i = 0; i < rows_of(call) * WIDTH; i++) {
        y[i] = x[i] + call->attributes[0].real * sin(a[i % WIDTH] * x[i]);
        cosines[i] = call->has_backward ? cos(a[i % WIDTH] * x[i]) : NAN;
    }
    return NULL;
}

static weft_status wave_backward(const weft_call *call) {
    const double *x = call->inputs[0].data, *a = call->inputs[1].data, *cosines = call->state;
    const double *dy = call->output_gradients[0].data;
    double *dx = call->input_gradients[0].data, *da = call->input_gradients[1].data;
    ((tally *)call->context)->backwards++;
    for (int64_t i = 0; i < rows_of(call) * WIDTH; i++) {
        double slope = call->attributes[0].real * cosines[i];
        if (dx)
            dx[i] = dy[i] * (1 + slope * a[i % WIDTH]);
        if (da)
            da[i % WIDTH] += dy[i] * slope * x[i];
    }
    return NULL;
}

weft_operator wave_operator(tally *seen) {
    static const weft_attribute gain = {"gain", WEFT_ATTRIBUTE_FLOAT, .real = 1};
    weft_operator op = WEFT_OPERATOR;
    op.type = "test.Wave";
    op.min_inputs = op.max_inputs = 2;
    op.attributes = &gain;
    op.attribute_count = 1;
    op.sample_inputs = 1;
    op.forward = wave_forward;
    op.backward = wave_backward;
    op.create = wave_create;
    op.destroy = wave_destroy;
    op.context = seen;
    return op;
}

static void center(const double *x, double *y, int64_t count) {
    for (int c = 0; c < WIDTH; c++) {
        double sum = 0;
        for (int64_t n = 0; n < count; n++)
            sum += x[n * WIDTH + c];
        for (int64_t n = 0; n < count; n++)
            y[n * WIDTH + c] = x[n * WIDTH + c] - sum / (double)count;
    }
}

static weft_status center_forward(const weft_call *call) {
    count_forward(call);
    center(call->inputs[0].data, call->outputs[0].data, rows_of(call));
    return NULL;
}

static weft_status center_backward(const weft_call *call) {
    center(call->output_gradients[0].data, call->input_gradients[0].data, rows_of(call));
    return NULL;
}

weft_operator center_operator(tally *seen) {
    weft_operator op = WEFT_OPERATOR;
    op.type = "test.Center";
    op.forward = center_forward;
    op.backward = center_backward;
    op.context = seen;
    return op;
}

static weft_status pick_shape(const weft_call *call) {
    call->outputs[1].dtype = INT64;
    call->outputs[1].shape[1] = call->outputs[2].shape[1] = 1;
    return NULL;
}

static weft_status pick_forward(const weft_call *call) {
    const double *x = call->inputs[0].data;
    const int64_t *picks = call->inputs[1].data;
    for (int64_t i = 0; i < rows_of(call) * WIDTH; i++)
        ((double *)call->outputs[0].data)[i] = 2 * x[i];
    for (int64_t n = 0; n < rows_of(call); n++) {
        ((int64_t *)call->outputs[1].data)[n] = picks[n];
        ((double *)call->outputs[2].data)[n] = x[n * WIDTH + picks[n]];
    }
    return NULL;
}

static weft_status pick_backward(const weft_call *call) {
    const int64_t *picks = call->outputs[1].data;
    const double *doubled = call->output_gradients[0].data;
    const double *picked = call->output_gradients[2].data;
    double *dx = call->input_gradients[0].data;
    if (call->output_gradients[1].data || call->input_gradients[1].data)
        return weft_operator_error("an integer has a gradient");
    for (int64_t i = 0; i < rows_of(call) * WIDTH; i++)
        dx[i] += 2 * doubled[i] + (i % WIDTH == picks[i / WIDTH] ? picked[i / WIDTH] : 0);
    return NULL;
}

weft_operator pick_operator(tally *seen) {
    weft_operator op = WEFT_OPERATOR;
    op.type = "test.Pick";
    op.min_inputs = op.max_inputs = 2;
    op.outputs = 3;
    op.sample_inputs = 3;
    op.shape = pick_shape;
    op.forward = pick_forward;
    op.backward = pick_backward;
    op.context = seen;
    return op;
}

DLTensor tensor_of(void *data, DLDataType type, int ndim, int64_t *shape) {
    return (DLTensor){
        .data = data, .device = {kDLCPU, 0}, .ndim = ndim, .dtype = type, .shape = shape};
}

/* With 0 rows, a vector. */
static void add_parameter(weft_draft *draft, const char *name, int64_t height) {
    double numbers[SAMPLES * WIDTH];
    int64_t shape[] = {height, WIDTH};
    for (int i = 0; i < SAMPLES * WIDTH; i++)
        numbers[i] = 0.6 * sin(name[0] + 3 * name[1] + 1.3 * i * i);
    DLTensor value = tensor_of(numbers, FLOAT64, height ? 2 : 1, shape + !height);
    weft_draft_parameter(draft, name, &value);
}

/* Its frequencies are the parameter aY. */
static void add_wave(weft_draft *draft, bool spelled_out, const char *x, const char *y) {
    static const char *const types[] = {"Mul", "Sin", "Mul", "Add"};
    char a[8], inputs[32], outputs[8];
    (void)snprintf(a, sizeof a, "a%s", y);
    (void)snprintf(inputs, sizeof inputs, "%s, %s", x, a);
    add_parameter(draft, a, 0);
    if (!spelled_out) {
        weft_draft_node(draft, "test.Wave", inputs, y);
        weft_draft_float(draft, "gain", 0.5F);
    }
    for (int i = 0; spelled_out && i < 4; i++) {
        (void)snprintf(outputs, sizeof outputs, "%s.%d", y, i);
        weft_draft_node(draft, types[i], inputs, i == 3 ? y : outputs);
        (void)snprintf(inputs, sizeof inputs, i ? "%s, %s" : "%s", outputs, i == 1 ? "half" : x);
    }
}

/* From "u" to "v". */
static void add_middle(weft_draft *draft, network kind, bool spelled_out) {
    add_parameter(draft, "w2", WIDTH);
    if (kind == CENTERED && spelled_out) {
        weft_draft_node(draft, "ReduceMean", "u", "mean");
        weft_draft_ints(draft, "axes", 1, (int64_t[]){0});
        weft_draft_node(draft, "Sub", "u, mean", "m");
    } else if (kind == CENTERED) {
        weft_draft_node(draft, "test.Center", "u", "m");
    } else if (kind == PICKED) {
        weft_draft_node(draft, spelled_out ? "GatherElements" : "test.Pick", "u, picks",
                        spelled_out ? "p" : "doubled, , p");
        if (spelled_out)
            weft_draft_int(draft, "axis", 1);
        weft_draft_node(draft, "Mul", "u, p", "m");
    } else if (kind == WAVED_TABLE) {
        add_parameter(draft, "table", SAMPLES);
        add_wave(draft, spelled_out, "table", "t");
        weft_draft_node(draft, "Mul", "u, t", "m");
    } else {
        weft_draft_node(draft, "Identity", "u", "m");
    }
    if (kind == WAVED_WEIGHT)
        add_wave(draft, spelled_out, "w2", "w");
    weft_draft_node(draft, "MatMul", kind == WAVED_WEIGHT ? "m, w" : "m, w2", "v");
}

weft_draft *draft_network(network kind, bool spelled_out) {
    weft_draft *draft = weft_draft_new(17);
    DLTensor half = tensor_of((double[]){0.5}, FLOAT64, 0, NULL);
    weft_draft_input(draft, "x", FLOAT64, 2, (int64_t[]){WEFT_DYNAMIC, WIDTH});
    weft_draft_input(draft, "picks", INT64, 2, (int64_t[]){WEFT_DYNAMIC, 1});
    weft_draft_constant(draft, "half", &half);
    add_wave(draft, spelled_out, "x", "f"); /* of whose first input no gradient is needed */
    add_parameter(draft, "w1", WIDTH);
    weft_draft_node(draft, "MatMul", "f, w1", "h");
    add_wave(draft, spelled_out, "h", "u");
    add_middle(draft, kind, spelled_out);
    add_wave(draft, spelled_out, "v", "z");
    add_parameter(draft, "w3", WIDTH);
    weft_draft_node(draft, "MatMul", "z, w3", "y");
    weft_draft_output(draft, "y", FLOAT64, 2, (int64_t[]){WEFT_DYNAMIC, WIDTH});
    return draft;
}

void take_rows(const weft_job *job, int samples, rows *r) {
    int rank = weft_job_rank(job), ranks = weft_job_size(job);
    int64_t first = samples * rank / ranks, count = samples * (rank + 1) / ranks - first;
    *r = (rows){.wide = {count, WIDTH}, .narrow = {count, 1}, .first = first};
    for (int64_t i = 0; i < count * WIDTH; i++) {
        r->x[i] = sin(0.7 * (double)(first * WIDTH + i));
        r->label[i] = cos(1.9 * (double)(first * WIDTH + i));
        r->picks[i / WIDTH] = (first + i / WIDTH) * 3 % WIDTH;
    }
    r->items[0] = (weft_named_tensor){"x", tensor_of(r->x, FLOAT64, 2, r->wide)};
    r->items[1] = (weft_named_tensor){"picks", tensor_of(r->picks, INT64, 2, r->narrow)};
    r->items[2] = (weft_named_tensor){"label", tensor_of(r->label, FLOAT64, 2, r->wide)};
    r->batch = (weft_tensors){r->items, 3};
    r->inputs = (weft_tensors){r->items, 2};
}
