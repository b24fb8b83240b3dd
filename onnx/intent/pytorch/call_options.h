/* What a PyTorch call meant that the ONNX operator written for it cannot say. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_CALL_OPTIONS_H
#define WEFT_ONNX_INTENT_PYTORCH_CALL_OPTIONS_H

#include "onnx/intent/inquiry.h"

/* Sets each node's traced options, and objects to training where weft cannot follow one. */
WEFT_CHECKED weft_status weft_intent_follow_calls(weft_inquiry *q);

#endif
