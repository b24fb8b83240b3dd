/* The record of what onnx/intent/ has decided, and why. */
#ifndef WEFT_ONNX_INTENT_DECISIONS_H
#define WEFT_ONNX_INTENT_DECISIONS_H

#include "onnx/model/model.h"

/* Keeps a decision for `weft inspect`, such as "node /drop", "is off in evaluation", "the graph's
 * structure". The strings are borrowed. A NULL one, from weft_arena_printf, means no memory. */
WEFT_CHECKED weft_status weft_intent_note(weft_arena *arena, weft_onnx_model *model,
                                          const char *subject, const char *answer,
                                          const char *source);

#endif
