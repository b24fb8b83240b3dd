/* The names that constant folding takes from parameters in a dynamo=False export. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_LOST_NAMES_H
#define WEFT_ONNX_INTENT_PYTORCH_LOST_NAMES_H

#include "onnx/intent/inquiry.h"

/* Sets each initializer's has_lost_name, recovered_name and reader. */
WEFT_CHECKED weft_status weft_intent_recover_names(weft_inquiry *q);

/* A glob for a made-up name and its kin, such as "onnx::*". If that would also take weights whose
 * names were recovered, and undo what other globs say of them, it is the name alone. */
const char *weft_glob_for_made_up(const weft_onnx_model *model, const char *name);

/* Whether the glob is meant for made-up names, and so leaves no doubt about them. */
bool weft_glob_is_for_made_up(const char *glob);

/* Whether the name is lost for good, and the glob might have matched it. */
bool weft_glob_may_mean(const weft_onnx_model *model, const char *glob,
                        const weft_onnx_initializer *initializer);

#endif
