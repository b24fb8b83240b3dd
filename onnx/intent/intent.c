/* The questions about a model, in the order in which they are settled. */
#include "onnx/intent/intent.h"

#include "onnx/intent/evaluation/evaluation.h"
#include "onnx/intent/normalization.h"
#include "onnx/intent/record.h"
#include "onnx/intent/training/training.h"

weft_status weft_intent_decide(weft_arena *arena, weft_onnx_model *model) {
    WEFT_TRY(model->record ? weft_intent_follow_record(arena, model)
                           : weft_intent_decide_training(arena, model));
    WEFT_TRY(weft_intent_find_evaluation(arena, model));
    WEFT_TRY(weft_intent_find_normalization(arena, model));
    return NULL;
}
