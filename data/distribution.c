/* Finding the axis along which an array's values are probabilities. */
#include <math.h>

#include "data/dataset.h"

enum {
    ELEMENTS_READ = 1 << 20 /* or one row, if that has more */
};

/* Roomy enough for values that were saved in 16 bits. */
#define TOLERANCE 0.02

/* Zeros alone, as padding has, speak neither for an axis nor against it. */
static bool sums_to_one(const float *values, const weft_shape *shape, int axis) {
    weft_shape view = weft_shape_flat_3d(shape, axis, axis + 1);
    int64_t extent = view.dims[1], inner = view.dims[2];
    bool some = false;
    for (int64_t line = 0; line < view.dims[0] * inner; line++) {
        const float *start = values + line / inner * extent * inner + line % inner;
        double sum = 0;
        for (int64_t i = 0; i < extent; i++)
            sum += start[i * inner];
        if (sum != 0 && !(fabs(sum - 1) <= TOLERANCE))
            return false;
        some = some || sum != 0;
    }
    return some;
}

static weft_status find_axes(weft_arena *scratch, const weft_array *array, weft_shape shape,
                             bool *first, bool *last) {
    float *values;
    WEFT_TRY_NEW(scratch, values, weft_shape_count(&shape));
    WEFT_TRY(weft_column_read(&(weft_column){.array = array, .dtype = WEFT_F32}, 0, shape.dims[0],
                              values));
    *first = sums_to_one(values, &shape, 1);
    *last = sums_to_one(values, &shape, shape.rank - 1);
    return NULL;
}

weft_status weft_array_sums_to_one(const weft_array *array, bool *first, bool *last) {
    weft_shape shape = {1, {array->shape.dims[0]}};
    for (int i = 1; i < array->shape.rank; i++)
        if (array->shape.dims[i] != 1)
            shape.dims[shape.rank++] = array->shape.dims[i];
    *first = *last = false;
    if (shape.rank < 3 || weft_shape_count(&shape) == 0)
        return NULL;
    int64_t rows = ELEMENTS_READ / weft_shape_span(&shape, 1, shape.rank);
    if (rows < shape.dims[0])
        shape.dims[0] = rows ? rows : 1;
    weft_arena scratch = {0};
    weft_status status = find_axes(&scratch, array, shape, first, last);
    weft_arena_release(&scratch);
    return status;
}
