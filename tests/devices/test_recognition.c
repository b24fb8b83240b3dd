/* Each formula is built twice, once with recognition after every step, as the importer does it.
 * The two graphs must give the same values and gradients, and the one must hold the primitive. */
#include <float.h>
#include <math.h>

#include "coordinator/step/gradient_sum.h"
#include "core/random.h"
#include "devices/cpu/cpu.h"
#include "onnx/lower/formulas.h"
#include "onnx/recognize/recognize.h"
#include "tests/devices/interpreter.h"
#include "tests/support/building.h"

enum {
    MAX_INPUTS = 5,
    LAST_OF_3 = 1 << 2,
    QUERIES = 37, /* more than a tile */
    KEYS = 35,
    WIDTH = 4,
};

/* The ways to write a formula. MISS and those after it must not be recognised. */
enum {
    RECIPROCAL = 1 << 0,
    REGROUPED = 1 << 1,
    TANH = 1 << 2,
    CENTERED = 1 << 3,
    SPLIT_SCALE = 1 << 4,
    MERGED_HEADS = 1 << 5,
    TRAINED_MASK = 1 << 6,
    ADDED_MASK = 1 << 7,
    WHERE_MASK = 1 << 8,
    BLIND_ROW = 1 << 9, /* the first query sees no key */
    LOWEST_FILL = 1 << 10,
    GUARD = 1 << 11,
    DROPOUT = 1 << 12,
    VALUES_ONLY = 1 << 13, /* the gradients of the spelled-out form are NaN */
    STORED_TRIANGLE = 1 << 14,
    PAST_KEYS = 1 << 15,
    PADDING = 1 << 16, /* with holes, and on the left, so that some queries see no key */
    NOT_CAUSAL = 1 << 17,
    WINDOW = 1 << 18,
    INTERLEAVED = 1 << 19,
    PARTIAL = 1 << 20,
    SHARED_KEYS = 1 << 21, /* they broadcast over the heads */
    SHARED_VALUES = 1 << 22,
    MISS = 1 << 23,
    OTHER_CONSTANT = MISS << 1,
    OTHER_AXIS = MISS << 2,
    OTHER_OPERAND = MISS << 3,
};

typedef struct sheet {
    weft_builder *b;
    weft_dtype dtype;
    bool recognizes;
    int form;
    weft_value *inputs[MAX_INPUTS], *key;
    int input_count;
} sheet;

static weft_value *input(sheet *s, weft_shape shape) {
    return s->inputs[s->input_count++] = weft_input(s->b, "input", s->dtype, shape);
}

static weft_value *number(const sheet *s, double value) {
    return weft_scalar(s->b, s->dtype, value);
}

static weft_value *step(const sheet *s, weft_value *y) {
    return s->recognizes ? weft_recognize(s->b, y) : y;
}

static weft_value *times(const sheet *s, weft_value *x, weft_value *y) {
    return step(s, weft_mul(s->b, x, y));
}

static weft_value *plus(const sheet *s, weft_value *x, weft_value *y) {
    return step(s, weft_add(s->b, x, y));
}

static weft_value *over(const sheet *s, weft_value *x, weft_value *y) {
    return step(s, weft_div(s->b, x, y));
}

static weft_value *norm(sheet *s) {
    weft_builder *b = s->b;
    weft_value *x = input(s, WEFT_SHAPE(3, 5, 5));
    int64_t axes = s->form & OTHER_AXIS ? 1 << 1 : LAST_OF_3;
    if (s->form & CENTERED)
        x = weft_sub(b, x, weft_mean(b, x, axes));
    weft_value *square = times(s, x, s->form & OTHER_OPERAND ? weft_unary(b, WEFT_TANH, x) : x);
    weft_value *variance = over(s, weft_reduce(b, WEFT_REDUCE_SUM, square, axes),
                                number(s, s->form & OTHER_CONSTANT ? 4 : 5));
    weft_value *root = weft_unary(b, WEFT_SQRT, plus(s, variance, number(s, 0.01)));
    weft_value *y = s->form & RECIPROCAL  ? times(s, x, weft_unary(b, WEFT_RECIPROCAL, root))
                    : s->form & REGROUPED ? times(s, over(s, number(s, 1), root), x)
                                          : over(s, x, root);
    y = times(s, input(s, WEFT_SHAPE(5)), y);
    return plus(s, y, input(s, WEFT_SHAPE(5)));
}

/* A shift before the scale, and a scale that differs from row to row, are not the norm's own. */
static weft_value *norm_and_others(sheet *s) {
    weft_value *y = weft_layer_norm(s->b, input(s, WEFT_SHAPE(3, 5, 5)), NULL, NULL, -1, 0.01);
    weft_value *row = input(s, WEFT_SHAPE(5));
    return plus(s, times(s, plus(s, y, row), row), times(s, y, input(s, WEFT_SHAPE(5, 1))));
}

static weft_value *gelu(sheet *s) {
    weft_value *x = input(s, WEFT_SHAPE(3, 7)), *half = number(s, 0.5), *one = number(s, 1), *curve;
    weft_value *inner = s->form & OTHER_OPERAND ? input(s, x->shape) : x;
    weft_value *cubic = number(s, s->form & OTHER_CONSTANT ? 0.0447 : 0.044715);
    weft_value *slope = number(s, 0.7978845608028654), *square = times(s, inner, inner);
    if (!(s->form & TANH))
        curve = over(s, inner, number(s, s->form & OTHER_CONSTANT ? 1.414 : M_SQRT2));
    else if (s->form & REGROUPED)
        curve = times(s, times(s, x, slope), plus(s, one, times(s, cubic, square)));
    else
        curve = times(s, slope, plus(s, x, times(s, cubic, times(s, square, x))));
    weft_value *gate = plus(s, weft_unary(s->b, s->form & TANH ? WEFT_TANH : WEFT_ERF, curve), one);
    return s->form & REGROUPED    ? times(s, times(s, half, x), gate)
           : s->form & RECIPROCAL ? times(s, times(s, gate, half), x)
                                  : times(s, times(s, x, gate), half);
}

static weft_value *linear(sheet *s) {
    weft_value *x = input(s, WEFT_SHAPE(2, 5, 3));
    weft_value *y = step(s, weft_matmul(s->b, x, input(s, WEFT_SHAPE(3, 5)), NULL));
    return plus(s, input(s, s->form & OTHER_AXIS ? WEFT_SHAPE(5, 1) : WEFT_SHAPE(5)), y);
}

static weft_value *pieces(sheet *s) {
    weft_value *x = input(s, WEFT_SHAPE(2, 7));
    weft_value *middle = weft_slice(s->b, x, 1, s->form & OTHER_CONSTANT ? 1 : 2, 2, 1);
    weft_value *first = weft_slice(s->b, x, 1, 0, 2, 1);
    return times(s, plus(s, first, weft_slice(s->b, x, 1, 4, 2, 1)), middle);
}

/* Rounded, so that windows have ties, at zero and elsewhere. The leak may be negative. */
static weft_value *pooled(sheet *s) {
    weft_builder *b = s->b;
    weft_value *x = input(s, WEFT_SHAPE(2, 3, 7, 6));
    x = weft_add(b, x, weft_detach(b, weft_sub(b, weft_unary(b, WEFT_ROUND, x), x)));
    double leak = s->form & OTHER_CONSTANT ? -0.5 : s->form & REGROUPED ? 0.25 : 0;
    weft_pool_attributes pool = {.window = {{3, 2}, {2, 2}, {1, 1}, {1, 0}, {1, 0}}};
    weft_value *plain = weft_max_pool(b, weft_unary_with(b, WEFT_RELU, x, leak, 0), &pool);
    weft_value *y = step(s, plain);
    assert_int_equal(y->producer->op == &weft_op_unary, s->recognizes && s->form < MISS);
    return y;
}

static weft_value *masked(sheet *s, weft_value *scores) {
    bool seen[QUERIES][KEYS];
    for (int i = 0; i < QUERIES; i++)
        for (int j = 0; j < KEYS; j++)
            seen[i][j] = s->form & BLIND_ROW ? j < i : j <= i;
    weft_value *causal = weft_constant(s->b, WEFT_BOOL, WEFT_SHAPE(QUERIES, KEYS), seen);
    weft_value *fill = number(s, s->form & OTHER_CONSTANT ? -2
                                 : s->form & LOWEST_FILL  ? -FLT_MAX
                                                          : -INFINITY);
    if (s->form & TRAINED_MASK)
        scores = plus(s, input(s, WEFT_SHAPE(3, QUERIES, KEYS)), scores);
    if (s->form & ADDED_MASK)
        scores = plus(s, scores, weft_select(s->b, causal, number(s, 0), fill));
    if (s->form & WHERE_MASK)
        scores = s->form & REGROUPED ? weft_select(s->b, weft_not(s->b, causal), fill, scores)
                                     : weft_select(s->b, causal, scores, fill);
    return scores;
}

static weft_value *attention(sheet *s) {
    weft_builder *b = s->b;
    weft_value *q = input(s, WEFT_SHAPE(2, 3, QUERIES, WIDTH)), *zero = number(s, 0), *scores;
    int64_t key_heads = s->form & SHARED_KEYS ? 1 : 3,
            value_heads = s->form & SHARED_VALUES ? 1 : 3;
    weft_value *k = weft_move_axis(b, input(s, WEFT_SHAPE(2, KEYS, key_heads, WIDTH)), 1, 2);
    k = s->form & MERGED_HEADS ? weft_reshape(b, k, WEFT_SHAPE(6, KEYS, WIDTH)) : k;
    k = weft_reshape(b, weft_move_axis(b, k, -1, -2), WEFT_SHAPE(2, key_heads, WIDTH, KEYS));
    if (s->form & SPLIT_SCALE)
        scores = masked(s, weft_matmul(b, weft_scale(b, q, 0.7), weft_scale(b, k, 0.6), NULL));
    else if (s->form & RECIPROCAL)
        scores = over(s, masked(s, weft_matmul(b, q, k, NULL)), number(s, 2));
    else
        scores = masked(s, over(s, weft_matmul(b, q, k, NULL), number(s, 2)));
    weft_value *p = weft_softmax(b, scores, s->form & OTHER_AXIS ? -2 : -1, false);
    if (s->form & GUARD)
        p = weft_select(b, weft_not(b, weft_binary(b, WEFT_EQUAL, p, p)), zero, p);
    if (s->form & DROPOUT) {
        weft_shape drawn = s->form & OTHER_OPERAND ? WEFT_SHAPE(2, 3, 1, KEYS) : p->shape;
        weft_value *kept = weft_binary(b, WEFT_LESS_EQUAL, weft_scalar(b, WEFT_F32, 0.3),
                                       weft_random(b, s->key, 5, drawn));
        p = weft_select(b, kept, weft_scale(b, p, 1 / 0.7), zero);
    }
    return step(s, weft_matmul(b, p, input(s, WEFT_SHAPE(2, value_heads, KEYS, 5)), NULL));
}

/* As exporters compare positions, or else a constant. */
static weft_value *triangle(const sheet *s, int64_t queries, int64_t keys) {
    weft_builder *b = s->b;
    weft_shape shape = WEFT_SHAPE(queries, keys);
    int diagonal = s->form & PAST_KEYS ? 3 : s->form & OTHER_CONSTANT ? -1 : 0;
    if (s->form & STORED_TRIANGLE) {
        weft_value *stored = weft_constant(b, WEFT_BOOL, shape, NULL);
        for (int64_t at = 0; at < queries * keys; at++)
            ((bool *)stored->data)[at] = at % keys <= at / keys + diagonal;
        ((bool *)stored->data)[keys * (queries - 1)] = !(s->form & OTHER_OPERAND);
        return stored;
    }
    weft_value *ahead =
        weft_sub(b, weft_onnx_indices(b, &shape, 1), weft_onnx_indices(b, &shape, 0));
    weft_value *seen =
        weft_not(b, weft_binary(b, WEFT_LESS, weft_scalar_like(b, ahead, diagonal), ahead));
    weft_value *near = weft_binary(b, WEFT_LESS, weft_scalar_like(b, ahead, -5), ahead);
    return s->form & WINDOW ? weft_binary(b, WEFT_MIN, seen, near) : seen;
}

/* bool [3, 1, 1, keys], known only at run time. The first sample is all padding. */
static weft_value *padding(const sheet *s, int64_t keys) {
    weft_builder *b = s->b;
    weft_value *limits = weft_constant(b, WEFT_F32, WEFT_SHAPE(3, 1, 1, keys), NULL);
    for (int64_t at = 0; at < 3 * keys; at++)
        ((float *)limits->data)[at] = at < keys + 34 ? 9 : -1;
    return weft_binary(b, WEFT_LESS, limits, weft_input(b, "mask", WEFT_F32, limits->shape));
}

static weft_value *causally_masked(sheet *s, weft_value *scores) {
    weft_builder *b = s->b;
    int64_t queries = scores->shape.dims[2], keys = scores->shape.dims[3];
    weft_value *zero = number(s, 0), *fill = number(s, s->form & LOWEST_FILL ? -1e35 : -INFINITY);
    weft_value *all = weft_scalar(b, WEFT_BOOL, 1),
               *real = s->form & PADDING ? padding(s, keys) : all;
    weft_value *seen = s->form & NOT_CAUSAL ? weft_broadcast(b, all, WEFT_SHAPE(queries, 1))
                                            : triangle(s, queries, keys);
    if (s->form & TRAINED_MASK)
        scores = weft_add(b, scores, input(s, WEFT_SHAPE(4, 1, keys)));
    if (s->form & REGROUPED)
        return weft_add(
            b, scores,
            weft_add(b, weft_select(b, seen, zero, fill), weft_select(b, real, zero, fill)));
    seen = weft_binary(b, WEFT_MIN, seen, real);
    seen = weft_broadcast(b, seen, WEFT_SHAPE(3, 1, queries, keys));
    return s->form & WHERE_MASK ? weft_select(b, seen, scores, fill)
                                : weft_add(b, scores, weft_select(b, seen, zero, fill));
}

/* Two heads as four: a a b b, or on the other axis a b a b. */
static weft_value *repeated_heads(sheet *s, int64_t keys) {
    weft_value *x = input(s, WEFT_SHAPE(3, 2, keys, WIDTH));
    weft_shape shape = WEFT_SHAPE(3, 2, 2, keys, WIDTH), single = shape;
    single.dims[s->form & OTHER_AXIS ? 1 : 2] = 1;
    x = weft_broadcast(s->b, weft_reshape(s->b, x, single), shape);
    return weft_reshape(s->b, x, WEFT_SHAPE(3, 4, keys, WIDTH));
}

static weft_value *decoder_of_length(sheet *s, int64_t queries, int64_t keys) {
    weft_builder *b = s->b;
    b->evaluate = weft_cpu_evaluate;
    weft_value *q = input(s, WEFT_SHAPE(3, 4, queries, WIDTH));
    weft_value *k = weft_move_axis(b, repeated_heads(s, keys), -1, -2);
    weft_value *p = weft_softmax(b, causally_masked(s, weft_matmul(b, q, k, NULL)), -1, false);
    if (s->form & GUARD)
        p = weft_select(b, weft_not(b, weft_binary(b, WEFT_EQUAL, p, p)), number(s, 0), p);
    weft_value *y = step(s, weft_matmul(b, p, repeated_heads(s, keys), NULL));
    weft_recognize_attention_forms(b, weft_builder_alloc(b, b->graph->value_count, sizeof(void *)));
    return y;
}

/* The masks are too large to fold. */
static weft_value *decoder(sheet *s) {
    weft_value *y = decoder_of_length(s, 67, 70);
    if (!s->recognizes)
        return y;
    const weft_node *node = y->producer;
    int64_t options = ((const weft_attention_attributes *)node->attributes)->options;
    bool keeps_mask = s->form & (OTHER_CONSTANT | OTHER_OPERAND);
    assert_int_equal(node->inputs[1]->shape.dims[1], s->form & OTHER_AXIS ? 4 : 2);
    assert_int_equal(node->inputs[3]->shape.dims[2], keeps_mask || s->form & WINDOW ? 67 : 1);
    assert_int_equal(!(options & WEFT_ATTENTION_CAUSAL), keeps_mask || s->form & NOT_CAUSAL);
    assert_int_equal(!(options & WEFT_ATTENTION_UNMASKED),
                     keeps_mask || s->form & (PADDING | WINDOW | TRAINED_MASK));
    return y;
}

static weft_value *joined_pairs(const sheet *s, weft_value *first, weft_value *second) {
    if (!(s->form & INTERLEAVED))
        return step(s, weft_concat(s->b, WEFT_VALUES(first, second), -1));
    weft_shape column = WEFT_SHAPE(2, 3, 5, 3, 1);
    weft_value *stack = weft_concat(
        s->b, WEFT_VALUES(weft_reshape(s->b, first, column), weft_reshape(s->b, second, column)),
        -1);
    return step(s, weft_reshape(s->b, step(s, stack), WEFT_SHAPE(2, 3, 5, 6)));
}

/* The tables are any numbers, whose halves differ. */
static weft_value *rotary(sheet *s) {
    weft_builder *b = s->b;
    weft_value *heads = input(s, WEFT_SHAPE(2, 5, 3, s->form & PARTIAL ? 9 : 6)), *y;
    heads = weft_move_axis(b, heads, 2, 1);
    weft_value *x = weft_slice(b, heads, -1, 0, 6, 1);
    weft_shape table = WEFT_SHAPE(5, s->form & REGROUPED ? 3 : 6);
    weft_value *cosines = input(s, table), *sines = input(s, table);
    int64_t stride = s->form & INTERLEAVED ? 2 : 1, start = s->form & INTERLEAVED ? 1 : 3;
    weft_value *first = weft_slice(b, x, -1, 0, 3, stride);
    weft_value *second = weft_slice(b, x, -1, s->form & OTHER_CONSTANT ? 2 : start, 3, stride);
    weft_value *other = s->form & OTHER_OPERAND ? sines : cosines;
    if (s->form & REGROUPED)
        y = joined_pairs(s, weft_sub(b, times(s, first, cosines), times(s, sines, second)),
                         plus(s, times(s, first, sines), times(s, second, other)));
    else
        y = plus(s, times(s, x, cosines),
                 times(s, joined_pairs(s, weft_unary(b, WEFT_NEG, second), first), sines));
    if (s->form & PARTIAL)
        y = step(s, weft_concat(b, WEFT_VALUES(y, weft_slice(b, heads, -1, 6, 3, 1)), -1));
    const weft_node *last = y->producer;
    assert_int_equal(last->op == &weft_op_transpose &&
                         last->inputs[0]->producer->op == &weft_op_rotary,
                     s->recognizes && s->form < MISS);
    return y;
}

typedef struct example {
    const char *name;
    weft_value *(*formula)(sheet *s);
    int form;
    /* Recognition leaves no node of this op, which the formula has. After a miss it leaves all. */
    const weft_op_def *gone;
} example;

#define NORM(form)                                                                                 \
    { "norm: " #form, norm, form, &weft_op_binary }
#define GELU(form)                                                                                 \
    { "gelu: " #form, gelu, form, &weft_op_binary }
#define ATTENTION(form)                                                                            \
    { "attention: " #form, attention, form, &weft_op_softmax }

#define DECODER(form)                                                                              \
    { "decoder: " #form, decoder, form, NULL }
#define ROTARY(form)                                                                               \
    { "rotary: " #form, rotary, form, NULL }

// clang-format off
static const example examples[] = {
    NORM(0), NORM(RECIPROCAL), NORM(REGROUPED), NORM(CENTERED), NORM(CENTERED | RECIPROCAL),
    NORM(CENTERED | OTHER_AXIS), NORM(OTHER_CONSTANT), NORM(OTHER_OPERAND),
    {"a norm among other factors", norm_and_others, 0, NULL},
    GELU(0), GELU(REGROUPED), GELU(RECIPROCAL), GELU(TANH), GELU(TANH | REGROUPED),
    GELU(OTHER_CONSTANT), GELU(TANH | OTHER_CONSTANT), GELU(OTHER_OPERAND),
    {"a bias", linear, 0, &weft_op_binary},
    {"a bias on another axis", linear, OTHER_AXIS, &weft_op_binary},
    {"pieces", pieces, 0, &weft_op_sum},
    {"pieces that overlap", pieces, OTHER_CONSTANT, &weft_op_sum},
    {"a pooled ReLU", pooled, 0, NULL},
    {"a pooled leaky ReLU", pooled, REGROUPED, NULL},
    {"a pooled ReLU that falls", pooled, OTHER_CONSTANT, NULL},
    ATTENTION(0), ATTENTION(SPLIT_SCALE), ATTENTION(SPLIT_SCALE | MERGED_HEADS | ADDED_MASK | GUARD),
    ATTENTION(DROPOUT), ATTENTION(ADDED_MASK | GUARD | DROPOUT),
    ATTENTION(TRAINED_MASK | ADDED_MASK | DROPOUT), ATTENTION(TRAINED_MASK | RECIPROCAL),
    ATTENTION(WHERE_MASK), ATTENTION(TRAINED_MASK | WHERE_MASK | REGROUPED),
    ATTENTION(ADDED_MASK | BLIND_ROW | LOWEST_FILL), ATTENTION(WHERE_MASK | BLIND_ROW | LOWEST_FILL),
    ATTENTION(WHERE_MASK | REGROUPED | BLIND_ROW | LOWEST_FILL),
    ATTENTION(WHERE_MASK | BLIND_ROW | GUARD),
    ATTENTION(ADDED_MASK | BLIND_ROW | VALUES_ONLY),
    ATTENTION(ADDED_MASK | BLIND_ROW | GUARD | VALUES_ONLY),
    ATTENTION(OTHER_AXIS), ATTENTION(WHERE_MASK | OTHER_CONSTANT), ATTENTION(DROPOUT | OTHER_OPERAND),
    ATTENTION(TRAINED_MASK | WHERE_MASK | BLIND_ROW | LOWEST_FILL | MISS),
    ATTENTION(SHARED_KEYS | SHARED_VALUES | TRAINED_MASK | DROPOUT),
    ATTENTION(SHARED_KEYS | SHARED_VALUES | WHERE_MASK | BLIND_ROW | LOWEST_FILL),
    ATTENTION(SHARED_KEYS | MISS), ATTENTION(SHARED_VALUES | MISS),
    DECODER(0), DECODER(PAST_KEYS | LOWEST_FILL), DECODER(STORED_TRIANGLE | WHERE_MASK),
    DECODER(STORED_TRIANGLE | PAST_KEYS | WHERE_MASK | LOWEST_FILL), DECODER(TRAINED_MASK), DECODER(WINDOW),
    DECODER(PADDING | LOWEST_FILL), DECODER(PADDING | LOWEST_FILL | REGROUPED),
    DECODER(PADDING | LOWEST_FILL | WHERE_MASK | PAST_KEYS), DECODER(PADDING | WHERE_MASK | GUARD),
    DECODER(PADDING | VALUES_ONLY), DECODER(PADDING | REGROUPED | GUARD | VALUES_ONLY),
    DECODER(PADDING | NOT_CAUSAL | LOWEST_FILL), DECODER(PADDING | NOT_CAUSAL | LOWEST_FILL | WHERE_MASK),
    DECODER(OTHER_AXIS), DECODER(OTHER_CONSTANT | LOWEST_FILL), DECODER(STORED_TRIANGLE | OTHER_OPERAND),
    ROTARY(0), ROTARY(INTERLEAVED), ROTARY(PARTIAL), ROTARY(REGROUPED), ROTARY(REGROUPED | INTERLEAVED | PARTIAL),
    ROTARY(OTHER_CONSTANT), ROTARY(REGROUPED | OTHER_OPERAND),
};
// clang-format on

typedef struct outcome {
    const weft_graph *graph;
    weft_operand results[1 + MAX_INPUTS]; /* the value, then the gradients */
} outcome;

static weft_operand filled(machine *m, const weft_value *value, uint64_t stream) {
    int64_t count = weft_shape_count(&value->shape);
    double *numbers = machine_alloc(m, count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] =
            value->dtype == WEFT_U64 ? 77 : 4 * weft_random_uniform(stream, (uint64_t)i) - 2;
    return from_doubles(m, value->dtype, value->shape, numbers);
}

static outcome run_example(machine *m, const example *e, weft_dtype dtype, bool recognizes) {
    weft_builder *b = new_builder(&m->arena, NULL);
    sheet s = {.b = b, .dtype = dtype, .recognizes = recognizes, .form = e->form};
    s.key = weft_input(b, "key", WEFT_U64, (weft_shape){0});
    weft_value *y = e->formula(&s), *gradients[MAX_INPUTS];
    weft_differentiate(b, y, weft_input(b, "seed", dtype, y->shape), s.inputs, s.input_count,
                       recognizes ? weft_sum_gradients : weft_sum, gradients);
    weft_mark_output(b, "y", y);
    for (int i = 0; i < s.input_count; i++)
        weft_mark_output(b, "a gradient", gradients[i]);
    finish_graph(b);

    weft_operand *values = machine_alloc(m, b->graph->value_count, sizeof *values);
    for (int i = 0, stream = 0; i < b->graph->value_count; i++)
        if (b->graph->values[i]->role == WEFT_INPUT)
            values[i] = filled(m, b->graph->values[i], (uint64_t)stream++);
    run_graph(m, b->graph, values);
    outcome result = {.graph = b->graph};
    for (int i = 0; i < b->graph->output_count; i++)
        result.results[i] = values[b->graph->outputs[i].value->id];
    return result;
}

static void check_example(const example *e, weft_dtype dtype) {
    machine *m = open_machine(1, true);
    outcome plain = run_example(m, e, dtype, false), fused = run_example(m, e, dtype, true);
    if (e->gone) {
        int before = count_nodes(plain.graph, e->gone);
        assert_true(before > 0);
        assert_int_equal(count_nodes(fused.graph, e->gone), e->form >= MISS ? before : 0);
    }
    for (int i = 0; i < (e->form & VALUES_ONLY ? 1 : plain.graph->output_count); i++)
        assert_close(i ? "a gradient" : "the value", to_doubles(m, &fused.results[i]),
                     to_doubles(m, &plain.results[i]), count_of(&plain.results[i]),
                     tolerance_of(dtype));
    /* As in PyTorch, a guarded row that sees nothing spoils no gradient. */
    for (int i = 0; (e->form & GUARD) && i < fused.graph->output_count; i++) {
        const double *numbers = to_doubles(m, &fused.results[i]);
        for (int64_t k = 0; k < count_of(&fused.results[i]); k++)
            assert_true(isfinite(numbers[k]));
    }
    close_machine(m);
}

static void recognition_changes_no_number(void **state) {
    check_example(*state, WEFT_F64);
    check_example(*state, WEFT_F32);
}

/* A matrix of this length could not be evaluated. */
static void a_long_decoder_has_no_tensor_of_queries_by_keys(void **state) {
    (void)state;
    const int64_t length = 100000;
    machine *m = open_machine(1, true);
    weft_builder *b = new_builder(&m->arena, NULL);
    sheet s = {b, WEFT_F32, true, .form = PADDING | WHERE_MASK | LOWEST_FILL};
    weft_mark_output(b, "y", decoder_of_length(&s, length, length));
    finish_graph(b);
    for (int n = 0; n < b->graph->node_count; n++)
        assert_true(weft_shape_count(&b->graph->nodes[n]->outputs[0]->shape) < 100 * length);
    close_machine(m);
}

int main(void) {
    struct CMUnitTest tests[WEFT_COUNT_OF(examples) + 1];
    tests[WEFT_COUNT_OF(examples)] =
        (struct CMUnitTest)cmocka_unit_test(a_long_decoder_has_no_tensor_of_queries_by_keys);
    for (int i = 0; i < WEFT_COUNT_OF(examples); i++)
        tests[i] = (struct CMUnitTest){.name = examples[i].name,
                                       .test_func = recognition_changes_no_number,
                                       .initial_state = (void *)&examples[i]};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
