/* Converting nodes between their training form and the form in a saved model. */
#ifndef WEFT_ONNX_FILE_EVALUATION_FORM_H
#define WEFT_ONNX_FILE_EVALUATION_FORM_H

#include "onnx/file/internal.h"

/* Replaces the messages of a graph or function by new ones in `arena`, in the form that a saved
 * model has. `graph` is what was read from them. */
WEFT_CHECKED weft_status weft_onnx_to_evaluation(weft_arena *arena, const weft_onnx_subgraph *graph,
                                                 int64_t opset, Weft__Onnxpb__Node ***nodes,
                                                 size_t *count);

/* Undoes that in place, on messages that protobuf-c has unpacked. Other nodes stay as they are.
 * What it unpacks counts against the limits of the file `counted`, unless that is NULL. */
WEFT_CHECKED weft_status weft_onnx_to_training(weft_onnx_file *counted, Weft__Onnxpb__Node **nodes,
                                               size_t *count);

#endif
