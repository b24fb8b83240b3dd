/* The metrics. A new metric's sum is built here; "Where to add things" in CONTRIBUTING.md lists the
 * files that carry it to the report. */
#include "ops/training/metrics.h"

#include "ops/ops.h"

static weft_value *likeliest_class(weft_builder *b, weft_value *rows) {
    return weft_reshape(b, weft_arg_reduce(b, WEFT_REDUCE_MAX, rows, 1, false),
                        WEFT_SHAPE(rows->shape.dims[0]));
}

static weft_value *is_above(weft_builder *b, weft_value *x, double threshold) {
    return weft_binary(b, WEFT_LESS, weft_scalar_like(b, x, threshold), x);
}

weft_value *weft_count_correct(weft_builder *b, const weft_loss *loss) {
    weft_value *guess, *truth = loss->labels;
    if (truth && loss->kind == WEFT_LOSS_CROSS_ENTROPY) {
        guess = likeliest_class(b, loss->scores);
        if (weft_dtype_is_float(truth->dtype))
            truth = likeliest_class(b, truth);
    } else if (truth && loss->kind == WEFT_LOSS_BCE) {
        guess = is_above(b, loss->scores, 0);
        truth = is_above(b, truth, 0.5);
    } else {
        return NULL;
    }
    weft_value *is_right = weft_cast(b, weft_binary(b, WEFT_EQUAL, guess, truth), WEFT_F64);
    return weft_reduce_all(b, WEFT_REDUCE_SUM, is_right);
}
