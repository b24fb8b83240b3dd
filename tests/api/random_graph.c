/* Each step applies one kind of op to an earlier value. */
#include "tests/api/random_graph.h"

#include "core/random.h"
#include "ops/ops.h"
#include "ops/training/update.h"
#include "tests/support/building.h"

enum {
    STEPS = 14,
    MAX_ELEMENTS = 2000
};

typedef struct generator {
    weft_builder *b;
    uint64_t seed, draws;
    bool separable;
    weft_value *values[STEPS + 1], *weights[4 * STEPS + 1];
    int value_count, weight_count;
} generator;

double random_number(uint64_t seed, int64_t index) {
    return 2 * (double)weft_random_uniform(seed, (uint64_t)index) - 1;
}

static int draw(generator *g, int64_t end) {
    return (int)(weft_random_bits(g->seed, g->draws++) % (uint64_t)end);
}

/* A variable starts as zeros, so it is given a constant to differ from. */
static weft_value *weight(generator *g, weft_shape shape) {
    weft_builder *b = g->b;
    int64_t count = weft_shape_count(&shape);
    double *data = weft_builder_alloc(b, count, sizeof *data);
    uint64_t seed = (uint64_t)draw(g, INT32_MAX);
    for (int64_t i = 0; i < count; i++)
        data[i] = random_number(seed, i);
    const char *name = weft_arena_printf(b->graph->arena, "w%d", g->weight_count);
    weft_value *variable = weft_variable(b, name, WEFT_F64, shape, (weft_source){0});
    g->weights[g->weight_count++] = variable;
    return weft_add(b, variable, weft_constant(b, WEFT_F64, shape, data));
}

static weft_value *partner(generator *g, weft_value *x) {
    weft_value *other = g->values[draw(g, g->value_count)];
    weft_shape joined;
    bool fits = weft_shape_broadcast(&x->shape, &other->shape, &joined);
    return fits ? other : weight(g, WEFT_SHAPE(x->shape.dims[x->shape.rank - 1]));
}

static weft_value *batch_norm(generator *g, weft_value *x) {
    weft_shape channels = WEFT_SHAPE(x->shape.dims[1]);
    weft_statistics batch = weft_batch_statistics(g->b, x);
    weft_value *scale = weight(g, channels), *bias = weight(g, channels);
    return weft_batch_norm(g->b, x, scale, bias, batch.mean, batch.variance, 0.1);
}

/* x picks rows of a table, some by a negative id, so the gradient is selected rows. The table is
 * short enough at times for the dense exchange, and at times it is used again. */
static weft_value *look_up(generator *g, weft_value *x) {
    weft_builder *b = g->b;
    int64_t height = draw(g, 2) ? 3 : 200;
    weft_value *whole = weight(g, WEFT_SHAPE(height, 2)), *table = g->weights[g->weight_count - 1];
    weft_value *ids = weft_random(b, weft_scalar(b, WEFT_U64, 7), g->value_count, x->shape);
    ids = weft_scale(b, weft_sub(b, ids, weft_scalar_like(b, ids, 0.5)), 2 * (double)height - 1);
    /* Makes the ids follow x's placement. */
    ids = weft_add(b, weft_cast(b, ids, WEFT_I64), weft_cast(b, weft_scale(b, x, 0), WEFT_I64));
    weft_value *rows = weft_gather(b, table, ids, 0);
    int again = draw(g, 3);
    if (again)
        rows = weft_add(
            b, rows, weft_gather(b, again == 1 ? table : whole, weft_unary(b, WEFT_ABS, ids), 0));
    rows =
        weft_reshape(b, weft_mean(b, weft_unary(b, WEFT_EXP, rows), 1 << x->shape.rank), x->shape);
    return weft_mul(b, x, rows);
}

static weft_shape sample_of(const generator *g, const weft_value *x) {
    weft_shape shape = x->shape;
    shape.dims[0] = g->separable ? 1 : shape.dims[0];
    return shape;
}

/* Two layers, the second at times with a filter for each channel. */
static weft_value *convolve(generator *g, weft_value *x) {
    weft_conv_attributes same = {{{3}, {1}, {1}, {1}, {1}}, 1};
    x = weft_reshape(g->b, x, weft_shape_flat_3d(&x->shape, 1, 2));
    weft_value *w = weight(g, WEFT_SHAPE(3, x->shape.dims[1], 3));
    x = weft_unary(g->b, WEFT_TANH, weft_conv(g->b, x, w, weight(g, WEFT_SHAPE(3)), &same));
    same.groups = draw(g, 2) ? 3 : 1;
    w = weight(g, WEFT_SHAPE(3, 3 / same.groups, 3));
    return weft_conv(g->b, x, w, weight(g, WEFT_SHAPE(3)), &same);
}

/* Three heads with dropout, from a fused projection, between the samples' own tokens. */
static weft_value *attend(generator *g, weft_value *x) {
    weft_builder *b = g->b;
    x = weft_reshape(b, x, weft_shape_flat_3d(&x->shape, 1, x->shape.rank - 1));
    int64_t samples = x->shape.dims[0], tokens = x->shape.dims[1];
    weft_value *fused = weft_matmul(b, x, weight(g, WEFT_SHAPE(x->shape.dims[2], 18)), NULL),
               *parts[3];
    for (int i = 0; i < 3; i++) {
        parts[i] = weft_reshape(b, weft_slice(b, fused, 2, 6 * i, 6, 1),
                                WEFT_SHAPE(samples, tokens, 3, 2));
        parts[i] =
            weft_reshape(b, weft_move_axis(b, parts[i], 2, 1), WEFT_SHAPE(samples * 3, tokens, 2));
    }
    weft_attention_attributes attributes = {.scale = 0.2, .ratio = 0.25, .gain = 1.5};
    x = weft_attention(b, parts[0], parts[1], parts[2], weft_scalar_like(b, x, 0),
                       weft_scalar(b, WEFT_U64, 9), attributes);
    x = weft_move_axis(b, weft_reshape(b, x, WEFT_SHAPE(samples, 3, tokens, 2)), 1, 2);
    weft_value *w = weight(g, WEFT_SHAPE(6, 3));
    x = weft_matmul(b, weft_reshape(b, x, WEFT_SHAPE(samples, tokens, 6)), w,
                    weight(g, WEFT_SHAPE(3)));
    return weft_unary(b, WEFT_TANH, x);
}

static weft_value *rearrange(generator *g, weft_value *x, int axis) {
    weft_builder *b = g->b;
    int64_t size = x->shape.dims[axis], start = draw(g, size);
    int64_t ids[] = {draw(g, size), -1, draw(g, size)};
    switch (draw(g, 7)) {
    case 0:
        return weft_move_axis(b, x, axis, g->separable ? 1 : draw(g, x->shape.rank));
    case 1:
        return weft_reshape(b, x, weft_shape_flat_2d(&x->shape, axis));
    case 2:
        return weft_reshape(b, x, weft_shape_flat_3d(&x->shape, axis, axis + 1));
    case 3:
        return weft_slice(b, x, axis, start, size - start, 1);
    case 4: /* a split survives these two */
        x = weft_concat(b, WEFT_VALUES(x, weft_unary(b, WEFT_SIN, x), x), axis);
        return weft_slice(b, x, axis, size, size * (1 + draw(g, 2)), 1);
    case 5:
        return weft_pad(b, x, axis, size, start);
    default:
        return weft_gather(b, x, weft_constant(b, WEFT_I64, WEFT_SHAPE(3), ids), axis);
    }
}

static weft_value *step(generator *g, weft_value *x) {
    weft_builder *b = g->b;
    int axis = g->separable ? 1 + draw(g, x->shape.rank - 1) : draw(g, x->shape.rank);
    int64_t width = x->shape.dims[x->shape.rank - 1];
    weft_value *w;
    int kind = draw(g, 17);
    bool mixes = kind == 8 || (kind == 4 && x->shape.rank == 2);
    switch (g->separable && mixes ? 3 : kind) {
    case 11:
        return convolve(g, x);
    case 12:
        return attend(g, x);
    case 13: /* a weight that is used again, perhaps in another stage */
        w = g->weights[draw(g, g->weight_count)];
        return weft_mul(b, x, weft_unary(b, WEFT_COS, weft_reduce_all(b, WEFT_REDUCE_SUM, w)));
    case 0:
        return weft_unary(b, WEFT_TANH, x);
    case 1:
        return weft_binary(b, (weft_binary_function)draw(g, WEFT_DIV), x, partner(g, x));
    case 2:
        return weft_sum(b, WEFT_VALUES(x, weft_unary(b, WEFT_COS, x), x));
    case 3:
        w = weight(g, WEFT_SHAPE(width, 3));
        return weft_matmul(b, x, w, weight(g, WEFT_SHAPE(3)));
    case 4:
        return weft_unary(b, WEFT_TANH, weft_matmul(b, weft_move_axis(b, x, -1, -2), x, NULL));
    case 5:
        return weft_mean(b, x, 1 << axis);
    case 6: /* the weights break ties, whose gradient rounding would decide */
        return weft_reduce(b, WEFT_REDUCE_MAX, weft_add(b, x, weight(g, sample_of(g, x))),
                           1 << axis);
    case 7:
        return weft_softmax(b, x, axis, draw(g, 2));
    case 8:
        return batch_norm(g, x);
    case 9:
        w = weft_random(b, weft_scalar(b, WEFT_U64, 5), g->value_count, x->shape);
        return weft_mul(b, x, weft_cast(b, w, WEFT_F64));
    case 10:
        return look_up(g, x);
    default:
        return rearrange(g, x, axis);
    }
}

static weft_value *build_loss(generator *g, int64_t samples) {
    weft_builder *b = g->b;
    weft_value *x = weft_input(b, "x", WEFT_F64, WEFT_SHAPE(samples, 2, 3));
    g->values[g->value_count++] = weft_mul(b, x, weight(g, WEFT_SHAPE(3)));
    weft_value *loss = weft_scalar(b, WEFT_F64, 0);
    for (int i = 0; i < STEPS; i++) {
        weft_value *y =
            step(g, g->values[draw(g, 2) ? g->value_count - 1 : draw(g, g->value_count)]);
        if (weft_shape_count(&y->shape) <= MAX_ELEMENTS && y->shape.rank < 5)
            g->values[g->value_count++] = y;
        if (i == STEPS - 1 || draw(g, 3) == 0)
            loss =
                weft_add(b, loss, weft_reduce_all(b, WEFT_REDUCE_SUM, weft_unary(b, WEFT_SIN, y)));
    }
    /* A divisor that only the whole batch gives, as the number of labels is. */
    return weft_div(b, loss, weft_reduce_all(b, WEFT_REDUCE_SQUARES, x));
}

void build_random_step(weft_builder *b, uint64_t seed, int64_t samples, bool separable) {
    generator g = {.b = b, .seed = seed, .separable = separable};
    weft_value *loss = build_loss(&g, samples), *gradients[WEFT_COUNT_OF(g.weights)];
    weft_mark_output(b, "loss", loss);
    weft_differentiate(b, loss, weft_scalar_like(b, loss, 1), g.weights, g.weight_count, weft_sum,
                       gradients);
    weft_optimizer optimizer = {
        .update = {.optimizer = WEFT_OPTIMIZER_SGD, .momentum = 0.5 * draw(&g, 2)},
        .clip_norm = draw(&g, 2)};
    weft_build_updates(b, &optimizer, weft_scalar(b, WEFT_F64, 0.01), weft_scalar(b, WEFT_I64, 1),
                       g.weights, gradients, g.weight_count, NULL);
    finish_graph(b);
}

void build_random_graph(weft_builder *b, uint64_t seed, int64_t samples) {
    generator g = {.b = b, .seed = seed};
    weft_value *loss = build_loss(&g, samples), *gradients[WEFT_COUNT_OF(g.weights)];
    weft_mark_output(b, "loss", loss);
    weft_mark_output(b, "last", g.values[g.value_count - 1]);
    weft_differentiate(b, loss, weft_scalar_like(b, loss, 1), g.weights, g.weight_count, weft_sum,
                       gradients);
    for (int i = 0; i < g.weight_count; i++)
        if (gradients[i]) {
            b->section = WEFT_UPDATE;
            /* Not linear, so that selected rows are merged as such before they are made dense. */
            weft_mark_output(b, "a norm", weft_reduce_all(b, WEFT_REDUCE_SQUARES, gradients[i]));
            weft_mark_output(b, g.weights[i]->name, weft_dense(b, gradients[i]));
        }
    finish_graph(b);
}
