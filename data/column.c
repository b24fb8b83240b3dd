/* Reading an array's rows: gathered, converted and checked a cache-sized tile at a time. */
#include "data/column.h"

#include <inttypes.h>

#include "data/tile.h"

enum {
    CACHE_LINE = 64,
    /* How much of a row is prefetched. The processor follows a longer row by itself. */
    PREFETCHED_BYTES = 4096,
    BLOCK = 256,    /* rows that are located together */
    MOST_TABLES = 4 /* a picture's channels */
};

typedef struct reader {
    const weft_column *column;
    int64_t width; /* elements in a row */
    bool tabled;
    float tables[MOST_TABLES]
                [UINT8_MAX + 1]; /* what each uint8 of a channel becomes as a float32 */
} reader;

static int64_t rows_of(const weft_shape *shape) {
    return shape->rank ? shape->dims[0] : 1;
}

static void start_reader(reader *r, const weft_column *column) {
    r->column = column;
    r->width = weft_shape_span(&column->array->shape, 1, column->array->shape.rank);
    r->tabled = false;
}

static bool is_foreign(const weft_array_part *part) {
    return part->fortran_order || part->big_endian || part->fetch;
}

/* Where row-major elements lie in an array whose first axis varies fastest. */
static void fortran_places(const weft_shape *shape, int64_t first, int64_t count, int64_t *places) {
    int64_t index[WEFT_MAX_RANK], strides[WEFT_MAX_RANK], place = 0;
    for (int axis = shape->rank - 1; axis >= 0; first /= shape->dims[axis--]) {
        index[axis] = first % shape->dims[axis];
        strides[axis] = weft_shape_span(shape, 0, axis);
        place += index[axis] * strides[axis];
    }
    for (int64_t i = 0; i < count; i++) {
        places[i] = place;
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            place += strides[axis];
            if (++index[axis] < shape->dims[axis])
                break;
            place -= index[axis] * strides[axis];
            index[axis] = 0;
        }
    }
}

/* Gives the elements in place, or copied to `spare` if they are column-major or big-endian. */
static const uint8_t *gather(const weft_array_part *part, int64_t first, int64_t count,
                             uint8_t *spare) {
    int64_t size = (int64_t)weft_dtype_size(part->dtype), places[WEFT_TILE];
    if (!is_foreign(part))
        return part->data + first * size;
    if (part->fortran_order)
        fortran_places(&part->shape, first, count, places);
    int64_t flip = part->big_endian ? size - 1 : 0;
    for (int64_t i = 0; i < count; i++) {
        const uint8_t *element = part->data + (part->fortran_order ? places[i] : first + i) * size;
        for (int64_t byte = 0; byte < size; byte++)
            spare[i * size + byte] = element[byte ^ flip];
    }
    return spare;
}

/* The channels of consecutive elements. A column with one mean has one endless channel. */
typedef struct channel_walk {
    int64_t count, span;
    int64_t channel, left; /* the next element's channel, and the elements up to that one's end */
} channel_walk;

static channel_walk walk_from(const weft_column *column, int64_t element) {
    int64_t count = column->channels, span = column->channel_span;
    return count ? (channel_walk){count, span, element / span % count, span - element % span}
                 : (channel_walk){1, INT64_MAX, 0, INT64_MAX};
}

/* Passes the elements that are left of this channel, up to `most`, and returns how many. */
static int64_t walk_on(channel_walk *walk, int64_t most) {
    int64_t run = walk->left < most ? walk->left : most;
    walk->left = walk->span;
    walk->channel = walk->channel + 1 < walk->count ? walk->channel + 1 : 0;
    return run;
}

static void normalize(const weft_column *column, int64_t channel, double *values, int64_t count) {
    double mean = column->channels ? column->means[channel] : column->mean;
    double deviation = column->channels ? column->deviations[channel] : column->deviation;
    for (int64_t i = 0; i < count; i++)
        values[i] = (values[i] - mean) / deviation;
}

/* Normalises in float64, so that the dtype that values were saved in does not change the result. */
static void convert_normalized(const weft_column *column, const weft_tile *tile, void *out) {
    double values[WEFT_TILE];
    channel_walk walk = walk_from(column, tile->first);
    weft_convert(values, WEFT_F64, tile->stored, tile->part->dtype, tile->count);
    for (int64_t done = 0, run; done < tile->count; done += run) {
        int64_t channel = walk.channel;
        run = walk_on(&walk, tile->count - done);
        normalize(column, channel, values + done, run);
    }
    weft_convert(out, column->dtype, values, WEFT_F64, tile->count);
}

static void make_tables(reader *r, int64_t count) {
    for (int64_t channel = 0; channel < count; channel++) {
        double levels[UINT8_MAX + 1];
        for (int i = 0; i < WEFT_COUNT_OF(levels); i++)
            levels[i] = i;
        normalize(r->column, channel, levels, WEFT_COUNT_OF(levels));
        weft_convert(r->tables[channel], WEFT_F32, levels, WEFT_F64, WEFT_COUNT_OF(levels));
    }
    r->tabled = true;
}

static void convert_pixels(reader *r, const weft_tile *tile, float *restrict out) {
    const uint8_t *restrict pixels = tile->stored;
    channel_walk walk = walk_from(r->column, tile->first);
    int64_t count = tile->count;
    if (!r->tabled)
        make_tables(r, walk.count);
    if (walk.span == 1) { /* the channels alternate, so take every so many at a time */
        for (int64_t start = 0; start < walk.count; start += walk_on(&walk, 1))
            for (int64_t i = start; i < count; i += walk.count)
                out[i] = r->tables[walk.channel][pixels[i]];
        return;
    }
    for (int64_t i = 0; i < count;) {
        const float *table = r->tables[walk.channel];
        for (int64_t end = i + walk_on(&walk, count - i); i < end; i++)
            out[i] = table[pixels[i]];
    }
}

static weft_status feed_tile(reader *r, const weft_tile *tile, void *out) {
    const weft_column *column = r->column;
    if (!column->normalize)
        weft_convert(out, column->dtype, tile->stored, tile->part->dtype, tile->count);
    else if (tile->part->dtype == WEFT_U8 && column->dtype == WEFT_F32 &&
             column->channels <= MOST_TABLES)
        convert_pixels(r, tile, out);
    else
        convert_normalized(column, tile, out);
    return weft_tile_check(tile, column, out);
}

/* Reads a run of one part's rows to `out`, which moves on by `stride` bytes for each element. */
static weft_status read_rows(reader *r, const weft_array_part *part, int64_t row, int64_t count,
                             uint8_t *out, size_t stride) {
    uint8_t spare[WEFT_TILE * sizeof(uint64_t)];
    int64_t end = (row + count) * r->width;
    for (int64_t first = row * r->width; first < end; first += WEFT_TILE) {
        int64_t elements = end - first < WEFT_TILE ? end - first : WEFT_TILE;
        if (part->fetch)
            WEFT_TRY(part->fetch(part, first, elements, spare));
        weft_tile tile = {part, first, elements,
                          part->fetch ? spare : gather(part, first, elements, spare)};
        WEFT_TRY(feed_tile(r, &tile, out));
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

typedef struct location {
    const weft_array_part *part;
    int64_t row;      /* within it */
    weft_bytes bytes; /* none if the part is in Fortran order, or fetches its values */
} location;

static location locate(const reader *r, int64_t row) {
    const weft_array_part *part = part_with(r->column->array, row);
    size_t size = part->fortran_order ? 0 : (size_t)r->width * weft_dtype_size(part->dtype);
    row -= part->first_row;
    if (part->fetch)
        return (location){part, row, {0}};
    return (location){part, row, {part->data + (size_t)row * size, size}};
}

static void prefetch(weft_bytes bytes) {
    for (size_t at = 0; at < bytes.size && at < PREFETCHED_BYTES; at += CACHE_LINE)
        __builtin_prefetch(bytes.data + at);
}

/* Short rows share a tile. False if they cannot, or if a value is bad, whose row a shared tile
 * cannot tell. */
static bool read_packed(reader *r, const location *rows, int64_t count, uint8_t *out) {
    uint8_t packed[WEFT_TILE * sizeof(uint64_t)], *next = packed;
    for (const location *row = rows; row < rows + count; row++) {
        if (is_foreign(row->part) || row->part->dtype != rows->part->dtype)
            return false;
        next = mempcpy(next, row->bytes.data, row->bytes.size);
    }
    weft_status bad = feed_tile(r, &(weft_tile){rows->part, 0, count * r->width, packed}, out);
    bool good = !bad;
    weft_status_free(bad);
    return good;
}

/* Each tile's rows are fetched while the one before is converted. */
static weft_status read_scattered(reader *r, const location *rows, int64_t count, uint8_t *out) {
    size_t size = weft_dtype_size(r->column->dtype), row_size = (size_t)r->width * size;
    int64_t per_tile = r->width < WEFT_TILE ? WEFT_TILE / r->width : 1, fetched = 0;
    for (int64_t first = 0, end; first < count; first = end) {
        end = first + per_tile < count ? first + per_tile : count;
        while (fetched < end + per_tile && fetched < count)
            prefetch(rows[fetched++].bytes);
        if (per_tile > 1 &&
            read_packed(r, rows + first, end - first, out + (size_t)first * row_size))
            continue;
        for (int64_t i = first; i < end; i++)
            WEFT_TRY(read_rows(r, rows[i].part, rows[i].row, 1, out + (size_t)i * row_size, size));
    }
    return NULL;
}

static weft_status too_few_rows(const weft_array *array) {
    return weft_fail("%s: \"%s\" has %" PRId64 " rows, which do not cover the batch", array->path,
                     array->name, rows_of(&array->shape));
}

weft_status weft_column_gather(const weft_column *column, const int64_t *rows, int64_t count,
                               void *out) {
    reader r;
    start_reader(&r, column);
    size_t row_size = (size_t)r.width * weft_dtype_size(column->dtype);
    for (int64_t done = 0, block; done < count && r.width; done += block) {
        location locations[BLOCK];
        block = count - done < BLOCK ? count - done : BLOCK;
        for (int64_t i = 0; i < block; i++) {
            if (rows[done + i] >= rows_of(&column->array->shape))
                return too_few_rows(column->array);
            locations[i] = locate(&r, rows[done + i]);
        }
        WEFT_TRY(read_scattered(&r, locations, block, (uint8_t *)out + (size_t)done * row_size));
    }
    return NULL;
}

weft_status weft_column_read(const weft_column *column, int64_t first, int64_t count, void *out) {
    if (first < 0 || count < 0 || count > rows_of(&column->array->shape) - first)
        return too_few_rows(column->array);
    reader r;
    start_reader(&r, column);
    _Alignas(double) uint8_t discarded[WEFT_TILE * sizeof(double)];
    uint8_t *to = out ? out : discarded;
    size_t stride = out ? weft_dtype_size(column->dtype) : 0;
    for (int64_t done = 0, run; done < count && r.width; done += run) {
        location start = locate(&r, first + done);
        run = rows_of(&start.part->shape) - start.row;
        if (run > count - done)
            run = count - done;
        WEFT_TRY(read_rows(&r, start.part, start.row, run, to + (size_t)(done * r.width) * stride,
                           stride));
    }
    return NULL;
}

static bool is_large(const weft_array *array) {
    size_t bytes = 0;
    for (int i = 0; i < array->part_count && bytes <= WEFT_QUICK_BYTES; i++)
        bytes += weft_bytes_of(array->parts[i].dtype, &array->parts[i].shape);
    return bytes > WEFT_QUICK_BYTES;
}

void weft_column_read_ahead(const weft_column *column, const int64_t *rows, int64_t count) {
    if (!is_large(column->array))
        return;
    reader r;
    start_reader(&r, column);
    for (int64_t i = 0; i < count && rows[i] < rows_of(&column->array->shape); i++) {
        weft_bytes bytes = locate(&r, rows[i]).bytes;
        if (bytes.size)
            weft_file_expect(bytes.data, bytes.size);
    }
}

weft_status weft_column_check(const weft_column *column) {
    const weft_array *array = column->array;
    return is_large(array) ? NULL : weft_column_read(column, 0, rows_of(&array->shape), NULL);
}
