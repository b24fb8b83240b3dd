/* Writing results in the format that a path asks for. Each array has its place in the file from
 * the start, and its pieces are written there as they come. */
#include "data/results.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "core/sizes.h"
#include "core/table.h"
#include "data/format.h"

enum {
    /* Small pieces are gathered before they are written, in this much memory for all arrays. */
    GATHERED_BYTES = 32 << 20,
    /* The most that is converted, patched or checksummed at a time. */
    SCRATCH_BYTES = 1 << 20,
    /* Runs that start this close together cost less to patch into one write than to write singly.
     */
    CLOSE_BYTES = 4 << 10
};

/* An array is seen as [outer, rows, inner], where the pieces divide the rows. Some rows are thus
 * `outer` runs of consecutive elements in the file. */
typedef struct growing_array {
    weft_stored_array *stored;
    weft_dtype dtype; /* of the pieces */
    int axis;         /* -1 before the first piece */
    int64_t blocks;   /* that the axis is made of; they count towards `outer` */
    int64_t outer, rows, inner;
    int64_t written_rows;
    char *gathered; /* [outer, capacity, inner], with the rows that follow the written rows */
    int64_t gathered_rows, capacity;
    int64_t checksummed; /* how many of the first bytes the stored CRC covers */
} growing_array;

struct weft_results {
    weft_arena *arena;
    const char *path;
    const weft_format *format;
    weft_new_file *file;
    weft_stored_array *stored;
    growing_array *arrays;
    int count;
    char *scratch;
};

static weft_status create(weft_arena *arena, const char *path, const weft_format **format,
                          weft_new_file **file) {
    WEFT_TRY(weft_format_for_results(path, format));
    struct stat facts;
    if (!stat(path, &facts) && S_ISDIR(facts.st_mode))
        return weft_refuse("%s: is a folder; name a file for the results", path);
    return weft_file_create(arena, path, file);
}

weft_status weft_results_check_path(const char *path) {
    weft_arena arena = {0};
    const weft_format *format;
    weft_new_file *file;
    weft_status status = create(&arena, path, &format, &file);
    weft_arena_release(&arena);
    return weft_recode(status, WEFT_REFUSED);
}

static weft_status check_names(weft_arena *arena, const char *const *names, int count) {
    weft_table seen = {0};
    for (int i = 0; i < count; i++) {
        if (weft_table_find(&seen, names[i]))
            return weft_refuse("two results are named \"%s\"", names[i]);
        WEFT_TRY(weft_table_name(arena, &seen, names[i], &seen));
    }
    return count ? NULL : weft_refuse("there are no results to write");
}

weft_status weft_results_open(weft_arena *arena, const char *path, const char *const *names,
                              const weft_tensor *arrays, int count, weft_results **results) {
    WEFT_TRY(weft_within(check_names(arena, names, count), "%s", path));
    weft_results *r;
    WEFT_TRY_NEW(arena, r, 1);
    *r = (weft_results){.arena = arena, .path = path, .count = count};
    WEFT_TRY_NEW(arena, r->stored, count);
    WEFT_TRY_NEW(arena, r->arrays, count);
    WEFT_TRY_NEW(arena, r->scratch, SCRATCH_BYTES);
    for (int i = 0; i < count; i++) {
        r->stored[i] = (weft_stored_array){names[i], .tensor = arrays[i]};
        r->arrays[i] = (growing_array){&r->stored[i], arrays[i].dtype, .axis = -1, .blocks = 1};
    }
    WEFT_TRY(create(arena, path, &r->format, &r->file));
    WEFT_TRY(weft_within(r->format->lay_out(arena, r->file, r->stored, count), "%s", path));
    *results = r;
    const weft_stored_array *last = &r->stored[count - 1];
    return weft_file_reserve(r->file, last->offset + weft_stored_bytes(last));
}

/* Writes `size` bytes, `at` bytes into the array. Those that come in order are checksummed now. */
static weft_status write_bytes(weft_results *r, growing_array *array, int64_t at, const char *bytes,
                               int64_t size) {
    if (r->format->finish && array->outer == 1) {
        array->stored->crc =
            (uint32_t)crc32_z(array->stored->crc, (const Bytef *)bytes, (size_t)size);
        array->checksummed += size;
    }
    return weft_file_write_at(r->file, array->stored->offset + at, bytes, (size_t)size);
}

/* Writes `count` elements, from element `first` of the array on. */
static weft_status write_run(weft_results *r, growing_array *array, int64_t first, const char *from,
                             int64_t count) {
    weft_dtype dtype = array->stored->tensor.dtype;
    int64_t size = (int64_t)weft_dtype_size(dtype), most = SCRATCH_BYTES / size;
    for (int64_t done = 0; done < count; done += most) {
        int64_t now = weft_least(most, count - done);
        const char *bytes = from + done * (int64_t)weft_dtype_size(array->dtype);
        if (dtype != array->dtype) {
            weft_convert(r->scratch, dtype, bytes, array->dtype, now);
            bytes = r->scratch;
        }
        WEFT_TRY(write_bytes(r, array, (first + done) * size, bytes, now * size));
    }
    return NULL;
}

/* Reads stretches of the array, puts `rows` more rows into each, and writes it back. */
static weft_status patch_runs(weft_results *r, growing_array *array, const char *from,
                              int64_t pitch, int64_t rows) {
    weft_dtype dtype = array->stored->tensor.dtype;
    int64_t row_bytes = array->inner * (int64_t)weft_dtype_size(dtype);
    int64_t stride = array->rows * row_bytes, most = SCRATCH_BYTES / stride;
    for (int64_t first = 0; first < array->outer; first += most) {
        int64_t runs = weft_least(most, array->outer - first);
        WEFT_TRY(weft_file_read_back(r->file, array->stored->offset + first * stride, r->scratch,
                                     (size_t)(runs * stride)));
        for (int64_t i = 0; i < runs; i++)
            weft_convert(r->scratch + i * stride + array->written_rows * row_bytes, dtype,
                         from + (first + i) * pitch, array->dtype, rows * array->inner);
        WEFT_TRY(write_bytes(r, array, first * stride, r->scratch, runs * stride));
    }
    return NULL;
}

static int64_t given_row_bytes(const growing_array *array) {
    return array->inner * (int64_t)weft_dtype_size(array->dtype);
}

/* Writes the array's next rows, which are the first `rows` of `from`: [outer, room, inner]. */
static weft_status write_rows(weft_results *r, growing_array *array, const char *from, int64_t room,
                              int64_t rows) {
    int64_t pitch = room * given_row_bytes(array);
    if (array->outer > 1 && weft_stored_bytes(array->stored) / array->outer <= CLOSE_BYTES)
        WEFT_TRY(patch_runs(r, array, from, pitch, rows));
    else
        for (int64_t i = 0; i < array->outer; i++)
            WEFT_TRY(write_run(r, array, (i * array->rows + array->written_rows) * array->inner,
                               from + i * pitch, rows * array->inner));
    array->written_rows += rows;
    return NULL;
}

static weft_status write_gathered(weft_results *r, growing_array *array) {
    int64_t rows = array->gathered_rows;
    array->gathered_rows = 0;
    return rows ? write_rows(r, array, array->gathered, array->capacity, rows) : NULL;
}

static weft_status gather(weft_results *r, growing_array *array, const char *from, int64_t rows) {
    int64_t row_bytes = given_row_bytes(array);
    if (!array->gathered)
        WEFT_TRY_NEW(r->arena, array->gathered, array->outer * array->capacity * row_bytes);
    for (int64_t i = 0; i < array->outer; i++)
        memcpy(array->gathered + (i * array->capacity + array->gathered_rows) * row_bytes,
               from + i * rows * row_bytes, (size_t)(rows * row_bytes));
    array->gathered_rows += rows;
    return NULL;
}

/* [outer, rows, inner]. A scalar is one row. */
static weft_shape round_axis(const growing_array *array, const weft_shape *shape, int axis) {
    weft_shape view = shape->rank ? weft_shape_flat_3d(shape, axis, axis + 1) : WEFT_SHAPE(1, 1, 1);
    return WEFT_SHAPE(view.dims[0] * array->blocks, view.dims[1] / array->blocks, view.dims[2]);
}

static void choose_axis(const weft_results *r, growing_array *array, int axis) {
    weft_shape view = round_axis(array, &array->stored->tensor.shape, axis);
    array->axis = axis;
    array->outer = view.dims[0];
    array->rows = view.dims[1];
    array->inner = view.dims[2];
    /* Buffering only serves to make writes long, so the buffer need be no larger than that takes.
     */
    int64_t bytes = weft_least(GATHERED_BYTES / r->count / array->outer, SCRATCH_BYTES / 4);
    array->capacity = weft_least(bytes / given_row_bytes(array), array->rows);
}

static bool continues(const growing_array *array, int axis, const weft_tensor *piece) {
    weft_shape whole = array->stored->tensor.shape, shape = piece->shape;
    if (piece->dtype != array->dtype || shape.rank != whole.rank || axis < 0 ||
        (axis && axis >= whole.rank) || (array->axis >= 0 && axis != array->axis))
        return false;
    int64_t left =
        round_axis(array, &whole, axis).dims[1] - array->written_rows - array->gathered_rows;
    shape.dims[axis] = whole.dims[axis];
    return weft_shape_equal(&shape, &whole) &&
           round_axis(array, &piece->shape, axis).dims[1] <= left;
}

void weft_results_interleave(weft_results *r, int index, int64_t blocks) {
    r->arrays[index].blocks = blocks;
}

weft_status weft_results_append(weft_results *r, int index, int axis, const weft_tensor *piece) {
    growing_array *array = &r->arrays[index];
    if (!continues(array, axis, piece))
        return weft_fail("%s: %s %s does not continue \"%s\", which is %s %s, on axis %d", r->path,
                         weft_dtype_name(piece->dtype), WEFT_SHAPE_TEXT(&piece->shape),
                         array->stored->name, weft_dtype_name(array->dtype),
                         WEFT_SHAPE_TEXT(&array->stored->tensor.shape), axis);
    if (weft_shape_count(&piece->shape) == 0)
        return NULL;
    if (array->axis < 0)
        choose_axis(r, array, axis);
    int64_t rows = round_axis(array, &piece->shape, axis).dims[1];
    if (array->gathered_rows + rows > array->capacity)
        WEFT_TRY(write_gathered(r, array));
    return rows >= array->capacity ? write_rows(r, array, piece->data, rows, rows)
                                   : gather(r, array, piece->data, rows);
}

static weft_status complete(weft_results *r, growing_array *array) {
    weft_stored_array *stored = array->stored;
    int64_t size = weft_stored_bytes(stored);
    WEFT_TRY(write_gathered(r, array));
    if (size && (array->axis < 0 || array->written_rows < array->rows))
        return weft_fail("%s: \"%s\" has shape %s, but only %" PRId64 " of its rows were given",
                         r->path, stored->name, WEFT_SHAPE_TEXT(&stored->tensor.shape),
                         array->written_rows);
    for (int64_t at = array->checksummed; r->format->finish && at < size; at += SCRATCH_BYTES) {
        size_t now = (size_t)weft_least(SCRATCH_BYTES, size - at);
        WEFT_TRY(weft_file_read_back(r->file, stored->offset + at, r->scratch, now));
        stored->crc = (uint32_t)crc32_z(stored->crc, (const Bytef *)r->scratch, now);
    }
    return NULL;
}

weft_status weft_results_commit(weft_results *r) {
    for (int i = 0; i < r->count; i++)
        WEFT_TRY(complete(r, &r->arrays[i]));
    if (r->format->finish)
        WEFT_TRY(r->format->finish(r->arena, r->file, r->stored, r->count));
    return weft_file_commit(r->file);
}
