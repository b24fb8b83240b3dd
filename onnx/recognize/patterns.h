/* The patterns that recognize.c tries. Each is in the file of its name. */
#ifndef WEFT_ONNX_RECOGNIZE_PATTERNS_H
#define WEFT_ONNX_RECOGNIZE_PATTERNS_H

#include "ops/match.h"

/* Returns the fused equivalent of y, which is float32 or float64, or NULL. */
typedef weft_value *weft_pattern(weft_builder *b, weft_value *y);

weft_pattern weft_recognize_attention, weft_recognize_bias, weft_recognize_gelu,
    weft_recognize_norm, weft_recognize_norm_weight, weft_recognize_pooled_relu,
    weft_recognize_rotary;

/* This one takes any type. */
weft_pattern weft_recognize_lookup;

#endif
