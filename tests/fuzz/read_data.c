/* A data file: read as inputs and as labels, alone and joined to itself. */
#include "core/sizes.h"
#include "data/format.h"
#include "data/ragged.h"
#include "tests/fuzz/readers.h"

enum {
    MOST_ROWS = 5,
    MOST_ELEMENTS = 1 << 16 /* of a row */
};

static const weft_column columns[] = {
    {.dtype = WEFT_F32, .finite = true, .normalize = true, .mean = 1, .deviation = 2},
    {.dtype = WEFT_I64, .classes = 10, .ignored = -100, .classes_of = "logits"},
    {.dtype = WEFT_BOOL},
};

static weft_status read_rows(weft_arena *arena, const weft_column *column) {
    const weft_shape *shape = &column->array->shape;
    int64_t rows = shape->rank ? shape->dims[0] : 1, count = weft_least(rows, MOST_ROWS);
    int64_t width = weft_shape_span(shape, 1, shape->rank);
    WEFT_TRY(unless_refused(weft_column_check(column)));
    if (!count || width > MOST_ELEMENTS)
        return NULL;
    void *out = weft_arena_alloc(arena, count * width, weft_dtype_size(column->dtype));
    WEFT_TRY_POINTER(out);
    weft_order shuffled = weft_order_shuffled(rows, 1, 1);
    int64_t chosen[MOST_ROWS];
    for (int64_t i = 0; i < count; i++)
        chosen[i] = weft_order_row(&shuffled, i);
    WEFT_TRY(unless_refused(weft_column_gather(column, chosen, count, out)));
    return unless_refused(weft_column_read(column, rows - count, count, out));
}

static weft_status read_ragged(weft_arena *arena, const weft_ragged *ragged) {
    weft_column column = {.array = ragged->values, .dtype = WEFT_I64};
    weft_order order = weft_order_shuffled(ragged->samples, 1, 1);
    const weft_shape *shape = &ragged->values->shape;
    int64_t count = weft_least(ragged->samples, MOST_ROWS), room, spans[2 * MOST_ROWS], *out;
    WEFT_TRY(weft_ragged_longest(ragged, count, &room));
    WEFT_TRY_NEW(arena, out, room * weft_shape_span(shape, 1, shape->rank));
    weft_ragged_spans(ragged, &order, 0, 0, count, spans);
    return weft_ragged_read(ragged, &column, &order, 0, count, room, out);
}

static weft_status read_named(weft_arena *arena, weft_dataset *dataset, const char *name) {
    const weft_array *array;
    const weft_ragged *ragged;
    weft_shape fitted;
    WEFT_TRY(weft_dataset_find(dataset, name, &array));
    WEFT_TRY(unless_refused(weft_array_fit(array, &WEFT_SHAPE(-1, 1, 3, -1), true, &fitted)));
    for (int i = 0; i < WEFT_COUNT_OF(columns); i++) {
        weft_column column = columns[i];
        column.array = array;
        WEFT_TRY(read_rows(arena, &column));
    }
    WEFT_TRY(weft_ragged_find(arena, dataset, name, &ragged));
    return ragged ? read_ragged(arena, ragged) : NULL;
}

static weft_status read_source(weft_arena *arena, const char *source, int times, int64_t window) {
    weft_dataset *dataset;
    weft_data_options options = {.sources = {(const char *[]){source, source}, times},
                                 .window = window};
    WEFT_TRY(weft_dataset_open(arena, &options, &dataset));
    WEFT_TRY(read_named(arena, dataset, "x"));
    return weft_dataset_has(dataset, "label") ? read_named(arena, dataset, "label") : NULL;
}

static weft_status read_file(weft_arena *arena, const char *folder, const char *prefix,
                             weft_bytes input) {
    const char *path, *source;
    WEFT_TRY(put_input(arena, folder, "data", input, &path));
    WEFT_TRY_POINTER(source = weft_arena_printf(arena, "%s%s", prefix, path));
    WEFT_TRY(read_source(arena, source, 1, 0));
    return unless_refused(read_source(arena, source, 2, 0)); /* scalars cannot be joined */
}

weft_status read_array(weft_arena *arena, const char *folder, weft_bytes input) {
    return read_file(arena, folder, "x=", input);
}

weft_status read_archive(weft_arena *arena, const char *folder, weft_bytes input) {
    return read_file(arena, folder, "", input);
}

/* The input is Megatron's index of six tokens if it starts as one, and else llm.c's file. */
weft_status read_tokens(weft_arena *arena, const char *folder, weft_bytes input) {
    static const uint16_t tokens[] = {1, 2, 3, 4, 5, 6};
    weft_bytes indexed = {(const uint8_t *)tokens, sizeof tokens};
    bool is_index = weft_bytes_start_with(input, WEFT_MEGATRON_INDEX_MAGIC);
    const char *path, *source;
    WEFT_TRY(put_input(arena, folder, "data.idx", input, &path));
    WEFT_TRY(put_input(arena, folder, "data.bin", is_index ? indexed : input, &path));
    WEFT_TRY_POINTER(source = weft_arena_printf(arena, "x=%s", path));
    return read_source(arena, source, 2, 2);
}

/* The input is the record of a folder that has the arrays x and label. */
weft_status read_prepared(weft_arena *arena, const char *folder, weft_bytes input) {
    weft_bytes array;
    const char *path;
    WEFT_TRY(weft_file_map(arena, TESTS "/fuzz/seeds/version2.npy", &array));
    WEFT_TRY(put_input(arena, folder, "x.npy", array, &path));
    WEFT_TRY(put_input(arena, folder, "label.npy", array, &path));
    WEFT_TRY(put_input(arena, folder, "prepared.json", input, &path));
    return read_source(arena, folder, 2, 0);
}
