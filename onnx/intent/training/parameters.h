/* Which initializers train. */
#ifndef WEFT_ONNX_INTENT_TRAINING_PARAMETERS_H
#define WEFT_ONNX_INTENT_TRAINING_PARAMETERS_H

#include "onnx/intent/inquiry.h"

/* Gives each initializer its original name, and its use where no flag matches it. */
WEFT_CHECKED weft_status weft_intent_find_parameters(weft_inquiry *q);

/* Sets each initializer's use: the default, then `freeze`, then `train`. The globs match either of
 * its names. One that matches nothing is refused. Statistics and integers never train. The flags
 * also waive the objections that name them. */
WEFT_CHECKED weft_status weft_intent_choose_parameters(weft_onnx_model *model, weft_strings freeze,
                                                       weft_strings train);

#endif
