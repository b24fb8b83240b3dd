/* Lookups that only rearrange their table. */
#include "graph/evaluate.h"
#include "onnx/recognize/patterns.h"

/* Every row in order is a reshape. transformers writes its masks so, as
 * mask[arange(batch), arange(length)], and ranks would have to gather the batch for it. */
static weft_value *match_all_rows(weft_builder *b, weft_value *table, const weft_value *ids) {
    if (table->role == WEFT_VARIABLE || weft_shape_count(&ids->shape) != table->shape.dims[0] ||
        !weft_counts_up(b->evaluate, ids))
        return NULL;
    return weft_without_reshape(table);
}

/* One fixed row of a transpose is a slice. A packed projection is taken apart so, as qkv[0], and
 * attention can read through slices and transposes. */
static weft_value *match_one_row(weft_builder *b, weft_value *table, const weft_value *ids) {
    double row = ids->shape.rank == 0 ? weft_match_number(ids) : -1;
    if (!weft_match(weft_without_reshape(table), &weft_op_transpose) ||
        !(row >= 0 && row < (double)table->shape.dims[0]))
        return NULL;
    return weft_slice(b, table, 0, (int64_t)row, 1, 1);
}

weft_value *weft_recognize_lookup(weft_builder *b, weft_value *y) {
    const weft_node *gather = weft_match(weft_without_reshape(y), &weft_op_gather);
    if (!gather || !b->evaluate || ((const weft_axis_attributes *)gather->attributes)->axis != 0)
        return NULL;
    weft_value *rows = match_all_rows(b, gather->inputs[0], gather->inputs[1]);
    rows = rows ? rows : match_one_row(b, gather->inputs[0], gather->inputs[1]);
    return rows ? weft_reshape(b, rows, y->shape) : NULL;
}
