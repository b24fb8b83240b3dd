/* The biases that the default exporter's optimizer removed because they were zero. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_ZERO_BIASES_H
#define WEFT_ONNX_INTENT_PYTORCH_ZERO_BIASES_H

#include "onnx/intent/inquiry.h"

/* Gives each back to its layer, and appends it to the model's initializers, which move. */
WEFT_CHECKED weft_status weft_intent_restore_zero_biases(weft_inquiry *q);

#endif
