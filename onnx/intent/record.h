/* What trains and what else changes in a model that has weft's record. Nothing is guessed. */
#ifndef WEFT_ONNX_INTENT_RECORD_H
#define WEFT_ONNX_INTENT_RECORD_H

#include "onnx/model/model.h"

/* Gives each initializer its use, and refuses a record whose parts do not fit together. */
WEFT_CHECKED weft_status weft_intent_follow_record(weft_arena *arena, weft_onnx_model *model);

#endif
