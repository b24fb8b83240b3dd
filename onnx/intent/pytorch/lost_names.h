/* The names that constant folding takes from parameters in a dynamo=False export. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_LOST_NAMES_H
#define WEFT_ONNX_INTENT_PYTORCH_LOST_NAMES_H

#include "onnx/intent/inquiry.h"

/* Sets each initializer's has_lost_name and recovered_name. */
WEFT_CHECKED weft_status weft_intent_recover_names(weft_inquiry *q);

#endif
