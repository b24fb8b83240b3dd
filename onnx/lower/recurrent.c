/* RNN, GRU and LSTM, unrolled over time. The inputs of all steps go through one matrix product. */
#include <strings.h>

#include "onnx/import/scope.h"
#include "onnx/lower/formulas.h"
#include "onnx/lower/rule.h"
#include "onnx/lower/sequences.h"

enum {
    X,
    W,
    R,
    BIAS,
    LENGTHS,
    FIRST_HIDDEN,
    FIRST_CELL,
    PEEPHOLES
};

/* The variants: how many gates each has. */
enum {
    RNN = 1,
    GRU = 3,
    LSTM = 4
};

/* What a step counts as, against the limit on unrolling. */
#define NODES_IN_A_STEP 16

typedef struct activation {
    const char *name;
    weft_unary_function function;
    int parameters; /* that it takes from "activation_alpha" and "activation_beta" */
    double alpha, beta;
} activation;

static const activation activations[] = {
    {"Sigmoid", WEFT_SIGMOID, 0, 0, 0},   {"Tanh", WEFT_TANH, 0, 0, 0},
    {"Relu", WEFT_RELU, 0, 0, 0},         {"LeakyRelu", WEFT_RELU, 1, 0.01, 0},
    {"Elu", WEFT_ELU, 1, 1, 0},           {"HardSigmoid", WEFT_HARD_SIGMOID, 2, 0.2, 0.5},
    {"Softplus", WEFT_SOFTPLUS, 0, 0, 0},
};

/* One direction of a layer. */
typedef struct layer {
    int64_t size;
    activation functions[3];
    double clip;   /* of the gates' inputs; 0 for none */
    bool option;   /* GRU's linear_before_reset, or LSTM's input_forget */
    weft_value *r; /* [size, gates x size] */
    /* GRU's weights for the candidate, apart from the gates' if the reset comes between them. */
    weft_value *candidate_r;
    weft_value *r_bias, *peepholes; /* may be NULL */
    weft_value *hidden, *cell;      /* [batch, size] */
} layer;

static weft_value *activate(weft_builder *b, const activation *f, weft_value *x) {
    return weft_unary_with(b, f->function, x, f->alpha, f->beta);
}

static weft_value *gate(weft_builder *b, const layer *l, int function, weft_value *x) {
    x = l->clip > 0 ? weft_unary_with(b, WEFT_CLIP, x, -l->clip, l->clip) : x;
    return activate(b, &l->functions[function], x);
}

/* The parts of the last axis that belong to `count` gates. */
static weft_value *part(weft_builder *b, const layer *l, weft_value *x, int first, int count) {
    return weft_slice(b, x, -1, first * l->size, count * l->size, 1);
}

/* Each step takes its input's product with W, with the biases that can be added at once. */

static void step_rnn(weft_builder *b, layer *l, weft_value *x) {
    l->hidden = gate(b, l, 0, weft_add(b, x, weft_matmul(b, l->hidden, l->r, NULL)));
}

/* The gates are update, reset and candidate. */
static void step_gru(weft_builder *b, layer *l, weft_value *x) {
    weft_value *h = l->hidden, *recurrent = weft_matmul(b, h, l->r, l->r_bias);
    weft_value *gates =
        gate(b, l, 0, weft_add(b, part(b, l, x, 0, 2), part(b, l, recurrent, 0, 2)));
    weft_value *update = part(b, l, gates, 0, 1), *reset = part(b, l, gates, 1, 1);
    weft_value *kept = l->option ? weft_mul(b, reset, part(b, l, recurrent, 2, 1))
                                 : weft_matmul(b, weft_mul(b, reset, h), l->candidate_r, NULL);
    weft_value *candidate = gate(b, l, 1, weft_add(b, part(b, l, x, 2, 1), kept));
    l->hidden = weft_add(b, candidate, weft_mul(b, update, weft_sub(b, h, candidate)));
}

static weft_value *lstm_gate(weft_builder *b, const layer *l, weft_value *sums, int index) {
    weft_value *x = part(b, l, sums, index, 1);
    if (l->peepholes)
        x = weft_add(b, x, weft_mul(b, part(b, l, l->peepholes, index, 1), l->cell));
    return gate(b, l, 0, x);
}

/* The gates are input, output, forget and candidate. The output gate sees the new cell. */
static void step_lstm(weft_builder *b, layer *l, weft_value *x) {
    weft_value *sums = weft_add(b, x, weft_matmul(b, l->hidden, l->r, NULL));
    weft_value *input = lstm_gate(b, l, sums, 0);
    weft_value *forget =
        l->option ? weft_sub(b, weft_scalar_like(b, x, 1), input) : lstm_gate(b, l, sums, 2);
    weft_value *added = weft_mul(b, input, gate(b, l, 1, part(b, l, sums, 3, 1)));
    l->cell = weft_add(b, weft_mul(b, forget, l->cell), added);
    weft_value *output = lstm_gate(b, l, sums, 1);
    l->hidden = weft_mul(b, output, activate(b, &l->functions[2], l->cell));
}

static void take_parameter(const weft_onnx_attribute *list, int *next, double *parameter) {
    if (list && *next < list->shape.dims[0])
        *parameter = ((const float *)list->data)[(*next)++];
}

static void read_activations(weft_builder *b, weft_onnx_call *node, layer *layers, int directions) {
    const weft_onnx_attribute *names =
        weft_onnx_attribute_of(b, node, "activations", WEFT_ONNX_STRINGS);
    const weft_onnx_attribute *alphas =
        weft_onnx_attribute_of(b, node, "activation_alpha", WEFT_ONNX_FLOATS);
    const weft_onnx_attribute *betas =
        weft_onnx_attribute_of(b, node, "activation_beta", WEFT_ONNX_FLOATS);
    int each = node->variant == RNN ? 1 : (int)node->variant - 1, next_alpha = 0, next_beta = 0;
    if (names && names->shape.dims[0] < (int64_t)each * directions)
        weft_reject(b, "attribute \"activations\" must have %d entries", each * directions);
    for (int i = 0; i < each * directions && !weft_failed(b); i++) {
        const char *name = names                       ? names->strings[i]
                           : each > 1 && i % each == 0 ? "Sigmoid"
                                                       : "Tanh";
        activation *chosen = &layers[i / each].functions[i % each];
        for (int k = 0; k < WEFT_COUNT_OF(activations); k++)
            if (!strcasecmp(name, activations[k].name))
                *chosen = activations[k];
        if (!chosen->name)
            weft_reject(b, "the activation \"%s\" is not supported", name);
        take_parameter(chosen->parameters > 0 ? alphas : NULL, &next_alpha, &chosen->alpha);
        take_parameter(chosen->parameters > 1 ? betas : NULL, &next_beta, &chosen->beta);
    }
}

static void expect_shape(weft_builder *b, const weft_onnx_call *node, int input, weft_shape shape) {
    const weft_value *x = input < node->input_count ? node->inputs[input] : NULL;
    if (x && !weft_shape_equal(&x->shape, &shape))
        weft_reject(b, "\"%s\" has shape %s, but must have %s", node->source->inputs[input],
                    WEFT_SHAPE_TEXT(&x->shape), WEFT_SHAPE_TEXT(&shape));
}

static bool check_shapes(weft_builder *b, const weft_onnx_call *node, int directions, int64_t size,
                         bool batch_first) {
    const weft_shape *x = &node->inputs[X]->shape;
    if (x->rank != 3 || x->dims[batch_first] == 0 || size < 1 || size > INT32_MAX) {
        weft_reject(b, "needs an input with three axes and a step, and a positive hidden size");
        return false;
    }
    int64_t batch = x->dims[!batch_first], width = node->variant * size;
    expect_shape(b, node, W, WEFT_SHAPE(directions, width, x->dims[2]));
    expect_shape(b, node, R, WEFT_SHAPE(directions, width, size));
    expect_shape(b, node, BIAS, WEFT_SHAPE(directions, 2 * width));
    expect_shape(b, node, LENGTHS, WEFT_SHAPE(batch));
    for (int i = FIRST_HIDDEN; i <= FIRST_CELL; i++)
        expect_shape(b, node, i,
                     batch_first ? WEFT_SHAPE(batch, directions, size)
                                 : WEFT_SHAPE(directions, batch, size));
    expect_shape(b, node, PEEPHOLES, WEFT_SHAPE(directions, 3 * size));
    return !weft_failed(b) &&
           weft_onnx_unroll(b, node, x->dims[batch_first], NODES_IN_A_STEP * (int64_t)directions);
}

/* One direction's part of an input, or NULL. */
static weft_value *own(weft_builder *b, const weft_onnx_call *node, int input, int axis,
                       int direction) {
    weft_value *x = input < node->input_count ? node->inputs[input] : NULL;
    return x ? weft_onnx_drop_axes(b, weft_slice(b, x, axis, direction, 1, 1), INT64_C(1) << axis)
             : NULL;
}

/* Gives the layer its weights and first state, and returns the input's product with W. */
static weft_value *start(weft_builder *b, const weft_onnx_call *node, layer *l, int direction,
                         bool batch_first) {
    int gates = (int)node->variant;
    weft_value *x = node->inputs[X], *r = own(b, node, R, 0, direction);
    weft_value *bias = own(b, node, BIAS, 0, direction);
    if (gates == GRU && !l->option) {
        l->candidate_r = weft_move_axis(b, weft_slice(b, r, 0, 2 * l->size, l->size, 1), 0, 1);
        r = weft_slice(b, r, 0, 0, 2 * l->size, 1);
    }
    l->r = weft_move_axis(b, r, 0, 1);
    if (bias) {
        weft_value *r_bias = part(b, l, bias, gates, gates);
        bias = part(b, l, bias, 0, gates);
        if (gates == GRU && l->option)
            l->r_bias = r_bias;
        else
            bias = weft_add(b, bias, r_bias);
    }
    l->peepholes = own(b, node, PEEPHOLES, 0, direction);
    weft_value *zeros = weft_broadcast(b, weft_scalar_like(b, x, 0),
                                       WEFT_SHAPE(x->shape.dims[!batch_first], l->size));
    l->hidden = own(b, node, FIRST_HIDDEN, batch_first, direction);
    l->cell = own(b, node, FIRST_CELL, batch_first, direction);
    l->hidden = l->hidden ? l->hidden : zeros;
    l->cell = l->cell ? l->cell : zeros;
    return weft_matmul(b, x, weft_move_axis(b, own(b, node, W, 0, direction), 0, 1), bias);
}

/* Past a sample's length its state stays, and its output is zero. */
static weft_value *run_over_time(weft_builder *b, const weft_onnx_call *node, layer *l,
                                 weft_value *inputs, int time_axis, bool backwards) {
    weft_value **steps = weft_onnx_unstack(b, inputs, time_axis), *lengths = node->inputs[LENGTHS];
    int count = (int)inputs->shape.dims[time_axis];
    lengths = lengths ? weft_reshape(b, lengths, WEFT_SHAPE(lengths->shape.dims[0], 1)) : NULL;
    for (int i = 0; steps && i < count; i++) {
        int t = backwards ? count - 1 - i : i;
        weft_value *hidden = l->hidden, *cell = l->cell;
        (node->variant == RNN   ? step_rnn
         : node->variant == GRU ? step_gru
                                : step_lstm)(b, l, steps[t]);
        steps[t] = l->hidden;
        if (!lengths)
            continue;
        weft_value *within = weft_binary(b, WEFT_LESS, weft_scalar_like(b, lengths, t), lengths);
        steps[t] = weft_select(b, within, l->hidden, weft_scalar_like(b, hidden, 0));
        l->hidden = weft_select(b, within, l->hidden, hidden);
        l->cell = weft_select(b, within, l->cell, cell);
    }
    return steps ? weft_onnx_stack(b, steps, count, time_axis) : &b->poison;
}

static weft_value *lower_recurrent(weft_builder *b, weft_onnx_call *node) {
    int way = weft_onnx_choice(b, node, "direction",
                               WEFT_ONNX_CHOICES("forward", "reverse", "bidirectional"));
    int directions = way == 2 ? 2 : 1;
    bool batch_first = weft_onnx_flag(b, node, "layout", false);
    const weft_shape *r = &node->inputs[R]->shape;
    layer layers[2] = {
        {.size = weft_onnx_int(b, node, "hidden_size", r->rank == 3 ? r->dims[2] : 0),
         .clip = weft_onnx_float(b, node, "clip", 0)}};
    if (node->variant != RNN)
        layers[0].option = weft_onnx_int(
            b, node, node->variant == GRU ? "linear_before_reset" : "input_forget", 0);
    layers[1] = layers[0];
    read_activations(b, node, layers, directions);
    if (!check_shapes(b, node, directions, layers[0].size, batch_first))
        return &b->poison;
    weft_value *results[3][2];
    for (int i = 0; i < directions; i++) {
        weft_value *inputs = start(b, node, &layers[i], i, batch_first);
        results[0][i] = run_over_time(b, node, &layers[i], inputs, batch_first, way == 1 || i == 1);
        results[1][i] = layers[i].hidden;
        results[2][i] = layers[i].cell;
    }
    for (int i = 0; i < node->output_count && i < (node->variant == LSTM ? 3 : 2); i++)
        node->outputs[i] = weft_onnx_stack(b, results[i], directions, batch_first + (i == 0));
    return node->outputs[0];
}

const weft_onnx_rule weft_onnx_recurrent_rules[] = {
    {"GRU", 7, 3, 6, lower_recurrent, GRU},
    {"LSTM", 7, 3, 8, lower_recurrent, LSTM},
    {"RNN", 7, 3, 6, lower_recurrent, RNN},
    {0},
};
