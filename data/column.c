/* Reading an array's rows: gathered, converted and checked a cache-sized tile at a time. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "data/dataset.h"
#include "data/format.h"

enum {
    TILE = 1024 /* elements */
};

typedef struct reader {
    const weft_column *column;
    int64_t width; /* elements in a row */
    bool tabled;
    float table[UINT8_MAX + 1]; /* what each uint8 becomes as a float32 */
} reader;

/* Up to TILE elements of a part, from its element `first` in row-major order. */
typedef struct tile {
    const weft_array_part *part;
    int64_t first, count;
    const uint8_t *stored; /* row-major and little-endian, in the part's dtype */
} tile;

static int64_t rows_of(const weft_shape *shape) {
    return shape->rank ? shape->dims[0] : 1;
}

static void start_reader(reader *r, const weft_column *column) {
    r->column = column;
    r->width = weft_shape_span(&column->array->shape, 1, column->array->shape.rank);
    r->tabled = false;
}

/* Where a row-major element lies in an array whose first axis varies fastest. */
static int64_t fortran_place(const weft_shape *shape, int64_t element) {
    int64_t place = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        place = place * shape->dims[axis] + element % shape->dims[axis];
        element /= shape->dims[axis];
    }
    return place;
}

/* The elements where they lie or, if their order or that of their bytes is foreign, in `spare`. */
static const uint8_t *gather(const weft_array_part *part, int64_t first, int64_t count,
                             uint8_t *spare) {
    int64_t size = (int64_t)weft_dtype_size(part->dtype);
    if (!part->fortran_order && !part->big_endian)
        return part->data + first * size;
    int64_t flip = part->big_endian ? size - 1 : 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t place = part->fortran_order ? fortran_place(&part->shape, first + i) : first + i;
        for (int64_t byte = 0; byte < size; byte++)
            spare[i * size + byte] = part->data[place * size + (byte ^ flip)];
    }
    return spare;
}

/* Normalises in float64, so that the dtype that values were saved in does not change the result. */
static void convert(const weft_column *column, void *out, weft_dtype from, const void *stored,
                    int64_t count) {
    if (!column->normalize) {
        weft_convert(out, column->dtype, stored, from, count);
        return;
    }
    double values[TILE], mean = column->mean, deviation = column->deviation;
    weft_convert(values, WEFT_F64, stored, from, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (values[i] - mean) / deviation;
    weft_convert(out, column->dtype, values, WEFT_F64, count);
}

static void convert_pixels(reader *r, float *restrict out, const uint8_t *restrict pixels,
                           int64_t count) {
    if (!r->tabled) {
        uint8_t levels[WEFT_COUNT_OF(r->table)];
        for (int i = 0; i < WEFT_COUNT_OF(levels); i++)
            levels[i] = (uint8_t)i;
        convert(r->column, r->table, WEFT_U8, levels, WEFT_COUNT_OF(levels));
        r->tabled = true;
    }
    for (int64_t i = 0; i < count; i++)
        out[i] = r->table[pixels[i]];
}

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
static WEFT_PRINTF(4) weft_status
    refuse_value(const reader *r, const tile *t, int64_t index, const char *format, ...) {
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
    va_list list;
    va_start(list, format);
    weft_status reason = weft_error_from_list(WEFT_REFUSED, format, list);
    va_end(list);
    weft_status status = weft_refuse("%s: \"%s\" holds %s at row %" PRId64 ", but %s",
                                     t->part->path, r->column->array->name, value,
                                     (t->first + index) / r->width, weft_status_message(reason));
    weft_status_free(reason);
    return status;
}

/* Compares what was stored with what it became, one element at a time. */
static weft_status check_values(const reader *r, const tile *t, const void *out) {
    const weft_column *column = r->column;
    const char *type = weft_dtype_name(column->dtype);
    bool integer = !weft_dtype_is_float(column->dtype);
    double stored[TILE], fed[TILE];
    weft_convert(stored, WEFT_F64, t->stored, t->part->dtype, t->count);
    weft_convert(fed, WEFT_F64, out, column->dtype, t->count);
    /* The float just past a 64-bit type saturates to a number that rounds back to that float. */
    double past = !weft_dtype_is_float(t->part->dtype)  ? INFINITY
                  : weft_dtype_is_signed(column->dtype) ? 0x1p63
                                                        : 0x1p64;
    for (int64_t i = 0; i < t->count; i++) {
        double x = stored[i];
        if (column->classes > 0 && x != (double)column->ignored &&
            !(x >= 0 && x < (double)column->classes && x == (double)(int64_t)x))
            return refuse_value(r, t, i, "output \"%s\" has classes 0 to %" PRId64,
                                column->classes_of, column->classes - 1);
        if (column->probabilities && !(fed[i] >= 0 && fed[i] <= 1))
            return refuse_value(r, t, i,
                                "a probability is from 0 to 1; rescale the array, as --normalize "
                                "%s=0,255 would a mask of bytes",
                                column->array->name);
        if (integer && (fed[i] != x || x >= past))
            return refuse_value(r, t, i, "it is read as %s, which cannot hold that", type);
        if (column->finite && !isfinite(x))
            return refuse_value(r, t, i, "values must be finite; fill it in or drop the row");
        if (column->finite && !isfinite(fed[i]))
            return refuse_value(r, t, i, "that overflows %s; rescale the array", type);
    }
    return NULL;
}

static weft_status read_tile(reader *r, const weft_array_part *part, int64_t first, int64_t count,
                             void *out) {
    const weft_column *column = r->column;
    uint8_t spare[TILE * sizeof(uint64_t)];
    tile t = {part, first, count, gather(part, first, count, spare)};
    if (part->dtype == WEFT_U8 && column->dtype == WEFT_F32)
        convert_pixels(r, out, t.stored, count);
    else
        convert(column, out, part->dtype, t.stored, count);
    bool suspect = weft_dtype_is_float(column->dtype)
                       ? column->finite && !all_finite(out, column->dtype, count)
                       : column->dtype != part->dtype;
    return suspect || column->classes > 0 || column->probabilities ? check_values(r, &t, out)
                                                                   : NULL;
}

/* Reads a run of one part's rows to `out`, which moves on by `stride` bytes for each element. */
static weft_status read_rows(reader *r, const weft_array_part *part, int64_t row, int64_t count,
                             uint8_t *out, size_t stride) {
    int64_t end = (row + count) * r->width;
    for (int64_t first = row * r->width; first < end; first += TILE) {
        int64_t elements = end - first < TILE ? end - first : TILE;
        WEFT_TRY(read_tile(r, part, first, elements, out));
        out += (size_t)elements * stride;
    }
    return NULL;
}

/* The last part that starts at or before the row, which passes over empty ones. */
static const weft_array_part *part_with(const weft_array *array, int64_t row) {
    int low = 0;
    for (int high = array->part_count; high - low > 1;) {
        int middle = low + (high - low) / 2;
        if (array->parts[middle].first_row <= row)
            low = middle;
        else
            high = middle;
    }
    return &array->parts[low];
}

weft_status weft_column_read(const weft_column *column, const weft_order *order, int64_t first,
                             int64_t count, void *out) {
    const weft_array *array = column->array;
    int64_t rows = rows_of(&array->shape);
    if (first < 0 || count < 0 || count > rows - first || (order->shuffled && order->count != rows))
        return weft_fail("%s: \"%s\" has %" PRId64
                         " rows, which do not cover the batch or its order",
                         array->path, array->name, rows);
    reader r;
    start_reader(&r, column);
    size_t size = weft_dtype_size(column->dtype);
    for (int64_t done = 0, run; done < count && r.width; done += run) {
        int64_t row = weft_order_row(order, first + done);
        const weft_array_part *part = part_with(array, row);
        row -= part->first_row;
        run = order->shuffled ? 1 : rows_of(&part->shape) - row;
        if (run > count - done)
            run = count - done;
        WEFT_TRY(
            read_rows(&r, part, row, run, (uint8_t *)out + (size_t)(done * r.width) * size, size));
    }
    return NULL;
}

weft_status weft_column_check(const weft_column *column) {
    const weft_array_part *parts = column->array->parts;
    size_t bytes = 0;
    for (int i = 0; i < column->array->part_count; i++)
        bytes += weft_bytes_of(parts[i].dtype, &parts[i].shape);
    if (bytes > WEFT_QUICK_BYTES)
        return NULL;
    reader r;
    start_reader(&r, column);
    _Alignas(double) uint8_t scratch[TILE * sizeof(double)];
    for (int i = 0; i < column->array->part_count; i++)
        WEFT_TRY(read_rows(&r, &parts[i], 0, rows_of(&parts[i].shape), scratch, 0));
    return NULL;
}
