/* The heads of attention, which the lowerings of its kinds share. */
#ifndef WEFT_ONNX_LOWER_HEADS_H
#define WEFT_ONNX_LOWER_HEADS_H

#include "onnx/lower/formulas.h"

/* From [batch, length, heads x width] to [batch, length, heads, width], and back. */
weft_value *weft_onnx_split_heads(weft_builder *b, weft_value *x, int64_t heads);
weft_value *weft_onnx_join_heads(weft_builder *b, weft_value *x);

/* Repeats each head of [batch, heads, length, width] in place, until there are `heads`. */
weft_value *weft_onnx_for_each_head(weft_builder *b, weft_value *x, int64_t heads);

#endif
