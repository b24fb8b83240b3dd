/* Writing out a model's functions, and making its names unique. */
#ifndef WEFT_ONNX_MODEL_FLATTEN_H
#define WEFT_ONNX_MODEL_FLATTEN_H

#include "onnx/model/model.h"

/* Gives the model new nodes, in `arena`, in which functions are written out at each call and no two
 * values share a name, however deep in subgraphs. The graph's own values keep theirs, as do
 * those of a record's training graph, whose nodes come last. Refuses a name that is defined twice,
 * or read before it is defined. The model's maker calls this first. */
WEFT_CHECKED weft_status weft_onnx_flatten(weft_arena *arena, weft_onnx_model *model);

#endif
