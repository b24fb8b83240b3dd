/* Random tensors. As with dropout, the run's seed decides, and the number of ranks does not. */
#include <math.h>

#include "onnx/import/comparison.h"
#include "onnx/lower/formulas.h"

/* float32 in [0, 1). A node has a `second` stream too. */
static weft_value *draw(weft_builder *b, weft_onnx_call *node, weft_shape shape, bool second) {
    weft_onnx_float(b, node, "seed", 0);
    return weft_random(b, node->import->random_key, second ? ~node->stream : node->stream, shape);
}

/* -log(1 - u), which is finite. */
static weft_value *draw_exponential(weft_builder *b, weft_onnx_call *node, weft_shape shape) {
    weft_value *rest = weft_sub(b, weft_scalar(b, WEFT_F32, 1), draw(b, node, shape, false));
    return weft_unary(b, WEFT_NEG, weft_unary(b, WEFT_LOG, rest));
}

static weft_shape written_shape(weft_builder *b, weft_onnx_call *node) {
    if (node->inputs[0])
        return node->inputs[0]->shape;
    weft_onnx_list sizes = weft_onnx_ints(b, node, "shape");
    weft_shape shape;
    weft_onnx_expect_count(b, "shape", sizes, sizes.count);
    return weft_record(b, weft_shape_from(sizes.items, sizes.count, &shape)) ? shape
                                                                             : (weft_shape){0};
}

/* In a model that was exported for one sample, a first axis of size 1 would broadcast one draw over
 * a larger batch. Each sample gets its own, and batch.c then checks that the samples stay apart. */
static weft_shape shape_of(weft_builder *b, weft_onnx_call *node) {
    weft_shape shape = written_shape(b, node);
    weft_onnx_refit *refit = node->scope->refit;
    if (!refit || refit->exported_batch != 1 || shape.rank == 0 || shape.dims[0] != 1 ||
        (node->inputs[0] && weft_onnx_batch_axis(node->scope, node->source->inputs[0]) >= 0) ||
        (!node->import->training && node->source->evaluation.change))
        return shape;
    refit->guess = refit->guess ? refit->guess : node->source;
    shape.dims[0] = refit->batch;
    return shape;
}

static weft_value *in_type(weft_builder *b, weft_onnx_call *node, weft_value *y) {
    weft_dtype usual = node->inputs[0] ? node->inputs[0]->dtype : WEFT_F32;
    return weft_cast(b, y, weft_onnx_type_of(b, node, "dtype", usual));
}

static weft_value *lower_uniform(weft_builder *b, weft_onnx_call *node) {
    double low = weft_onnx_float(b, node, "low", 0), high = weft_onnx_float(b, node, "high", 1);
    weft_value *u = draw(b, node, shape_of(b, node), false);
    return in_type(b, node, weft_onnx_plus(b, weft_scale(b, u, high - low), low));
}

/* Box and Muller's transform. */
static weft_value *lower_normal(weft_builder *b, weft_onnx_call *node) {
    weft_shape shape = shape_of(b, node);
    weft_value *radius =
        weft_unary(b, WEFT_SQRT, weft_scale(b, draw_exponential(b, node, shape), 2));
    weft_value *angle = weft_scale(b, draw(b, node, shape, true), 2 * M_PI);
    weft_value *y = weft_scale(b, weft_mul(b, radius, weft_unary(b, WEFT_COS, angle)),
                               weft_onnx_float(b, node, "scale", 1));
    return in_type(b, node, weft_onnx_plus(b, y, weft_onnx_float(b, node, "mean", 0)));
}

static weft_value *lower_bernoulli(weft_builder *b, weft_onnx_call *node) {
    weft_value *chances = weft_cast(b, node->inputs[0], WEFT_F32);
    return in_type(b, node,
                   weft_binary(b, WEFT_LESS, draw(b, node, shape_of(b, node), false), chances));
}

/* The class with the largest logit after Gumbel noise is added. */
static weft_value *lower_multinomial(weft_builder *b, weft_onnx_call *node) {
    weft_value *logits = weft_cast(b, node->inputs[0], WEFT_F32);
    weft_onnx_expect_rank(b, logits, 2, 2, "[N, classes]");
    weft_shape shape = WEFT_SHAPE(logits->shape.dims[0], weft_onnx_int(b, node, "sample_size", 1),
                                  logits->shape.dims[1]);
    /* A draw of 0 must not let a class of no probability win. */
    weft_value *waits = weft_onnx_plus(b, draw_exponential(b, node, shape), 1e-30);
    weft_value *noisy =
        weft_sub(b, weft_onnx_add_axis(b, logits, 1), weft_unary(b, WEFT_LOG, waits));
    weft_value *y = weft_onnx_drop_axes(b, weft_arg_reduce(b, WEFT_REDUCE_MAX, noisy, 2, false), 4);
    return weft_cast(b, y, weft_onnx_type_of(b, node, "dtype", WEFT_I32));
}

const weft_onnx_rule weft_onnx_random_rules[] = {
    {"Bernoulli", 15, 1, 1, lower_bernoulli, 0},
    {"Multinomial", 7, 1, 1, lower_multinomial, 0},
    {"RandomNormal", 1, 0, 0, lower_normal, 0},
    {"RandomNormalLike", 1, 1, 1, lower_normal, 0},
    {"RandomUniform", 1, 0, 0, lower_uniform, 0},
    {"RandomUniformLike", 1, 1, 1, lower_uniform, 0},
    {0},
};
