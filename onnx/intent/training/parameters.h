/* Which initializers train. */
#ifndef WEFT_ONNX_INTENT_TRAINING_PARAMETERS_H
#define WEFT_ONNX_INTENT_TRAINING_PARAMETERS_H

#include "onnx/intent/inquiry.h"

/* Gives each initializer its original name, and its use where no flag matches it. */
WEFT_CHECKED weft_status weft_intent_find_parameters(weft_inquiry *q);

/* Whether --train may make it a parameter: it has floats, and is no running statistic. */
bool weft_can_train(const weft_onnx_initializer *initializer);

#endif
