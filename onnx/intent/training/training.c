/* The questions about training, in the order in which each needs the answers of those before. */
#include "onnx/intent/training/training.h"

#include "onnx/intent/pytorch/call_options.h"
#include "onnx/intent/pytorch/lost_names.h"
#include "onnx/intent/pytorch/merged.h"
#include "onnx/intent/pytorch/optimized.h"
#include "onnx/intent/pytorch/straight_through.h"
#include "onnx/intent/pytorch/torchscript.h"
#include "onnx/intent/pytorch/zero_biases.h"
#include "onnx/intent/training/constant_weights.h"
#include "onnx/intent/training/parameters.h"

static weft_status decide(weft_inquiry *q) {
    q->model->objection_count = 0;
    WEFT_TRY(weft_record_read(q->scratch, q->model, &q->record));
    WEFT_TRY(weft_inquiry_index(q));
    WEFT_TRY(weft_intent_find_constant_weights(q));
    WEFT_TRY(weft_inquiry_index(q));
    WEFT_TRY(weft_intent_separate_merged(q));
    WEFT_TRY(weft_intent_restore_zero_biases(q));
    WEFT_TRY(weft_intent_follow_calls(q));
    WEFT_TRY(weft_intent_find_parameters(q));
    WEFT_TRY(weft_intent_recover_names(q));
    WEFT_TRY(weft_intent_find_straight_through(q));
    WEFT_TRY(weft_intent_review_optimized(q));
    return weft_intent_review_torchscript(q);
}

weft_status weft_intent_decide_training(weft_arena *arena, weft_onnx_model *model) {
    weft_arena scratch = {0};
    weft_status status =
        decide(&(weft_inquiry){.arena = arena, .scratch = &scratch, .model = model});
    weft_arena_release(&scratch);
    return status;
}
