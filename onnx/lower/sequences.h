/* Making sequences, and going between a tensor and its slices. */
#ifndef WEFT_ONNX_LOWER_SEQUENCES_H
#define WEFT_ONNX_LOWER_SEQUENCES_H

#include "onnx/lower/rule.h"

/* A sequence of these tensors. */
weft_value *weft_onnx_sequence(weft_builder *b, weft_value *const *tensors, int count);

/* The slices of x along an axis, each without it; NULL on failure. */
weft_value **weft_onnx_unstack(weft_builder *b, weft_value *x, int axis);

/* Joins tensors along a new axis. */
weft_value *weft_onnx_stack(weft_builder *b, weft_value *const *tensors, int count, int64_t axis);

#endif
