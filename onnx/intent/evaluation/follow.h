/* Following each random node's numbers through the model. */
#ifndef WEFT_ONNX_INTENT_EVALUATION_FOLLOW_H
#define WEFT_ONNX_INTENT_EVALUATION_FOLLOW_H

#include "onnx/intent/evaluation/draws.h"

/* Lists the model's random nodes other than Dropout, in `arena`. The initializers must have their
 * default use. */
WEFT_CHECKED weft_status weft_follow_draws(weft_arena *arena, const weft_onnx_model *model,
                                           weft_draw ***draws, int *count);

#endif
