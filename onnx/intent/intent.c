/* The questions about a model, in the order in which they are settled. */
#include "onnx/intent/intent.h"

#include "onnx/intent/evaluation/evaluation.h"
#include "onnx/intent/normalization.h"
#include "onnx/intent/training/training.h"

weft_status weft_intent_decide(weft_arena *arena, weft_onnx_model *model) {
    WEFT_TRY(weft_intent_decide_training(arena, model));
    WEFT_TRY(weft_intent_find_evaluation(arena, model));
    WEFT_TRY(weft_intent_find_normalization(arena, model));
    return NULL;
}

weft_status weft_intent_note(weft_arena *arena, weft_onnx_model *model, const char *subject,
                             const char *answer, const char *source) {
    WEFT_TRY_POINTER(subject && answer && source);
    WEFT_TRY_APPEND(arena, model->decisions, model->decision_count,
                    (weft_onnx_decision){subject, answer, source});
    return NULL;
}
