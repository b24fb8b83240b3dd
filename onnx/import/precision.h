/* How 16-bit floats are computed: in float32, between casts.
 *
 * A node's results are cast back, but the next node reads what they were cast from. So the casts
 * inside a model only carry its types and are pruned, and its gradients are float32 too. */
#ifndef WEFT_ONNX_IMPORT_PRECISION_H
#define WEFT_ONNX_IMPORT_PRECISION_H

#include "onnx/lower/rule.h"

/* Call these before and after a node's lowering. The first returns the 16-bit type that the node's
 * float32 results stand for; pass that to the second. */
weft_dtype weft_onnx_widen_inputs(weft_builder *b, weft_onnx_call *node);
void weft_onnx_narrow_outputs(weft_builder *b, weft_onnx_call *node, weft_dtype dtype);

/* A Cast that the model itself contains. Its rounding is kept, unlike that of the casts above. */
weft_value *weft_onnx_cast(weft_builder *b, weft_value *x, weft_dtype dtype);

#endif
