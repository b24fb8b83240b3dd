/* Element types and the conversions between them. */
#include "core/dtype.h"

#include <math.h>
#include <string.h>

#include "core/short_floats.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[WEFT_DTYPE_COUNT] = {
    [WEFT_F32] = {"float32", 4},   [WEFT_F64] = {"float64", 8}, [WEFT_F16] = {"float16", 2},
    [WEFT_BF16] = {"bfloat16", 2}, [WEFT_I8] = {"int8", 1},     [WEFT_I16] = {"int16", 2},
    [WEFT_I32] = {"int32", 4},     [WEFT_I64] = {"int64", 8},   [WEFT_U8] = {"uint8", 1},
    [WEFT_U16] = {"uint16", 2},    [WEFT_U32] = {"uint32", 4},  [WEFT_U64] = {"uint64", 8},
    [WEFT_BOOL] = {"bool", 1},
};

size_t weft_dtype_size(weft_dtype dtype) {
    return dtypes[dtype].size;
}

const char *weft_dtype_name(weft_dtype dtype) {
    return dtypes[dtype].name;
}

bool weft_dtype_is_float(weft_dtype dtype) {
    return dtype <= WEFT_BF16;
}

bool weft_dtype_is_signed(weft_dtype dtype) {
    return dtype <= WEFT_I64;
}

/* Conversion widens a tile to doubles, or to 64 bits between two integer types, and narrows it. */
enum {
    TILE = 256
};

#define INTEGER_TYPES(X)                                                                           \
    X(WEFT_I8, int8_t, INT8_MIN, INT8_MAX)                                                         \
    X(WEFT_I16, int16_t, INT16_MIN, INT16_MAX)                                                     \
    X(WEFT_I32, int32_t, INT32_MIN, INT32_MAX)                                                     \
    X(WEFT_I64, int64_t, INT64_MIN, INT64_MAX)                                                     \
    X(WEFT_U8, uint8_t, 0, UINT8_MAX)                                                              \
    X(WEFT_U16, uint16_t, 0, UINT16_MAX)                                                           \
    X(WEFT_U32, uint32_t, 0, UINT32_MAX)                                                           \
    X(WEFT_U64, uint64_t, 0, UINT64_MAX)

#define WIDEN(dtype, type, formula)                                                                \
    case dtype:                                                                                    \
        for (size_t i = 0; i < count; i++) {                                                       \
            type x;                                                                                \
            memcpy(&x, from + i * sizeof x, sizeof x);                                             \
            tile[i] = (formula);                                                                   \
        }                                                                                          \
        break;

#define NARROW(dtype, type, formula)                                                               \
    case dtype:                                                                                    \
        for (size_t i = 0; i < count; i++) {                                                       \
            __typeof__(*tile) x = tile[i];                                                         \
            type y = (type)(formula);                                                              \
            memcpy(to + i * sizeof y, &y, sizeof y);                                               \
        }                                                                                          \
        break;

#define WIDEN_INTEGER(dtype, type, low, high) WIDEN(dtype, type, (__typeof__(*tile))x)
#define WRAP(dtype, type, low, high) NARROW(dtype, type, x)
#define SATURATE(dtype, type, low, high)                                                           \
    NARROW(dtype, type,                                                                            \
           isnan(x)              ? 0                                                               \
           : x <= (double)(low)  ? (low)                                                           \
           : x >= (double)(high) ? (high)                                                          \
                                 : (type)x)

static void convert_through_doubles(char *to, weft_dtype to_dtype, const char *from,
                                    weft_dtype from_dtype, size_t count) {
    double tile[TILE];
    switch (from_dtype) {
        WIDEN(WEFT_F32, float, x)
        WIDEN(WEFT_F64, double, x)
        WIDEN(WEFT_F16, uint16_t, weft_from_short_float(x, WEFT_F16_FRACTION))
        WIDEN(WEFT_BF16, uint16_t, weft_from_short_float(x, WEFT_BF16_FRACTION))
        WIDEN(WEFT_BOOL, uint8_t, x != 0)
        INTEGER_TYPES(WIDEN_INTEGER)
    default:
        return;
    }
    switch (to_dtype) {
        NARROW(WEFT_F32, float, x)
        NARROW(WEFT_F64, double, x)
        NARROW(WEFT_F16, uint16_t, weft_to_short_float(x, WEFT_F16_FRACTION))
        NARROW(WEFT_BF16, uint16_t, weft_to_short_float(x, WEFT_BF16_FRACTION))
        NARROW(WEFT_BOOL, uint8_t, x != 0)
        INTEGER_TYPES(SATURATE)
    default:
        return;
    }
}

static void convert_integers(char *to, weft_dtype to_dtype, const char *from, weft_dtype from_dtype,
                             size_t count) {
    uint64_t tile[TILE];
    switch (from_dtype) {
        WIDEN(WEFT_BOOL, uint8_t, x != 0)
        INTEGER_TYPES(WIDEN_INTEGER)
    default:
        return;
    }
    switch (to_dtype) {
        NARROW(WEFT_BOOL, uint8_t, x != 0)
        INTEGER_TYPES(WRAP)
    default:
        return;
    }
}

void weft_convert(void *to, weft_dtype to_dtype, const void *from, weft_dtype from_dtype,
                  int64_t count) {
    size_t to_size = weft_dtype_size(to_dtype), from_size = weft_dtype_size(from_dtype);
    if (count > 0 && to_dtype == from_dtype && to_dtype != WEFT_BOOL) {
        memcpy(to, from, (size_t)count * to_size);
        return;
    }
    bool aligned = (uintptr_t)to % to_size == 0 && (uintptr_t)from % from_size == 0;
    if (aligned && to_dtype == WEFT_F32 && from_dtype == WEFT_BF16) {
        weft_bf16_widen(to, from, count);
        return;
    }
    if (aligned && to_dtype == WEFT_BF16 && from_dtype == WEFT_F32) {
        weft_bf16_round(to, from, count);
        return;
    }
    bool floats = weft_dtype_is_float(to_dtype) || weft_dtype_is_float(from_dtype);
    for (int64_t done = 0; done < count; done += TILE)
        (floats ? convert_through_doubles
                : convert_integers)((char *)to + (size_t)done * to_size, to_dtype,
                                    (const char *)from + (size_t)done * from_size, from_dtype,
                                    (size_t)(count - done < TILE ? count - done : TILE));
}
