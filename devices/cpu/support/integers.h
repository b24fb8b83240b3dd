/* Arithmetic on integers and bools of any width. A number is held as 64 bits, extended by its sign
 * if it has one, and results wrap. Models use these on shapes and masks, so one loop serves all. */
#ifndef WEFT_DEVICES_CPU_SUPPORT_INTEGERS_H
#define WEFT_DEVICES_CPU_SUPPORT_INTEGERS_H

#include "devices/cpu/kernels.h"

// clang-format off
#define WEFT_INTEGER_TYPES(X)                                                                           \
    X(WEFT_I8, int8_t) X(WEFT_I16, int16_t) X(WEFT_I32, int32_t) X(WEFT_I64, int64_t)              \
    X(WEFT_U8, uint8_t) X(WEFT_U16, uint16_t) X(WEFT_U32, uint32_t) X(WEFT_U64, uint64_t)
// clang-format on

#define WEFT_LOAD_CASE(dtype, type)                                                                \
    case dtype:                                                                                    \
        return (uint64_t)((const type *)tensor->data)[index];

#define WEFT_STORE_CASE(dtype, type)                                                               \
    case dtype:                                                                                    \
        ((type *)tensor->data)[index] = (type)value;                                               \
        break;

WEFT_INLINE uint64_t weft_load_integer(const weft_tensor *tensor, int64_t index) {
    switch (tensor->dtype) {
        WEFT_INTEGER_TYPES(WEFT_LOAD_CASE)
    default:
        return ((const uint8_t *)tensor->data)[index] != 0;
    }
}

WEFT_INLINE void weft_store_integer(const weft_tensor *tensor, int64_t index, uint64_t value) {
    switch (tensor->dtype) {
        WEFT_INTEGER_TYPES(WEFT_STORE_CASE)
    default:
        ((uint8_t *)tensor->data)[index] = value != 0;
    }
}

/* The type's lowest value. Its highest is the complement of that, except for bool. */
static inline uint64_t weft_lowest_integer(weft_dtype dtype) {
    return weft_dtype_is_signed(dtype) ? UINT64_MAX << (8 * weft_dtype_size(dtype) - 1) : 0;
}

WEFT_INLINE bool weft_is_less(bool is_signed, uint64_t a, uint64_t b) {
    return is_signed ? (int64_t)a < (int64_t)b : a < b;
}

WEFT_INLINE uint64_t weft_negated_if(bool negate, uint64_t x) {
    return negate ? 0 - x : x;
}

/* For neg, abs and sign. */
WEFT_INLINE uint64_t weft_integer_unary(weft_unary_function function, bool is_signed, uint64_t x) {
    bool negate = function == WEFT_NEG || weft_is_less(is_signed, x, 0);
    return weft_negated_if(negate, function == WEFT_SIGN ? x != 0 : x);
}

/* Works on magnitudes, since the lowest number over -1 overflows. */
WEFT_INLINE uint64_t weft_integer_divide(weft_binary_function function, bool is_signed, uint64_t a,
                                         uint64_t b) {
    bool a_negative = weft_is_less(is_signed, a, 0), b_negative = weft_is_less(is_signed, b, 0);
    uint64_t dividend = weft_negated_if(a_negative, a), divisor = weft_negated_if(b_negative, b);
    if (function == WEFT_DIV)
        return weft_negated_if(a_negative != b_negative, dividend / divisor);
    uint64_t rest = weft_negated_if(a_negative, dividend % divisor);
    return function == WEFT_MOD && rest && a_negative != b_negative ? rest + b : rest;
}

WEFT_INLINE uint64_t weft_integer_power(bool is_signed, uint64_t base, uint64_t exponent) {
    /* A negative power truncates to zero, unless the base is 1 or -1. */
    if (weft_is_less(is_signed, exponent, 0) && base != 1 && base != UINT64_MAX)
        return 0;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            result *= base;
    return result;
}

/* A divisor must not be zero. */
WEFT_INLINE uint64_t weft_integer_binary(weft_binary_function function, bool is_signed, uint64_t a,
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
        return weft_integer_divide(function, is_signed, a, b);
    case WEFT_POW:
        return weft_integer_power(is_signed, a, b);
    case WEFT_MAX:
        return weft_is_less(is_signed, a, b) ? b : a;
    case WEFT_MIN:
        return weft_is_less(is_signed, b, a) ? b : a;
    case WEFT_BIT_AND:
        return a & b;
    case WEFT_EQUAL:
        return a == b;
    case WEFT_LESS:
        return weft_is_less(is_signed, a, b);
    case WEFT_LESS_EQUAL:
        return !weft_is_less(is_signed, b, a);
    case WEFT_BINARY_COUNT:
        break;
    }
    return 0;
}

#endif
