/* Splitting, joining and repeating the heads of attention. */
#include "onnx/lower/heads.h"

#include <inttypes.h>

weft_value *weft_onnx_split_heads(weft_builder *b, weft_value *x, int64_t heads) {
    const int64_t *size = x->shape.dims;
    if (x->shape.rank != 3 || heads < 1 || size[2] % heads)
        return weft_reject(b, "cannot divide %s into %" PRId64 " heads", WEFT_SHAPE_TEXT(&x->shape),
                           heads);
    return weft_reshape(b, x, WEFT_SHAPE(size[0], size[1], heads, size[2] / heads));
}

weft_value *weft_onnx_join_heads(weft_builder *b, weft_value *x) {
    const int64_t *size = x->shape.dims;
    return weft_reshape(b, x, WEFT_SHAPE(size[0], size[1], size[2] * size[3]));
}

weft_value *weft_onnx_for_each_head(weft_builder *b, weft_value *x, int64_t heads) {
    const int64_t *size = x->shape.dims;
    if (size[1] == heads)
        return x;
    if (size[1] == 0 || heads % size[1])
        return weft_reject(b, "%" PRId64 " heads of queries cannot share %" PRId64 " of keys",
                           heads, size[1]);
    weft_value *groups = weft_reshape(b, x, WEFT_SHAPE(size[0], size[1], 1, size[2], size[3]));
    groups =
        weft_broadcast(b, groups, WEFT_SHAPE(size[0], size[1], heads / size[1], size[2], size[3]));
    return weft_reshape(b, groups, WEFT_SHAPE(size[0], heads, size[2], size[3]));
}
