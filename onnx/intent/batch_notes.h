/* Wording what batch.h has found, for `weft inspect`. */
#ifndef WEFT_ONNX_INTENT_BATCH_NOTES_H
#define WEFT_ONNX_INTENT_BATCH_NOTES_H

#include "onnx/intent/batch.h"

/* Keeps, for `weft inspect`, all answers that need no labels. `model` is the feed's. */
WEFT_CHECKED weft_status weft_intent_note_batch(weft_arena *arena, weft_onnx_model *model,
                                                const weft_onnx_feed *feed);

#endif
