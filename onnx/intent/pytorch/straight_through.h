/* Straight-through estimators whose detach the exporter has removed. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_STRAIGHT_THROUGH_H
#define WEFT_ONNX_INTENT_PYTORCH_STRAIGHT_THROUGH_H

#include "onnx/intent/inquiry.h"

/* Stops the gradient where the formula leaves no doubt, and otherwise objects to training. */
WEFT_CHECKED weft_status weft_intent_find_straight_through(weft_inquiry *q);

#endif
