/* Checking converted values: a quick look at all, and a close one where that finds something. */
#include "data/tile.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Mixing or smoothing labels in float32 can leave one just above 1. */
#define ONE_ROUNDED_UP 1.000001F

/* Adding one to an exponent of all ones, which is NaN's and infinity's, carries into the sign. That
 * works on a word of several floats of any format at once, with no branch, and so it vectorises. */
static bool all_finite(const uint8_t *values, weft_dtype dtype, int64_t count) {
    static const uint64_t exponents[WEFT_DTYPE_COUNT] = {[WEFT_F32] = 0x7f8000007f800000,
                                                         [WEFT_F64] = 0x7ff0000000000000,
                                                         [WEFT_F16] = 0x7c007c007c007c00,
                                                         [WEFT_BF16] = 0x7f807f807f807f80};
    uint64_t exponent = exponents[dtype], one = exponent & ~(exponent << 1), word = 0;
    size_t bytes = (size_t)count * weft_dtype_size(dtype), words = bytes / sizeof word;
    memcpy(&word, values + words * sizeof word, bytes % sizeof word);
    uint64_t sums = (word & exponent) + one;
#pragma GCC unroll 4
    for (size_t i = 0; i < words; i++) {
        uint64_t next;
        memcpy(&next, values + i * sizeof next, sizeof next);
        sums |= (next & exponent) + one;
    }
    return !(sums & ~exponent);
}

/* "FILE: "NAME" holds VALUE at row ROW, but " and the rest. */
static WEFT_PRINTF(4) weft_status refuse_value(const weft_column *column, const weft_tile *t,
                                               int64_t index, const char *format, ...) {
    weft_dtype dtype = t->part->dtype;
    const uint8_t *stored = t->stored + (size_t)index * weft_dtype_size(dtype);
    double real;
    uint64_t whole;
    weft_convert(&real, WEFT_F64, stored, dtype, 1);
    weft_convert(&whole, WEFT_U64, stored, dtype, 1);
    char value[32];
    if (weft_dtype_is_float(dtype))
        (void)snprintf(value, sizeof value, "%.*g", dtype == WEFT_F64 ? 16 : 8,
                       isnan(real) ? NAN : real);
    else
        (void)snprintf(value, sizeof value, real < 0 ? "-%" PRIu64 : "%" PRIu64,
                       real < 0 ? -whole : whole);
    int64_t width = weft_shape_span(&t->part->shape, 1, t->part->shape.rank);
    va_list list;
    va_start(list, format);
    weft_status reason = weft_error_from_list(WEFT_REFUSED, format, list);
    va_end(list);
    weft_status status = weft_refuse("%s: \"%s\" holds %s at row %" PRId64 ", but %s",
                                     t->part->path, column->array->name, value,
                                     (t->first + index) / width, weft_status_message(reason));
    weft_status_free(reason);
    return status;
}

static const char *mend_label(double label, int64_t classes) {
    if (!isfinite(label))
        return "fill it in or drop the row";
    if (label != floor(label))
        return "for targets that are no classes, use --loss mse or bce";
    if (label < 0)
        return "count them from 0, and use -100 for a label to ignore";
    return label == (double)classes ? "count them from 0, or export the model with more"
                                    : "renumber them, as with numpy.unique(..., "
                                      "return_inverse=True), or export the model with more";
}

/* Compares what was stored with what it became, one element at a time. */
static weft_status check_values(const weft_column *column, const weft_tile *t, const void *out) {
    const char *type = weft_dtype_name(column->dtype);
    bool integer = !weft_dtype_is_float(column->dtype);
    double stored[WEFT_TILE], fed[WEFT_TILE];
    weft_convert(stored, WEFT_F64, t->stored, t->part->dtype, t->count);
    weft_convert(fed, WEFT_F64, out, column->dtype, t->count);
    /* The float just past a 64-bit type saturates to a number that rounds back to that float. */
    double past = !weft_dtype_is_float(t->part->dtype)  ? INFINITY
                  : weft_dtype_is_signed(column->dtype) ? 0x1p63
                                                        : 0x1p64;
    for (int64_t i = 0; i < t->count; i++) {
        double x = stored[i];
        if (column->classes > 0 && !column->probabilities && x != (double)column->ignored &&
            !(x >= 0 && x < (double)column->classes && x == (double)(int64_t)x))
            return refuse_value(column, t, i, "output \"%s\" has classes 0 to %" PRId64 "; %s",
                                column->classes_of, column->classes - 1,
                                mend_label(x, column->classes));
        bool improbable = column->probabilities && !(fed[i] >= 0 && fed[i] <= ONE_ROUNDED_UP);
        if (improbable && column->classes > 0)
            return refuse_value(column, t, i,
                                "labels of the shape of output \"%s\" are probabilities, from 0 to "
                                "1; class numbers have one axis fewer",
                                column->classes_of);
        if (improbable)
            return refuse_value(column, t, i,
                                "a probability is from 0 to 1; rescale the array, as --normalize "
                                "%s=0,255 would a mask of bytes",
                                column->array->name);
        if (integer && (fed[i] != x || x >= past))
            return refuse_value(column, t, i, "it is read as %s, which cannot hold that", type);
        if (column->finite && !isfinite(x))
            return refuse_value(column, t, i, "values must be finite; fill it in or drop the row");
        if (column->finite && !isfinite(fed[i]))
            return refuse_value(column, t, i, "that overflows %s; rescale the array", type);
    }
    return NULL;
}

static bool all_probabilities(const float *values, int64_t count) {
    int outside = 0;
    for (int64_t i = 0; i < count; i++)
        outside |= !((values[i] >= 0) & (values[i] <= ONE_ROUNDED_UP));
    return !outside;
}

static bool all_classes(const weft_column *column, const int64_t *labels, int64_t count) {
    int outside = 0;
    for (int64_t i = 0; i < count; i++)
        outside |=
            ((uint64_t)labels[i] >= (uint64_t)column->classes) & (labels[i] != column->ignored);
    return !outside;
}

static bool holds_all_of(weft_dtype integer, weft_dtype other) {
    return integer == other ||
           (!weft_dtype_is_float(other) && weft_dtype_size(integer) > weft_dtype_size(other) &&
            (weft_dtype_is_signed(integer) || !weft_dtype_is_signed(other)));
}

static bool surely_allowed(const weft_column *column, const weft_tile *t, const void *fed) {
    if (column->probabilities)
        return column->dtype == WEFT_F32 && all_probabilities(fed, t->count);
    if (weft_dtype_is_float(column->dtype))
        return !column->finite || all_finite(fed, column->dtype, t->count);
    return holds_all_of(column->dtype, t->part->dtype) &&
           (column->classes == 0 ||
            (column->dtype == WEFT_I64 && all_classes(column, fed, t->count)));
}

weft_status weft_tile_check(const weft_tile *tile, const weft_column *column, const void *fed) {
    return surely_allowed(column, tile, fed) ? NULL : check_values(column, tile, fed);
}
