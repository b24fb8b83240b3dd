/* The biases that the default exporter's optimizer removed because they were zero. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_ZERO_BIASES_H
#define WEFT_ONNX_INTENT_PYTORCH_ZERO_BIASES_H

#include "onnx/intent/inquiry.h"

/* Gives each such bias back to its layer, as a new initializer (see weft_inquiry_append). */
WEFT_CHECKED weft_status weft_intent_restore_zero_biases(weft_inquiry *q);

#endif
