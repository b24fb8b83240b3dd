/* Comparing a bounded part of the labels with an input. */
#include "data/advice.h"

#include "data/format.h"

enum {
    MOST_IDS_COMPARED = 1 << 20
};

bool weft_may_be_token_ids(const weft_array *array) {
    weft_dtype dtype = array->parts->dtype;
    return !weft_dtype_is_float(dtype) && dtype != WEFT_BOOL && array->shape.rank == 2 &&
           array->shape.dims[1] > 1;
}

static double *read_start(weft_arena *arena, const weft_array *array, int64_t rows) {
    double *values = weft_arena_alloc(arena, rows * array->shape.dims[1], sizeof(double));
    if (!values)
        return NULL;
    weft_column column = {.array = array, .dtype = WEFT_F64};
    return weft_passes(weft_column_read(&column, 0, rows, values)) ? values : NULL;
}

/* Masks and token types are often equal too, but hold only 0 and 1. */
bool weft_repeats_token_ids(const weft_array *array, const weft_array *ids) {
    if (!weft_shape_equal(&array->shape, &ids->shape))
        return false;
    int64_t width = ids->shape.dims[1], rows = MOST_IDS_COMPARED / width + 1;
    rows = rows < ids->shape.dims[0] ? rows : ids->shape.dims[0];
    weft_arena arena = {0};
    const double *labels = read_start(&arena, array, rows), *tokens = read_start(&arena, ids, rows);
    bool equal = labels && tokens, varied = false;
    for (int64_t i = 0; equal && i < rows * width; i++) {
        equal = labels[i] < 0 || labels[i] == tokens[i];
        varied = varied || labels[i] > 1;
    }
    weft_arena_release(&arena);
    return equal && varied;
}
