/* The nodes at which noise or a mask meets other values, and stops being noise or a mask. */
#ifndef WEFT_ONNX_INTENT_EVALUATION_USES_H
#define WEFT_ONNX_INTENT_EVALUATION_USES_H

#include "onnx/intent/evaluation/facts.h"

/* Records the node's uses of draws, and gives its result's fact. */
WEFT_CHECKED weft_status weft_meet_draws(analysis *a, weft_onnx_node *node, fact *made);

/* Records that a graph gives the named value out. */
WEFT_CHECKED weft_status weft_use_as_output(analysis *a, const char *name, weft_draw_role role);

/* The draw that stands for this draw's group. */
weft_draw *weft_draw_root(weft_draw *draw);

#endif
