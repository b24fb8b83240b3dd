/* The gradient of a tensor that was cut into pieces: a sum of zero-padded terms that is a concat.
 */
#include <stdlib.h>

#include "ops/recognize/match.h"
#include "ops/recognize/recognize.h"

static const weft_slice_attributes *place_of(const weft_value *padded) {
    return padded->producer->attributes;
}

static int by_start(const void *a, const void *b) {
    int64_t left = place_of(*(weft_value *const *)a)->start;
    int64_t right = place_of(*(weft_value *const *)b)->start;
    return (left > right) - (left < right);
}

weft_value *weft_sum_gradients(weft_builder *b, weft_value *const *terms, int count) {
    for (int i = 0; i < count; i++)
        if (!weft_match(terms[i], &weft_op_pad) || place_of(terms[i])->step != 1 ||
            place_of(terms[i])->axis != place_of(terms[0])->axis)
            return weft_sum(b, terms, count);
    weft_value **pieces = weft_builder_alloc(b, count, sizeof(weft_value *));
    if (!pieces)
        return &b->poison;
    for (int i = 0; i < count; i++)
        pieces[i] = terms[i];
    qsort(pieces, (size_t)count, sizeof(weft_value *), by_start);
    int64_t axis = place_of(terms[0])->axis, end = 0;
    for (int i = 0; i < count; i++) {
        if (place_of(pieces[i])->start != end)
            return weft_sum(b, terms, count);
        pieces[i] = pieces[i]->producer->inputs[0];
        end += pieces[i]->shape.dims[axis];
    }
    return weft_pad(b, weft_concat(b, pieces, count, axis), axis, 0,
                    terms[0]->shape.dims[axis] - end);
}
