/* Recording a decision in the model. */
#include "onnx/intent/decisions.h"

weft_status weft_intent_note(weft_arena *arena, weft_onnx_model *model, const char *subject,
                             const char *answer, const char *source) {
    WEFT_TRY_POINTER(subject && answer && source);
    WEFT_TRY_APPEND(arena, model->decisions, model->decision_count,
                    (weft_onnx_decision){subject, answer, source});
    return NULL;
}
