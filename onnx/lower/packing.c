/* Pack and Unpack: small codes as a stream of bits in words. A group of codes is read as the digits
 * of one number, and that number's bits fill the words. Digits and bits both run from the least
 * significant. */
#include <inttypes.h>

#include "onnx/lower/formulas.h"

typedef struct grouping {
    int64_t radix, codes; /* a group is a number of so many codes */
    int64_t bits;         /* that hold a group */
} grouping;

/* Has no bits if it is rejected. */
static grouping grouping_of(weft_builder *b, weft_onnx_call *node) {
    grouping g = {0};
    if (weft_onnx_attribute_of(b, node, "bits", WEFT_ONNX_INT)) {
        int64_t bits = weft_onnx_int(b, node, "bits", 0);
        g = (grouping){bits >= 1 && bits <= 8 ? 1 << bits : 0, 1, 0};
    } else {
        g.radix = weft_onnx_required_int(b, node, "radix");
        g.codes = weft_onnx_required_int(b, node, "group_size");
    }
    int64_t numbers = 1;
    bool fits = g.radix >= 2 && g.radix <= 256 && g.codes >= 1;
    for (int64_t i = 0; fits && i < g.codes; i++)
        fits = !__builtin_mul_overflow(numbers, g.radix, &numbers);
    if (fits)
        g.bits = 64 - __builtin_clzll((uint64_t)numbers - 1);
    else
        weft_reject(b, "needs \"bits\" from 1 to 8, or a \"radix\" from 2 to 256 whose power of "
                       "\"group_size\" is below 2^63");
    return g;
}

static int64_t length_of(const weft_value *x) {
    return x->shape.rank ? x->shape.dims[x->shape.rank - 1] : 0;
}

static int64_t divide_up(int64_t x, int64_t y) {
    return x / y + (x % y > 0);
}

static weft_value *powers(weft_builder *b, int64_t radix, int64_t count) {
    return weft_binary(b, WEFT_POW, weft_scalar(b, WEFT_I64, (double)radix),
                       weft_onnx_count_up(b, count));
}

/* On the last axis, each `count` digits become one number. The last number may have fewer. */
static weft_value *from_digits(weft_builder *b, weft_value *x, int64_t radix, int64_t count) {
    int64_t numbers = divide_up(length_of(x), count);
    x = weft_onnx_add_axis(b, weft_pad(b, x, -1, 0, numbers * count - length_of(x)), -1);
    if (weft_failed(b))
        return x;
    weft_shape shape = x->shape;
    int last = shape.rank - 1;
    shape.dims[last - 1] = numbers;
    shape.dims[last] = count;
    x = weft_mul(b, weft_reshape(b, x, shape), powers(b, radix, count));
    return weft_onnx_drop_axes(b, weft_reduce(b, WEFT_REDUCE_SUM, x, INT64_C(1) << last),
                               INT64_C(1) << last);
}

/* On the last axis, each number becomes `count` digits. */
static weft_value *to_digits(weft_builder *b, weft_value *x, int64_t radix, int64_t count) {
    weft_shape shape = x->shape;
    shape.dims[weft_axis(b, x, -1)] *= count;
    x = weft_div(b, weft_onnx_add_axis(b, x, -1), powers(b, radix, count));
    return weft_reshape(b, weft_binary(b, WEFT_MOD, x, weft_scalar_like(b, x, (double)radix)),
                        shape);
}

/* 0 if the type is rejected. */
static int64_t word_bits(weft_builder *b, weft_dtype dtype) {
    if (dtype == WEFT_U8 || dtype == WEFT_U32)
        return 8 * (int64_t)weft_dtype_size(dtype);
    weft_reject(b, "words are uint8 or uint32, not %s", weft_dtype_name(dtype));
    return 0;
}

static weft_value *lower_pack(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", -1));
    weft_dtype word = weft_onnx_type_of(b, node, "output_type", WEFT_U8);
    grouping g = grouping_of(b, node);
    int64_t bits = word_bits(b, word);
    if (!g.bits || !bits || x->dtype != WEFT_U8)
        return weft_reject(b, "takes uint8, not %s", weft_dtype_name(x->dtype));
    x = from_digits(b, weft_cast(b, weft_move_axis(b, x, axis, -1), WEFT_I64), g.radix, g.codes);
    x = from_digits(b, to_digits(b, x, 2, g.bits), 2, bits);
    return weft_move_axis(b, weft_cast(b, x, word), -1, axis);
}

static weft_value *lower_unpack(weft_builder *b, weft_onnx_call *node) {
    weft_value *x = node->inputs[0];
    int axis = weft_axis(b, x, weft_onnx_int(b, node, "axis", -1));
    int64_t count = weft_onnx_known_int(b, node, 1, 0), words = x->shape.dims[axis];
    grouping g = grouping_of(b, node);
    int64_t bits = word_bits(b, x->dtype);
    if (!g.bits || !bits || count < 0 || count > words * bits ||
        words != divide_up(divide_up(count, g.codes) * g.bits, bits))
        return weft_reject(b, "%" PRId64 " codes do not fill %" PRId64 " words", count, words);
    x = to_digits(b, weft_cast(b, weft_move_axis(b, x, axis, -1), WEFT_I64), 2, bits);
    x = to_digits(b, from_digits(b, x, 2, g.bits), g.radix, g.codes);
    return weft_move_axis(b, weft_cast(b, weft_slice(b, x, -1, 0, count, 1), WEFT_U8), -1, axis);
}

const weft_onnx_rule weft_onnx_packing_rules[] = {
    {"Pack", 29, 1, 1, lower_pack, 0},
    {"Unpack", 29, 2, 2, lower_unpack, 0},
    {0},
};
