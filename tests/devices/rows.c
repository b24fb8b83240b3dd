/* The rows of the per-primitive checks. Backward ops are reached by differentiating them. */
#include "tests/devices/rows.h"

#include <math.h>

#include "tests/devices/notation.h"

/* Normalizes as in training, so that the gradient passes through the batch's statistics. */
static weft_value *train_norm(weft_builder *b, weft_value *const *in) {
    weft_statistics batch = weft_batch_statistics(b, in[0]);
    return weft_batch_norm(b, in[0], in[1], in[2], batch.mean, batch.variance, 1e-5);
}

static weft_value *all_statistics(weft_builder *b, weft_value *const *in) {
    weft_statistics batch = weft_batch_statistics(b, in[0]);
    return weft_mul(b, weft_add(b, batch.mean, batch.variance), batch.unbiased_variance);
}

/* A residual block, through which a library's layouts flow from kernel to kernel. */
static weft_value *residual_block(weft_builder *b, weft_value *const *in) {
    weft_window window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    weft_conv_attributes same = {window, 1};
    weft_value *stem = weft_conv(b, in[0], in[1], NULL, &same);
    weft_value *y = weft_conv(b, weft_unary(b, WEFT_RELU, stem), in[2], NULL, &same);
    weft_value *shortcut = weft_scale(b, weft_sub(b, stem, y), 0.5);
    y = weft_add(b, train_norm(b, (weft_value *[]){y, in[3], in[4]}), shortcut);
    y = weft_max_pool(b, weft_unary(b, WEFT_RELU, y), &(weft_pool_attributes){.window = window});
    return weft_add(b, weft_mean(b, y, 1 << 2 | 1 << 3),
                    weft_reduce_all(b, WEFT_REDUCE_SQUARES, weft_scale(b, y, 0.01)));
}

/* The heads of a fused projection, whose split survives in the middle factor of an axis. */
static weft_value *swap_thirds(weft_builder *b, weft_value *const *in) {
    weft_value *parts[] = {weft_slice(b, in[0], 1, 8, 4, 1), weft_slice(b, in[0], 1, 0, 8, 1)};
    return weft_reshape(b, weft_concat(b, parts, 2, 1), WEFT_SHAPE(5, 3, 2, 2));
}

static weft_value *stack_times_matrix(weft_builder *b, weft_value *const *in) {
    return weft_matmul(b, in[0], weft_move_axis(b, in[1], 0, 1), in[2]);
}

static weft_value *cast_both_ways(weft_builder *b, weft_value *const *in) {
    return weft_mul(b, weft_cast(b, in[0], WEFT_F64), weft_cast(b, in[1], WEFT_F64));
}

/* Replacing has a slope only if no id is repeated. */
static weft_value *replace_elements(weft_builder *b, weft_value *const *in) {
    weft_value *ids = weft_constant(b, WEFT_I64, WEFT_SHAPE(1, 3), (const int64_t[]){4, 0, -1});
    return weft_scatter_elements(b, WEFT_REPLACE, in[0], ids, in[1], 1);
}

/* Five bags, one of them empty, which leave the last id unread. */
static weft_value *bags(weft_builder *b, weft_value *const *in, bool average) {
    const int64_t spans[] = {0, 3, 3, 3, 3, 4, 4, 9, 9, 11};
    return weft_bag(b, in[0], in[1], weft_constant(b, WEFT_I64, WEFT_SHAPE(5, 2), spans), average);
}

static weft_value *sum_bags(weft_builder *b, weft_value *const *in) {
    return bags(b, in, false);
}

static weft_value *weigh_bags(weft_builder *b, weft_value *const *in) {
    const int64_t spans[] = {0, 3, 3, 3, 3, 5};
    const double weights[] = {0.5, 0, -2, 1, 3, 7};
    return weft_weighted_bag(
        b, in[0], in[1], weft_constant(b, WEFT_I64, WEFT_SHAPE(3, 2), spans),
        weft_cast(b, weft_constant(b, WEFT_F64, WEFT_SHAPE(6), weights), in[0]->dtype));
}

static weft_value *average_bags(weft_builder *b, weft_value *const *in) {
    return bags(b, in, true);
}

/* Inputs are q, k, v, a mask and perhaps a key. */
static weft_value *attend(weft_builder *b, weft_value *const *in) {
    weft_attention_attributes attributes = {
        .scale = 0.4, .ratio = 0.25, .gain = 1.5, .random.stream = 3};
    return weft_attention(b, in[0], in[1], in[2], in[3], in[4], attributes);
}

/* For a mask whose gradient would be nothing but rounding. */
static weft_value *attend_with_fixed_mask(weft_builder *b, weft_value *const *in) {
    return attend(b,
                  (weft_value *[]){in[0], in[1], in[2], weft_cast(b, in[3], in[0]->dtype), NULL});
}

/* The products of a hidden key are so large that adding the fill would not hide them. */
static weft_value *attend_with_fill(weft_builder *b, weft_value *const *in) {
    weft_dtype dtype = in[0]->dtype;
    weft_value *mask = weft_constant(b, WEFT_F64, WEFT_SHAPE(4), (double[]){0, -1e9, 0, 0});
    weft_value *boost = weft_constant(b, WEFT_F64, WEFT_SHAPE(4, 1), (double[]){0, 1e12, 0, 0});
    weft_attention_attributes attributes = {.scale = 0.4, .options = WEFT_ATTENTION_FINITE_FILL};
    return weft_attention(b, in[0], weft_add(b, in[1], weft_cast(b, boost, dtype)), in[2],
                          weft_cast(b, mask, dtype), NULL, attributes);
}

static weft_value *attend_to_the_past(weft_builder *b, weft_value *const *in) {
    weft_attention_attributes attributes = {.scale = 0.4,
                                            .options = WEFT_ATTENTION_CAUSAL,
                                            .diagonal = 1,
                                            .future_mask = -INFINITY,
                                            .ratio = 0.25,
                                            .gain = 1.5};
    return weft_attention(b, in[0], in[1], in[2], in[3], in[4], attributes);
}

#define ROTARY(...) OP(rotary, weft_rotary_attributes, __VA_ARGS__)

// clang-format off
const row rows[] = {
    {"bag sum", .build = sum_bags, .whole_axes = ~1, .inputs = {X(7, 4), WHOLE(WEFT_I64, -7, 7, 12)}},
    {"bag weighted", .build = weigh_bags, .whole_axes = ~1, .inputs = {X(4, 3), WHOLE(WEFT_I64, 0, 4, 6)}},
    {"bag average", .build = average_bags, .inputs = {X(600, 2, 3), WHOLE(WEFT_I32, 0, 600, 12)}},
    {"neg", UNARY(WEFT_NEG), {X(5, 6)}},
    {"abs", UNARY(WEFT_ABS), {X(5, 6)}, .tuned = true},
    {"sign", UNARY(WEFT_SIGN), {X(5, 6)}},
    {"floor", UNARY(WEFT_FLOOR), {X(5, 6)}},
    {"ceil", UNARY(WEFT_CEIL), {X(5, 6)}},
    {"round", UNARY(WEFT_ROUND), {X(5, 6)}},
    {"reciprocal", UNARY(WEFT_RECIPROCAL), {POSITIVE(5, 6)}},
    {"sqrt", UNARY(WEFT_SQRT), {POSITIVE(5, 6)}, .tuned = true},
    {"exp", UNARY(WEFT_EXP), {X(5, 3, 6)}},
    {"log", UNARY(WEFT_LOG), {POSITIVE(5, 6)}, .tuned = true},
    {"expm1", UNARY(WEFT_EXPM1), {X(5, 6)}},
    {"log1p", UNARY(WEFT_LOG1P), {FRACTION(5, 6)}},
    {"sin", UNARY(WEFT_SIN), {X(5, 6)}},
    {"cos", UNARY(WEFT_COS), {X(5, 6)}},
    {"atan", UNARY(WEFT_ATAN), {X(5, 6)}},
    {"asin", UNARY(WEFT_ASIN), {FRACTION(5, 6)}},
    {"acos", UNARY(WEFT_ACOS), {FRACTION(5, 6)}},
    {"sinh", UNARY(WEFT_SINH), {X(5, 6)}},
    {"cosh", UNARY(WEFT_COSH), {X(5, 6)}},
    {"asinh", UNARY(WEFT_ASINH), {X(5, 6)}},
    {"acosh", UNARY(WEFT_ACOSH), {{REAL, DIMS(5, 6), .low = 1.1, .high = 4}}},
    {"atanh", UNARY(WEFT_ATANH), {FRACTION(5, 6)}},
    {"erf", UNARY(WEFT_ERF), {X(5, 6)}},
    {"tanh", UNARY(WEFT_TANH), {X(5, 6)}, .tuned = true},
    {"sigmoid", UNARY(WEFT_SIGMOID), {X(5, 4, 3)}, .tuned = true},
    {"softplus", UNARY(WEFT_SOFTPLUS), {X(5, 6)}},
    {"relu", UNARY(WEFT_RELU), {X(5, 4, 3)}},
    {"leaky relu", UNARY(WEFT_RELU, 0.1), {X(5, 6)}, .tuned = true},
    {"relu that folds", UNARY(WEFT_RELU, -0.5), {X(5, 6)}, .tuned = true},
    {"elu", UNARY(WEFT_ELU, 1.5), {X(5, 6)}},
    {"elu that folds", UNARY(WEFT_ELU, -0.5), {X(5, 6)}},
    {"clip", UNARY(WEFT_CLIP, -1, 0.5), {X(5, 6)}},
    {"hard sigmoid", UNARY(WEFT_HARD_SIGMOID, 0.4, 0.6), {X(5, 6)}},
    {"hard swish", UNARY(WEFT_HARD_SWISH, 0.4, 0.5), {X(5, 6)}, .tuned = true},
    {"swish", UNARY(WEFT_SWISH, 1.7), {X(5, 6)}, .tuned = true},
    {"mish", UNARY(WEFT_MISH), {X(5, 6)}, .tuned = true},
    {"gelu", UNARY(WEFT_GELU), {X(5, 6)}, .tuned = true},
    {"gelu by tanh", UNARY(WEFT_GELU_TANH), {X(5, 6)}, .tuned = true},
    {"neg of integers", UNARY(WEFT_NEG), {WHOLE(WEFT_I32, -9, 9, 5, 6)}},
    {"large sigmoid", UNARY(WEFT_SIGMOID), {X(7, 6, 1001)}, .large = true},

    {"add", BINARY(WEFT_ADD), {X(5, 4, 3), X(5, 4, 3)}},
    {"add a row", BINARY(WEFT_ADD), {X(5, 6), X(1, 6)}},
    {"sub", BINARY(WEFT_SUB), {X(5, 1, 3), X(1, 4, 3)}},
    {"mul", BINARY(WEFT_MUL), {X(5, 4, 3), X(1, 4, 1)}},
    {"mul by a gate", BINARY(WEFT_MUL), {X(5, 4, 1, 1), X(5, 4, 3, 2)}},
    {"sub of a number for each sample", BINARY(WEFT_SUB), {X(5, 4, 3), X(5, 1, 1)}},
    {"mul of a number", BINARY(WEFT_MUL), {X(1, 1, 1), X(5, 4, 3)}},
    {"div", BINARY(WEFT_DIV), {X(5, 3, 2), POSITIVE(5, 3, 2)}},
    {"pow", BINARY(WEFT_POW), {POSITIVE(5, 6), X(5, 1)}},
    {"max", BINARY(WEFT_MAX), {X(5, 1), X(5, 6)}},
    {"min", BINARY(WEFT_MIN), {X(5, 6), X(5, 6)}},
    {"mod", BINARY(WEFT_MOD), {X(5, 6), POSITIVE(1, 6)}},
    {"fmod", BINARY(WEFT_FMOD), {X(5, 6), POSITIVE(1, 6)}},
    {"less", BINARY(WEFT_LESS), {X(5, 4, 3), X(5, 4, 3)}},
    {"div of integers", BINARY(WEFT_DIV), {WHOLE(WEFT_I64, -9, 9, 5, 6), WHOLE(WEFT_I64, 1, 4, 1, 6)}},
    {"mul of integers", BINARY(WEFT_MUL), {WHOLE(WEFT_I32, -9, 9, 5, 6), WHOLE(WEFT_I32, 1, 4, 5, 1)}},
    {"bitwise and", BINARY(WEFT_BIT_AND), {WHOLE(WEFT_I16, -99, 99, 5, 6), WHOLE(WEFT_I16, -99, 99, 1, 6)}},
    {"large mul", BINARY(WEFT_MUL), {X(9, 14, 31, 13), X(1, 14, 1, 13)}, .large = true},
    {"select", .op = &weft_op_select, .inputs = {WHOLE(WEFT_BOOL, 0, 2, 5, 1, 3), X(5, 4, 3), X(1, 4, 1)}},
    {"cast", .inputs = {X(5, 6), WHOLE(WEFT_I16, -9, 9, 5, 6)}, .build = cast_both_ways},
    {"bit cast", OP(bit_cast, weft_cast_attributes, WEFT_I32), {WHOLE(WEFT_F32, -9, 9, 5, 6)}},
    {"sum", .op = &weft_op_sum, .inputs = {X(5, 4, 3), X(5, 4, 3), X(5, 4, 3), X(5, 4, 3)}},
    {"sum with empty terms", .op = &weft_op_sum, .inputs = {X(0), X(5, 4), X(0, 4)}},
    {"sum of integers", .op = &weft_op_sum, .inputs = {WHOLE(WEFT_I64, -9, 9, 5), WHOLE(WEFT_I64, 0, 9, 5)}},
    {"large sum", .op = &weft_op_sum, .inputs = {X(20001), X(20001), X(20001)}, .large = true},
    {"random", OP(random, weft_random_attributes, 3, {1, 120, 1, 120, 120, 0}), {SCALAR(WEFT_U64, 77)}, DIMS(5, 6, 4)},
    {"large random", OP(random, weft_random_attributes, 3, {3, 9000, 2, 4000, 3500, 5}), {SCALAR(WEFT_U64, 77)},
     DIMS(3, 7000), .large = true},

    {"copy", .op = &weft_op_copy, .inputs = {X(5, 3, 2)}},
    {"detach", .op = &weft_op_detach, .inputs = {WHOLE(WEFT_I32, -9, 9, 5, 6)}},
    {"take share", OP(take_share, weft_take_share_attributes, .share = {1, 30, 1, 30, 30, 0}), {WHOLE(WEFT_I16, -9, 9, 5, 6)}, .whole_axes = ~0},
    {"reshape that merges", .op = &weft_op_reshape, .inputs = {X(5, 4, 6)}, DIMS(20, 6), .whole_axes = 1},
    {"reshape that divides", .op = &weft_op_reshape, .inputs = {X(6, 12)}, DIMS(2, 3, 1, 4, 3)},
    {"reshape across axes", .op = &weft_op_reshape, .inputs = {X(6, 4)}, DIMS(4, 6), .whole_axes = 3},
    {"broadcast", .op = &weft_op_broadcast, .inputs = {X(1, 4, 1)}, DIMS(5, 4, 3)},
    {"transpose", TRANSPOSE(2, 0, 1), {X(5, 4, 3)}},
    {"transpose of rows", TRANSPOSE(0, 2, 1, 3), {X(2, 5, 4, 3)}},
    {"transpose of bytes", TRANSPOSE(1, 0), {WHOLE(WEFT_U8, 0, 200, 19, 3)}},
    {"large transpose", TRANSPOSE(0, 2, 1), {X(3, 131, 101)}, .large = true},
    {"slice", OP(slice, weft_slice_attributes, 1, 1, 2), {X(5, 7, 3)}, DIMS(5, 3, 3), .whole_axes = 2},
    {"slice backwards", OP(slice, weft_slice_attributes, 1, 6, -3), {X(5, 7)}, DIMS(5, 3), .whole_axes = 2},
    {"pad", OP(pad, weft_slice_attributes, 1, 4, 1), {X(5, 4, 2)}, DIMS(5, 12, 2), .whole_axes = 2},
    {"pad of nothing", OP(pad, weft_slice_attributes, 1, 2, 1), {X(5, 0)}, DIMS(5, 3), .whole_axes = 2},
    {"concat", OP(concat, weft_axis_attributes, 1), {X(5, 2, 3), X(5, 0, 3), X(5, 4, 3)}, .whole_axes = 2},
    {"fused heads", .inputs = {X(5, 12)}, .build = swap_thirds},
    {"gather", OP(gather, weft_axis_attributes, 0), {X(7, 4), WHOLE(WEFT_I64, -7, 7, 5, 3)}},
    {"gather inside", OP(gather, weft_axis_attributes, 1), {X(3, 5, 2), WHOLE(WEFT_I64, -5, 5, 4)}},
    {"gather by one id", OP(gather, weft_axis_attributes, 1), {X(3, 5), SCALAR(WEFT_I64, 2)}},
    {"large gather", OP(gather, weft_axis_attributes, 1), {X(2, 50, 33), WHOLE(WEFT_I64, -50, 50, 700)},
     .large = true},

    {"gather elements", OP(gather_elements, weft_axis_attributes, 1), {X(5, 4, 2), WHOLE(WEFT_I64, -4, 4, 5, 6, 2)}},
    {"gather elements of bytes", OP(gather_elements, weft_axis_attributes, 0),
     {WHOLE(WEFT_U8, 0, 200, 4, 3), WHOLE(WEFT_I64, 0, 4, 2, 3)}},
    {"large gather elements", OP(gather_elements, weft_axis_attributes, 1),
     {X(3, 20, 300), WHOLE(WEFT_I64, 0, 20, 3, 31, 300)}, .large = true},
    {"scatter that replaces", .inputs = {X(5, 6), X(5, 3)}, .build = replace_elements, .whole_axes = 2},
    {"scatter of repeated ids", SCATTER(0, WEFT_REPLACE),
     {WHOLE(WEFT_I16, -9, 9, 3, 4), WHOLE(WEFT_I64, -3, 3, 5, 4), WHOLE(WEFT_I16, 10, 99, 5, 4)}},
    {"scatter that adds", SCATTER(1, WEFT_ADD), {X(5, 3, 2), WHOLE(WEFT_I64, -3, 3, 5, 4, 2), X(5, 4, 2)}},
    {"scatter that multiplies", SCATTER(1, WEFT_MUL), {X(5, 3), WHOLE(WEFT_I64, -3, 3, 5, 4), X(5, 4)}},
    {"scatter of maxima", SCATTER(0, WEFT_MAX), {X(3, 5), WHOLE(WEFT_I64, 0, 3, 4, 5), X(4, 5)}},
    {"scatter of integer minima", SCATTER(1, WEFT_MIN),
     {WHOLE(WEFT_I32, -9, 9, 5, 3), WHOLE(WEFT_I64, 0, 3, 5, 4), WHOLE(WEFT_I32, -9, 9, 5, 4)}},
    {"prefix sum", ORDERED(prefix_sum, 1, 0), {X(5, 4, 3)}},
    {"prefix sum of integers", ORDERED(prefix_sum, 1, 1), {WHOLE(WEFT_I64, -9, 9, 5, 6)}},
    {"large prefix sum", ORDERED(prefix_sum, 1, 1), {X(3, 40, 300)}, .large = true},
    {"sort", ORDERED(arg_sort, 1, 0), {X(5, 7, 2)}, DIMS(5, 7, 2)},
    {"largest three with ties", ORDERED(arg_sort, 1, 1), {WHOLE(WEFT_I32, -2, 3, 5, 9)}, DIMS(5, 3)},

    {"sum of columns", REDUCE(SUM, 1), {X(9, 6)}},
    {"sum of alternate axes", REDUCE(SUM, 1 | 4), {X(5, 4, 3, 2)}},
    {"sum of nothing", REDUCE(SUM, 1), {X(0, 6)}},
    {"squares of all", REDUCE(SQUARES, 7), {X(5, 3, 6)}},
    {"squares of no axis", REDUCE(SQUARES, 0), {X(5, 6)}},
    {"largest", REDUCE(MAX, 2), {X(5, 7, 3)}, .whole_axes = 2},
    {"smallest", REDUCE(MIN, 1 | 4), {X(5, 4, 3)}, .whole_axes = 1 | 4},
    {"sum of integer rows", REDUCE(SUM, 2), {WHOLE(WEFT_I64, -9, 9, 5, 6, 2)}},
    {"sum of integer runs", REDUCE(SUM, 1 | 4), {WHOLE(WEFT_I32, -9, 9, 5, 6, 2)}},
    {"large sums of runs", REDUCE(SUM, 2 | 8), {X(3, 5, 601, 7)}, .large = true},
    {"large column sums", REDUCE(SUM, 1), {X(301, 700)}, .large = true},
    {"large sum of squares", REDUCE(SQUARES, 3), {X(3, 100003)}, .large = true},
    {"large maxima", REDUCE(MAX, 1 | 4), {X(67, 3, 2003)}, .large = true},
    {"arg max", OP(arg_reduce, weft_arg_reduce_attributes, WEFT_REDUCE_MAX, 1, 0), {X(5, 7, 3)}, .whole_axes = 2},

    {"matmul", MATMUL(0, 0), {X(5, 7), X(7, 6), X(6)}, .tuned = true},
    {"matmul by a transpose", MATMUL(0, 1), {X(5, 7), X(6, 7), X(6)}, .tuned = true},
    {"matmul of a transpose", MATMUL(1, 0), {X(7, 5), X(7, 6)}, .tuned = true},
    {"matmul of stacks", MATMUL(1, 1), {X(3, 1, 4, 5), X(1, 2, 6, 4), X(6)}},
    {"matmul of a column", MATMUL(0, 0), {X(5, 1), X(1, 1)}},
    {"matmul of no depth", MATMUL(0, 0), {X(5, 0), X(0, 6), X(6)}},
    {"stack times matrix", .inputs = {X(5, 2, 4), X(6, 4), X(6)}, .build = stack_times_matrix},
    {"large matmul", MATMUL(0, 1), {X(130, 230), X(300, 230), X(300)}, .tuned = true, .large = true},
    {"matmul of short stacks", MATMUL(1, 1), {X(2, 1, 2, 3), X(1, 2, 3, 2), X(3)}, .tuned = true},
    {"small matmul of stacks", MATMUL(0, 1), {X(70, 9, 32), X(70, 9, 32)}, .large = true},
    {"small matmul in parts", MATMUL(0, 1), {X(530, 270), X(35, 270), X(35)}, .large = true},

    {"conv", CONV(SAME_3X3, 1), {X(5, 3, 6, 5), X(4, 3, 3, 3), X(4)}, .tuned = true},
    {"conv on a line", CONV(LOPSIDED_1D, 1), {X(5, 3, 9), X(4, 3, 3)}, .tuned = true},
    {"conv in groups", CONV(LOPSIDED_2D, 2), {X(5, 4, 5, 6), X(6, 2, 2, 3), X(6)}, .tuned = true},
    {"conv by channel", CONV(HALVE_3X3, 8), {X(3, 8, 5, 5), X(8, 1, 3, 3), X(8)}, .tuned = true},
    {"conv in a volume", CONV(LOPSIDED_3D, 1), {X(3, 2, 4, 5, 4), X(3, 2, 2, 3, 2), X(3)}, .tuned = true},
    {"conv transposed", OP(conv_grad_input, weft_conv_attributes, HALVE_3X3, 1), {X(5, 4, 3, 3), X(4, 2, 3, 3)},
     DIMS(5, 2, 6, 5), .whole_axes = ~1, .tuned = true},
    {"conv of a tiny image", CONV(SAME_3X3, 1), {X(6, 256, 2, 2), X(256, 256, 3, 3), X(256)}, .tuned = true,
     .large = true},
    {"conv of many channels", CONV(SAME_3X3, 1), {X(3, 32, 9, 8), X(64, 32, 3, 3), X(64)}, .tuned = true,
     .large = true},
    {"conv of a large image", CONV(SAME_3X3, 1), {X(2, 16, 100, 90), X(5, 16, 3, 3), X(5)}, .tuned = true,
     .large = true},
    {"max pool", POOL(max, HALVE_2X2, 0, 0), {X(5, 4, 6, 5)}, .tuned = true},
    {"max pool that hangs over", POOL(max, HALVE_3X3, 1, 0), {X(3, 2, 6, 7)}},
    {"max pool on a line", POOL(max, LOPSIDED_1D, 1, 0), {X(3, 2, 9)}},
    {"max pool in a volume", POOL(max, LOPSIDED_3D, 0, 0), {X(3, 2, 4, 5, 4)}},
    {"average pool", POOL(average, HALVE_3X3, 0, 0), {X(5, 4, 6, 5)}, .tuned = true},
    {"average pool with padding", POOL(average, HALVE_3X3, 0, 1), {X(3, 2, 6, 7)}},
    {"average pool that hangs over", POOL(average, HALVE_3X3, 1, 1), {X(3, 2, 6, 7)}},
    {"average pool in a volume", POOL(average, LOPSIDED_3D, 1, 0), {X(3, 2, 4, 5, 4)}},
    {"large max pool", POOL(max, HALVE_3X3, 0, 0), {X(4, 16, 17, 18)}, .tuned = true, .large = true},

    {"moments", .op = &weft_op_moments, .inputs = {X(5, 4, 3, 2)}, .whole_axes = 1},
    {"moments of points", .op = &weft_op_moments, .inputs = {X(5, 6, 1)}, .whole_axes = 1},
    {"large moments", .op = &weft_op_moments, .inputs = {X(33, 6, 29, 31)}, .large = true},
    {"wide moments", .op = &weft_op_moments, .inputs = {X(3, 700, 19)}, .large = true},
    {"statistics", .inputs = {X(5, 4, 3)}, .build = all_statistics},
    {"batch norm", OP(batch_norm, weft_norm_attributes, 0.01), {X(5, 4, 3, 2), X(4), X(4), X(4), POSITIVE(4)}},
    {"batch norm in training", .inputs = {X(5, 4, 3), X(4), X(4)}, .build = train_norm},
    {"batch norm of vectors", .inputs = {X(7, 3), X(3), X(3)}, .build = train_norm},
    {"large batch norm", .inputs = {X(9, 32, 12, 12), X(32), X(32)}, .build = train_norm, .large = true},
    {"batch norm of wide vectors", .inputs = {X(70, 700), X(700), X(700)}, .build = train_norm, .large = true},
    {"batch norm of long planes", .inputs = {X(3, 2, 115, 101), X(2), X(2)}, .build = train_norm, .large = true},
    {"layer norm", OP(layer_norm, weft_norm_attributes, 0.01), {X(5, 6), X(6), X(6)}, .whole_axes = 2,
     .tuned = true},
    {"large layer norm", OP(layer_norm, weft_norm_attributes, 1e-5), {X(300, 130), X(130), X(130)}, .large = true},
    {"rms norm", OP(rms_norm, weft_norm_attributes, 0.01), {X(5, 6), X(6), X(6)}, .whole_axes = 2},
    {"large rms norm", OP(rms_norm, weft_norm_attributes, 1e-5), {X(300, 130), X(130), X(130)}, .large = true},
    {"residual block", &weft_op_conv, .inputs = {X(3, 3, 5, 5), X(16, 3, 3, 3), X(16, 16, 3, 3), X(16), X(16)},
     .build = residual_block, .tuned = true},

    {"softmax", OP(softmax, weft_softmax_attributes, 1, 0), {X(5, 19)}, .whole_axes = 2, .tuned = true},
    {"softmax inside", OP(softmax, weft_softmax_attributes, 1, 0), {X(5, 4, 3)}, .whole_axes = 2},
    {"log softmax", OP(softmax, weft_softmax_attributes, 2, 1), {X(5, 2, 19)}, .whole_axes = 4, .tuned = true},
    {"log softmax outside", OP(softmax, weft_softmax_attributes, 0, 1), {X(5, 6)}, .whole_axes = 1},
    {"attention", .inputs = {X(5, 3, 2), X(5, 4, 2), X(5, 4, 3), X(3, 4)}, .build = attend, .whole_axes = ~1},
    {"attention with a fill", .inputs = {X(5, 3, 2), X(5, 4, 2), X(5, 4, 3)}, .build = attend_with_fill, .whole_axes = ~1},
    {"attention in two tiles", .inputs = {X(2, 35, 2), X(2, 3, 2), X(2, 3, 2), X(1, 35, 3), SCALAR(WEFT_U64, 77)},
     .build = attend, .whole_axes = ~1},
    {"attention with dropout", .inputs = {X(4, 6, 3, 2), X(4, 6, 4, 2), X(4, 6, 4, 1), X(4, 1, 1, 4),
     SCALAR(WEFT_U64, 77)}, .build = attend, .whole_axes = ~3},
    {"causal attention", .inputs = {X(2, 35, 2), X(2, 37, 2), X(2, 37, 1), X(2, 1, 37)}, .build = attend_to_the_past,
     .whole_axes = ~1},
    {"attention in groups", .inputs = {X(2, 6, 3, 2), X(2, 3, 4, 2), X(2, 3, 4, 1), X(1, 6, 1, 4), SCALAR(WEFT_U64, 77)},
     .build = attend_to_the_past, .whole_axes = ~1},
    {"attention in one group", .inputs = {X(1, 6, 3, 2), X(1, 1, 4, 2), X(1, 1, 4, 3), X(3, 4), SCALAR(WEFT_U64, 77)},
     .build = attend, .whole_axes = ~3},
    {"large attention in groups", .inputs = {X(3, 4, 70, 16), X(3, 2, 101, 16), X(3, 2, 101, 24), X(3, 1, 1, 101)},
     .build = attend_to_the_past, .large = true},
    {"rotary", ROTARY(4, 0), {X(3, 4, 2, 4), X(1, 4, 1, 4), X(1, 4, 1, 4)}, .whole_axes = 8},
    {"rotary in part", ROTARY(4, 1), {X(3, 2, 7), X(3, 1, 2), X(3, 1, 2)}, .whole_axes = 4},
    {"rotary of wide halves", ROTARY(32, 0), {X(2, 2, 2, 48), X(1, 2, 1, 32), X(1, 2, 1, 32)}, .whole_axes = 8},
    {"rotary of wide halves, by pair", ROTARY(16, 0), {X(3, 16), X(3, 8), X(3, 8)}, .whole_axes = 2},
    {"rotary of wide neighbours", ROTARY(32, 1), {X(2, 3, 32), X(1, 3, 32), X(1, 3, 32)}, .whole_axes = 4},
    {"large rotary", ROTARY(32, 1), {X(3, 70, 5, 32), X(3, 70, 1, 16), X(3, 70, 1, 16)}, .large = true},
    {"attention with a mask by query", .inputs = {X(2, 70, 9), X(2, 40, 9), X(2, 40, 9), WHOLE(WEFT_I32, -3, 3, 2, 70, 1)},
     .build = attend_with_fixed_mask, .large = true},
    {"large attention", .inputs = {X(3, 2, 70, 16), X(3, 2, 101, 16), X(3, 2, 101, 24), X(1, 2, 70, 101),
     SCALAR(WEFT_U64, 77)}, .build = attend, .large = true},
    {"cross-entropy", OP(cross_entropy, weft_cross_entropy_attributes, 0), .inputs = {X(5, 7), WHOLE(WEFT_I64, 0, 7, 5)}},
    {"large cross-entropy", OP(cross_entropy, weft_cross_entropy_attributes, 0), .inputs = {X(70, 301), WHOLE(WEFT_I64, 0, 301, 70)},
     .large = true},

    {"sgd", UPDATE(SGD, 0, 0.1, 0, 0, 0), {STEP(5, 4, 3)}},
    {"sgd with momentum", UPDATE(SGD, 0.9, 0.1, 0, 0, 0), {STEP(5, 3, 3), X(5, 3, 3)}},
    {"adam without epsilon", UPDATE(ADAM, 0, 0.1, 0.9, 0.99, 0), {STEP(5, 3, 3), X(5, 3, 3), POSITIVE(5, 3, 3)}},
    {"adagrad without epsilon", UPDATE(ADAGRAD, 0, 0.1, 0, 0, 0), {STEP(5, 3, 3), POSITIVE(5, 3, 3)}},
    {"large adamw", UPDATE(ADAMW, 0, 0.5, 0.9, 0.99, 1e-8), {STEP(20001), X(20001), POSITIVE(20001)}, .large = true},
    {"muon", OP(muon_update, weft_update_attributes, WEFT_OPTIMIZER_MUON, 0.95, .weight_decay = 0.1), {STEP(5, 3), X(5, 3), X(5, 3)}},
    {"fault flag", &weft_op_fault_flag, .inputs = {X(5, 3)}},
    {"running average", OP(running_average, weft_running_average_attributes, .keep = 0.9), {X(6), X(6)}},
    {"weight average", OP(weight_average, weft_running_average_attributes, .keep = 0.9, .starts_at_x = true),
     {X(4, 3), X(4, 3), SCALAR(WEFT_I64, 2)}},
    {"first weight average", OP(weight_average, weft_running_average_attributes, .keep = 0.9, .starts_at_x = true),
     {X(4, 3), X(4, 3), SCALAR(WEFT_I64, 1)}},
};
// clang-format on

const int row_count = WEFT_COUNT_OF(rows);
