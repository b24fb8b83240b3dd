/* The names that constant folding takes from parameters in a dynamo=False export. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_LOST_NAMES_H
#define WEFT_ONNX_INTENT_PYTORCH_LOST_NAMES_H

#include "onnx/intent/inquiry.h"

/* Sets each initializer's has_lost_name, recovered_name and reader. */
WEFT_CHECKED weft_status weft_intent_recover_names(weft_inquiry *q);

/* Whether the name is lost for good, and the glob might have matched it. A glob that starts as
 * made-up names do is meant for those, and leaves no doubt. */
bool weft_glob_may_mean(const weft_onnx_model *model, const char *glob,
                        const weft_onnx_initializer *initializer);

#endif
