/* Signs that a model was exported for inference. */
#ifndef WEFT_ONNX_INTENT_TRAINING_WARNINGS_H
#define WEFT_ONNX_INTENT_TRAINING_WARNINGS_H

#include "onnx/model/model.h"

/* At most one line for each kind of change, in `arena`, saying how to export instead. Call it once
 * the parameters are chosen: what does not train is not mentioned, nor is BatchNorm's mode if the
 * user has set it. The lines quote the model's names as they are. */
WEFT_CHECKED weft_status weft_onnx_list_warnings(weft_arena *arena, const weft_onnx_model *model,
                                                 weft_batch_norm_mode batch_norm,
                                                 weft_strings *warnings);

#endif
