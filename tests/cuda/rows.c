/* The rows that are particular to a GPU. */
#include "tests/cuda/rows.h"

#include "tests/devices/notation.h"

/* More terms than a launch takes. */
static weft_value *sum_of_many(weft_builder *b, weft_value *const *in) {
    weft_value *terms[19];
    for (int i = 0; i < WEFT_COUNT_OF(terms); i++)
        terms[i] = in[i % 3];
    return weft_sum(b, terms, WEFT_COUNT_OF(terms));
}

static weft_value *long_bags(weft_builder *b, weft_value *const *in) {
    const int64_t spans[] = {0, 200, 200, 200, 210, 390};
    return weft_bag(b, in[0], in[1], weft_constant(b, WEFT_I64, WEFT_SHAPE(3, 2), spans), false);
}

static weft_value *attend(weft_builder *b, weft_value *const *in) {
    weft_attention_attributes attributes = {
        .scale = 0.3, .ratio = 0.25, .gain = 1.5, .random.stream = 2};
    return weft_attention(b, in[0], in[1], in[2], in[3], in[4], attributes);
}

// clang-format off
#define CAST(dtype) OP(cast, weft_cast_attributes, dtype)
#define DATA(dtype, ...) WHOLE(dtype, -2, 2, __VA_ARGS__)

const row gpu_rows[] = {
    {"sum of many terms", .build = sum_of_many, .inputs = {X(2, 3, 5), X(2, 3, 5), X(2, 3, 5)}},
    {"cast that saturates", CAST(WEFT_I8), {WHOLE(WEFT_F32, -300, 300, 40)}},
    {"cast to unsigned", CAST(WEFT_U64), {WHOLE(WEFT_F64, -1e19, 3e19, 40)}},
    {"cast that wraps", CAST(WEFT_U8), {WHOLE(WEFT_I32, -900, 900, 40)}},
    {"cast to bool", CAST(WEFT_BOOL), {WHOLE(WEFT_I64, -1, 2, 40)}},
    {"move in wide units", TRANSPOSE(1, 0, 2), {WHOLE(WEFT_I16, -9, 9, 3, 2, 24)}},
    {"slice off the alignment", OP(slice, weft_slice_attributes, 1, 2, 1), {X(3, 16)}, DIMS(3, 8)},
    {"frequent ids", OP(gather, weft_axis_attributes, 1), {X(2, 3, 4), WHOLE(WEFT_I64, -3, 3, 701)}},
    {"long bags", .build = long_bags, .inputs = {X(2, 3), WHOLE(WEFT_I64, 0, 2, 400)}},
    {"many integers", REDUCE(SQUARES, 2), {WHOLE(WEFT_I32, -9, 9, 2, 500)}},
    {"least of many integers", REDUCE(MIN, 1), {WHOLE(WEFT_I64, -900, 900, 500, 2)}},
    {"a block for each sum", REDUCE(SUM, 1), {X(40000, 1, 2)}},
    {"a block for each row", OP(layer_norm, weft_norm_attributes, 1e-5), {X(2, 2100), X(2100), X(2100)}},
    {"rows in registers", OP(layer_norm, weft_norm_attributes, 1e-5), {X(11, 520), X(520), X(520)}},
    {"two vectors in a lane", OP(rms_norm, weft_norm_attributes, 1e-5), {X(2, 2056), X(2056), X(2056)}},
    {"four vectors in a lane", OP(layer_norm, weft_norm_attributes, 1e-5), {X(2, 4104), X(4104), X(4104)}},
    {"columns in pieces", REDUCE(SUM, 1), {X(1601, 40)}},
    {"columns of a stack", REDUCE(SUM, 6), {X(2, 5, 6, 72)}},
    {"sum of vectors", .op = &weft_op_sum, .inputs = {X(3, 16), X(3, 16), X(3, 16)}},
    {"random in short runs", OP(random, weft_random_attributes, 3, {2, 90, 3, 20, 5, 7}), {SCALAR(WEFT_U64, 77)}, DIMS(30)},
    {"transpose in tiles", TRANSPOSE(1, 3, 0, 2), {X(2, 2, 17, 70)}},
    {"transpose of shorts", TRANSPOSE(1, 0), {WHOLE(WEFT_I16, -99, 99, 65, 18)}},
    {"select of integers", .op = &weft_op_select,
     .inputs = {WHOLE(WEFT_BOOL, 0, 2, 3, 4), WHOLE(WEFT_I32, -9, 9, 3, 4), WHOLE(WEFT_I32, -9, 9, 3, 1)}},
    {"a block for each softmax", OP(softmax, weft_softmax_attributes, 1, 1), {X(2, 2050)}},
    {"a block for each label", OP(cross_entropy, weft_cross_entropy_attributes, 0), .inputs = {X(3, 2052), WHOLE(WEFT_I64, 0, 2052, 3)}},
    {"channels in packs", OP(batch_norm, weft_norm_attributes, 0.01), {X(2, 8, 4, 5), X(8), X(8), X(8), POSITIVE(8)}},
    {"stack against one matrix", MATMUL(0, 1), {X(2, 3, 5, 7), X(2, 1, 3, 7), X(3)}},
    {"padding before", CONV({{3, 3}, {1, 1}, {1, 1}, {2, 1}, {0, 0}}, 1), {X(2, 4, 5, 4), X(8, 4, 3, 3), X(8)}},
    {"padding after", CONV({{3, 3}, {2, 2}, {1, 1}, {0, 0}, {1, 1}}, 1), {X(2, 4, 6, 6), X(4, 4, 3, 3), X(4)}},
    {"conv of no samples", CONV(SAME_3X3, 1), {X(0, 2, 3, 3), X(4, 2, 3, 3), X(4)}},
    {"conv to one point", CONV(HALVE_2X2, 1), {X(3, 4, 2, 2), X(4, 4, 2, 2), X(4)}},
    {"plain average pool", POOL(average, HALVE_2X2, 0, 1), {X(2, 3, 4, 6)}},
    {"average of a whole line", POOL(average, {{5}, {1}, {1}, {0}, {0}}, 0, 0), {X(2, 3, 5)}},
    {"max pool in vectors", POOL(max, LOPSIDED_2D, 1, 0), {X(2, 16, 5, 6)}},
    {"average pool in vectors", POOL(average, LOPSIDED_3D, 1, 1), {X(2, 8, 4, 5, 4)}},
    {"a team for each average", POOL(average, {{5, 7}, {1, 1}, {1, 1}, {1, 0}, {0}}, 0, 0), {X(2, 8, 5, 7)}},
    {"attention in rounds", .build = attend,
     .inputs = {X(5, 9, 3), X(5, 33, 3), X(5, 33, 2), X(5, 1, 33), SCALAR(WEFT_U64, 7)}},
};

const row compiled_rows[] = {
    {"compiled unary", UNARY(WEFT_ELU, 1.5), {X(1 << 18)}},
    {"compiled broadcast", BINARY(WEFT_LESS), {DATA(WEFT_F32, 513, 1, 7), DATA(WEFT_F32, 1, 75, 7)}},
    {"compiled spread", .op = &weft_op_broadcast, .inputs = {DATA(WEFT_F32, 512, 1)}, DIMS(512, 512)},
    {"compiled select", .op = &weft_op_select,
     .inputs = {WHOLE(WEFT_BOOL, 0, 2, 512, 512), DATA(WEFT_F64, 512, 512), DATA(WEFT_F64, 512, 1)}},
};
// clang-format on

const int gpu_row_count = WEFT_COUNT_OF(gpu_rows);
const int compiled_row_count = WEFT_COUNT_OF(compiled_rows);
