/* A layer's weights that the file keeps in Constant nodes. */
#ifndef WEFT_ONNX_INTENT_TRAINING_CONSTANT_WEIGHTS_H
#define WEFT_ONNX_INTENT_TRAINING_CONSTANT_WEIGHTS_H

#include "onnx/intent/inquiry.h"

/* Makes each such weight an initializer of the model (see weft_inquiry_append). */
WEFT_CHECKED weft_status weft_intent_find_constant_weights(weft_inquiry *q);

#endif
