/* How a model trains: its parameters, where gradients stop, and what stands in the way. */
#ifndef WEFT_ONNX_INTENT_TRAINING_TRAINING_H
#define WEFT_ONNX_INTENT_TRAINING_TRAINING_H

#include "onnx/model/model.h"

/* Settles the defaults, in `arena`. Flags come later; see parameters.h. */
WEFT_CHECKED weft_status weft_intent_decide_training(weft_arena *arena, weft_onnx_model *model);

#endif
