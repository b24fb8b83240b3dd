/* A lookup of every row in order, which is a reshape. transformers writes its masks so, as
 * mask[arange(batch), arange(length)], and ranks would have to gather the batch for it. */
#include "graph/evaluate.h"
#include "onnx/recognize/patterns.h"

weft_value *weft_recognize_lookup(weft_builder *b, weft_value *y) {
    const weft_node *gather = weft_match(weft_without_reshape(y), &weft_op_gather);
    if (!gather || !b->evaluate || ((const weft_axis_attributes *)gather->attributes)->axis != 0)
        return NULL;
    weft_value *table = gather->inputs[0], *ids = gather->inputs[1];
    if (table->role == WEFT_VARIABLE || weft_shape_count(&ids->shape) != table->shape.dims[0] ||
        !weft_counts_up(b->evaluate, ids))
        return NULL;
    return weft_reshape(b, weft_without_reshape(table), y->shape);
}
