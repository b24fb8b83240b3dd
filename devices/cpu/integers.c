/* Integer arithmetic, done in unsigned 64 bits, where overflow is defined. */
#include "devices/cpu/integers.h"

// clang-format off
#define INTEGER_TYPES(X)                                                                           \
    X(WEFT_I8, int8_t) X(WEFT_I16, int16_t) X(WEFT_I32, int32_t) X(WEFT_I64, int64_t)              \
    X(WEFT_U8, uint8_t) X(WEFT_U16, uint16_t) X(WEFT_U32, uint32_t) X(WEFT_U64, uint64_t)
// clang-format on

#define LOAD(dtype, type)                                                                          \
    case dtype:                                                                                    \
        return (uint64_t)((const type *)tensor->data)[index];

#define STORE(dtype, type)                                                                         \
    case dtype:                                                                                    \
        ((type *)tensor->data)[index] = (type)value;                                               \
        break;

uint64_t weft_load_integer(const weft_tensor *tensor, int64_t index) {
    switch (tensor->dtype) {
        INTEGER_TYPES(LOAD)
    default:
        return ((const uint8_t *)tensor->data)[index] != 0;
    }
}

void weft_store_integer(const weft_tensor *tensor, int64_t index, uint64_t value) {
    switch (tensor->dtype) {
        INTEGER_TYPES(STORE)
    default:
        ((uint8_t *)tensor->data)[index] = value != 0;
    }
}

uint64_t weft_lowest_integer(weft_dtype dtype) {
    return weft_dtype_is_signed(dtype) ? UINT64_MAX << (8 * weft_dtype_size(dtype) - 1) : 0;
}

static bool is_less(bool is_signed, uint64_t a, uint64_t b) {
    return is_signed ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t negated_if(bool negate, uint64_t x) {
    return negate ? 0 - x : x;
}

uint64_t weft_integer_unary(weft_unary_function function, bool is_signed, uint64_t x) {
    bool negate = function == WEFT_NEG || is_less(is_signed, x, 0);
    return negated_if(negate, function == WEFT_SIGN ? x != 0 : x);
}

/* Works on magnitudes, since the lowest number over -1 overflows. */
static uint64_t divide(weft_binary_function function, bool is_signed, uint64_t a, uint64_t b) {
    bool a_negative = is_less(is_signed, a, 0), b_negative = is_less(is_signed, b, 0);
    uint64_t dividend = negated_if(a_negative, a), divisor = negated_if(b_negative, b);
    if (function == WEFT_DIV)
        return negated_if(a_negative != b_negative, dividend / divisor);
    uint64_t rest = negated_if(a_negative, dividend % divisor);
    return function == WEFT_MOD && rest && a_negative != b_negative ? rest + b : rest;
}

static uint64_t power(bool is_signed, uint64_t base, uint64_t exponent) {
    /* A negative power truncates to zero, unless the base is 1 or -1. */
    if (is_less(is_signed, exponent, 0) && base != 1 && base != UINT64_MAX)
        return 0;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            result *= base;
    return result;
}

uint64_t weft_integer_binary(weft_binary_function function, bool is_signed, uint64_t a,
                             uint64_t b) {
    switch (function) {
    case WEFT_ADD:
        return a + b;
    case WEFT_SUB:
        return a - b;
    case WEFT_MUL:
        return a * b;
    case WEFT_DIV:
    case WEFT_MOD:
    case WEFT_FMOD:
        return divide(function, is_signed, a, b);
    case WEFT_POW:
        return power(is_signed, a, b);
    case WEFT_MAX:
        return is_less(is_signed, a, b) ? b : a;
    case WEFT_MIN:
        return is_less(is_signed, b, a) ? b : a;
    case WEFT_BIT_AND:
        return a & b;
    case WEFT_EQUAL:
        return a == b;
    case WEFT_LESS:
        return is_less(is_signed, a, b);
    case WEFT_LESS_EQUAL:
        return !is_less(is_signed, b, a);
    case WEFT_BINARY_COUNT:
        break;
    }
    return 0;
}
