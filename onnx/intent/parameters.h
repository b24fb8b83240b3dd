/* Which initializers train. */
#ifndef WEFT_ONNX_INTENT_PARAMETERS_H
#define WEFT_ONNX_INTENT_PARAMETERS_H

#include "ops/onnx/model.h"

/* Gives each initializer its original name, in `arena`, and its default use. */
WEFT_CHECKED weft_status weft_intent_find_parameters(weft_arena *arena, weft_onnx_model *model);

/* Sets each initializer's use: the default, then `freeze`, then `train`. The globs match either of
 * its names. One that matches nothing is refused. Statistics and integers never train. */
WEFT_CHECKED weft_status weft_intent_choose_parameters(weft_onnx_model *model, weft_strings freeze,
                                                       weft_strings train);

#endif
