/* What a model's author meant, where the graph alone does not say. Each question is settled once,
 * from flags, the exporter's records and the graph's structure, and the answer is kept in the
 * model. Sizes that happen to be equal, and the values in the data, decide nothing. */
#ifndef WEFT_ONNX_INTENT_INTENT_H
#define WEFT_ONNX_INTENT_INTENT_H

#include "onnx/model/model.h"

/* Settles all that needs neither flags nor the data's shapes. Call it once, on a model that has
 * just been read. The answers are in `arena`. */
WEFT_CHECKED weft_status weft_intent_decide(weft_arena *arena, weft_onnx_model *model);

#endif
