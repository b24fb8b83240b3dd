/* The user's own choice of which initializers train. */
#ifndef WEFT_ONNX_INTENT_TRAINING_FREEZING_H
#define WEFT_ONNX_INTENT_TRAINING_FREEZING_H

#include "onnx/model/model.h"

/* Sets each initializer's use: the default, then `freeze`, then `train`. The globs match any of
 * its names. One that matches nothing is refused. Statistics and integers never train. The flags
 * also waive the objections that name them. */
WEFT_CHECKED weft_status weft_intent_choose_parameters(weft_onnx_model *model, weft_strings freeze,
                                                       weft_strings train);

/* Whether a flag's glob matches one of the initializer's names, as those of --freeze do. */
bool weft_glob_names(const char *glob, const weft_onnx_initializer *initializer);

#endif
