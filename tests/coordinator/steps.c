/* The models, written with the builder. */
#include "tests/coordinator/steps.h"

#include "coordinator/partition/partition.h"
#include "devices/cpu/cpu.h"
#include "ops/ops.h"
#include "ops/training/loss.h"
#include "ops/training/update.h"
#include "tests/support/building.h"

enum {
    MAX_PARAMETERS = 160,
    TOKENS = 16,
    WIDTH = 64,
    HEADS = 4
};

typedef struct network {
    weft_builder *b;
    weft_value *parameters[MAX_PARAMETERS];
    int count;
} network;

static weft_value *weight(network *n, weft_shape shape) {
    const char *name = weft_arena_printf(n->b->graph->arena, "w%d", n->count);
    n->parameters[n->count] = float_variable(n->b, name, shape);
    n->parameters[n->count]->from_weight = true;
    return n->parameters[n->count++];
}

static weft_value *linear(network *n, weft_value *x, int64_t width) {
    weft_value *w = weight(n, WEFT_SHAPE(width, x->shape.dims[x->shape.rank - 1]));
    return weft_matmul(n->b, x, weft_move_axis(n->b, w, 0, 1), weight(n, WEFT_SHAPE(width)));
}

static weft_value *perceptron(network *n, int64_t samples) {
    weft_builder *b = n->b;
    weft_value *x = float_input(b, "x", WEFT_SHAPE(samples, 256));
    x = weft_unary(b, WEFT_RELU, linear(n, x, 1100));
    weft_value *key = weft_input(b, WEFT_RANDOM_KEY_INPUT, WEFT_U64, (weft_shape){0});
    weft_value *kept =
        weft_binary(b, WEFT_LESS, weft_random(b, key, 0, x->shape), weft_scalar(b, WEFT_F32, 0.5));
    x = weft_mul(b, x, weft_cast(b, kept, WEFT_F32));
    return linear(n, weft_unary(b, WEFT_TANH, linear(n, x, 1000)), 10);
}

static weft_value *conv_and_norm(network *n, weft_value *x) {
    weft_conv_attributes same = {{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1};
    x = weft_conv(n->b, x, weight(n, WEFT_SHAPE(16, x->shape.dims[1], 3, 3)), NULL, &same);
    weft_statistics batch = weft_batch_statistics(n->b, x);
    weft_value *scale = weight(n, WEFT_SHAPE(16)), *bias = weight(n, WEFT_SHAPE(16));
    return weft_batch_norm(n->b, x, scale, bias, batch.mean, batch.variance, 1e-5);
}

static weft_value *residual(network *n, int64_t samples) {
    weft_builder *b = n->b;
    weft_pool_attributes halve = {.window = {{2, 2}, {2, 2}, {1, 1}, {0}, {0}}};
    weft_value *x = conv_and_norm(n, float_input(b, "x", WEFT_SHAPE(samples, 3, 32, 32)));
    x = weft_max_pool(b, weft_unary(b, WEFT_RELU, x), &halve);
    x = weft_average_pool(b, weft_sum(b, WEFT_VALUES(x, conv_and_norm(n, x))), &halve);
    return linear(n, weft_reshape(b, weft_mean(b, x, 3 << 2), WEFT_SHAPE(samples, 16)), 10);
}

static weft_value *transformer(network *n, int64_t samples) {
    weft_builder *b = n->b;
    weft_value *table = weight(n, WEFT_SHAPE(100, WIDTH)), *heads[3];
    weft_value *x =
        weft_gather(b, table, weft_input(b, "x", WEFT_I64, WEFT_SHAPE(samples, TOKENS)), 0);
    x = weft_add(b, x, weight(n, WEFT_SHAPE(TOKENS, WIDTH)));
    weft_value *fused =
        linear(n, weft_layer_norm(b, x, weight(n, WEFT_SHAPE(WIDTH)), NULL, -1, 1e-5), 3 * WIDTH);
    for (int i = 0; i < 3; i++) {
        heads[i] = weft_reshape(b, weft_slice(b, fused, 2, i * WIDTH, WIDTH, 1),
                                WEFT_SHAPE(samples, TOKENS, HEADS, WIDTH / HEADS));
        heads[i] = weft_reshape(b, weft_move_axis(b, heads[i], 2, 1),
                                WEFT_SHAPE(samples * HEADS, TOKENS, WIDTH / HEADS));
    }
    weft_value *scores = weft_matmul(b, heads[0], weft_move_axis(b, heads[1], 1, 2), NULL);
    weft_value *mixed = weft_matmul(b, weft_softmax(b, scores, -1, false), heads[2], NULL);
    mixed = weft_move_axis(
        b, weft_reshape(b, mixed, WEFT_SHAPE(samples, HEADS, TOKENS, WIDTH / HEADS)), 1, 2);
    x = weft_sum(b, WEFT_VALUES(x, weft_reshape(b, mixed, x->shape)));
    return weft_matmul(b, x, weft_move_axis(b, table, 0, 1), NULL);
}

static weft_value *recommender(network *n, int64_t samples) {
    weft_builder *b = n->b;
    weft_value *ids = weft_input(b, "x", WEFT_I64, WEFT_SHAPE(samples, 3)), *rows[3];
    for (int i = 0; i < 3; i++)
        rows[i] = weft_gather(b, weight(n, WEFT_SHAPE(1000000, WIDTH)),
                              weft_slice(b, ids, 1, i, 1, 1), 0);
    weft_value *features = weft_concat(b, rows, 3, 1);
    weft_value *pairs = weft_matmul(b, features, weft_move_axis(b, features, 1, 2), NULL);
    return linear(n, weft_reshape(b, pairs, WEFT_SHAPE(samples, 9)), 200);
}

static weft_value *normalized(network *n, weft_value *x) {
    weft_value *scale = weight(n, WEFT_SHAPE(WIDTH));
    return weft_layer_norm(n->b, x, scale, weight(n, WEFT_SHAPE(WIDTH)), -1, 1e-5);
}

static weft_value *decoder_block(network *n, weft_value *x) {
    weft_builder *b = n->b;
    weft_shape by_head = WEFT_SHAPE(x->shape.dims[0], TOKENS, HEADS, WIDTH / HEADS);
    weft_value *fused = linear(n, normalized(n, x), 3 * WIDTH), *heads[3];
    for (int i = 0; i < 3; i++)
        heads[i] = weft_move_axis(
            b, weft_reshape(b, weft_slice(b, fused, 2, i * WIDTH, WIDTH, 1), by_head), 2, 1);
    weft_value *mixed = weft_attention(b, heads[0], heads[1], heads[2], weft_scalar_like(b, x, 0),
                                       NULL, (weft_attention_attributes){.scale = 0.25, .gain = 1});
    mixed = weft_reshape(b, weft_move_axis(b, mixed, 1, 2), x->shape);
    x = weft_sum(b, WEFT_VALUES(x, linear(n, mixed, WIDTH)));
    weft_value *hidden = weft_unary(b, WEFT_TANH, linear(n, normalized(n, x), 4 * WIDTH));
    return weft_sum(b, WEFT_VALUES(x, linear(n, hidden, WIDTH)));
}

static weft_value *(*const models[TEST_MODEL_COUNT])(network *n, int64_t samples) = {
    perceptron, residual, transformer, recommender};

static void add_training(network *n, weft_value *logits) {
    weft_builder *b = n->b;
    weft_shape labels = logits->shape;
    labels.rank--;
    weft_loss loss =
        weft_build_loss(b, WEFT_LOSS_CROSS_ENTROPY, logits, &labels, (weft_loss_form){0});
    weft_value *mean = weft_loss_mean(b, &loss), *gradients[MAX_PARAMETERS];
    weft_mark_output(b, "loss", mean);
    weft_differentiate(b, mean, weft_scalar_like(b, mean, 1), n->parameters, n->count, weft_sum,
                       gradients);

    weft_train_options options = WEFT_TRAIN_OPTIONS;
    weft_optimizer optimizer;
    options.clip_norm = 1;
    assert_ok(weft_optimizer_configure(&options, &optimizer));
    weft_value *rate = weft_input(b, WEFT_LEARNING_RATE_INPUT, WEFT_F64, (weft_shape){0});
    weft_value *number = weft_input(b, WEFT_STEP_INPUT, WEFT_I64, (weft_shape){0});
    weft_build_updates(b, &optimizer, rate, number, n->parameters, gradients, n->count, NULL);
    finish_graph(b);
}

test_step plan_step(weft_arena *arena, test_model model, int64_t samples, int ranks) {
    network n = {.b = new_builder(arena, weft_cpu_evaluate)};
    add_training(&n, models[model](&n, samples));
    test_step step = {.graph = n.b->graph, .parameters = n.count};
    for (int i = 0; i < n.count; i++)
        step.parameter_bytes += weft_bytes_of(WEFT_F32, &n.parameters[i]->shape);
    assert_ok(weft_partition(step.graph, samples, ranks, &step.plan));
    return step;
}

weft_graph *decoder_step_for(weft_arena *arena, int64_t words, int blocks, int64_t samples) {
    network n = {.b = new_builder(arena, weft_cpu_evaluate)};
    weft_builder *b = n.b;
    weft_value *table = weight(&n, WEFT_SHAPE(words, WIDTH));
    weft_value *x =
        weft_gather(b, table, weft_input(b, "x", WEFT_I64, WEFT_SHAPE(samples, TOKENS)), 0);
    x = weft_add(b, x, weight(&n, WEFT_SHAPE(TOKENS, WIDTH)));
    for (int i = 0; i < blocks; i++)
        x = decoder_block(&n, x);
    add_training(&n, weft_matmul(b, normalized(&n, x), weft_move_axis(b, table, 0, 1), NULL));
    return b->graph;
}

weft_graph *decoder_step(weft_arena *arena, int blocks, int64_t samples) {
    return decoder_step_for(arena, 100, blocks, samples);
}

/* Each of `distinct` heads is repeated, so that there are HEADS. */
static weft_value *repeated_heads(network *n, weft_value *x, int64_t distinct) {
    weft_builder *b = n->b;
    int64_t samples = x->shape.dims[0], width = WIDTH / HEADS;
    x = weft_reshape(b, linear(n, x, distinct * width),
                     WEFT_SHAPE(samples, TOKENS, distinct, 1, width));
    x = weft_broadcast(b, x, WEFT_SHAPE(samples, TOKENS, distinct, HEADS / distinct, width));
    return weft_move_axis(b, weft_reshape(b, x, WEFT_SHAPE(samples, TOKENS, HEADS, width)), 2, 1);
}

weft_graph *translator_step(weft_arena *arena, int64_t height, int64_t samples) {
    network n = {.b = new_builder(arena, weft_cpu_evaluate)};
    weft_builder *b = n.b;
    weft_value *table = weight(&n, WEFT_SHAPE(height, WIDTH)), *heads[3];
    weft_value *ids = weft_input(b, "x", WEFT_I64, WEFT_SHAPE(samples, TOKENS));
    weft_value *x = normalized(&n, weft_gather(b, table, ids, 0));
    for (int i = 0; i < 3; i++)
        heads[i] = repeated_heads(&n, x, i ? HEADS / 2 : HEADS);
    x = weft_attention(b, heads[0], heads[1], heads[2], weft_scalar_like(b, x, 0), NULL,
                       (weft_attention_attributes){.scale = 0.25, .gain = 1});
    x = weft_reshape(b, weft_move_axis(b, x, 1, 2), WEFT_SHAPE(samples, TOKENS, WIDTH));
    x = linear(&n, x, WIDTH);
    x = weft_add(b, x, weft_gather(b, table, ids, 0));
    add_training(&n, weft_matmul(b, x, weft_move_axis(b, table, 0, 1), NULL));
    return b->graph;
}
