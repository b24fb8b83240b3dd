/* How a model trains: its parameters, where gradients stop, and any reasons to refuse training. */
#ifndef WEFT_ONNX_INTENT_TRAINING_TRAINING_H
#define WEFT_ONNX_INTENT_TRAINING_TRAINING_H

#include "onnx/model/model.h"

/* Decides the defaults, in `arena`. --freeze and --train are applied later; see freezing.h. */
WEFT_CHECKED weft_status weft_intent_decide_training(weft_arena *arena, weft_onnx_model *model);

#endif
