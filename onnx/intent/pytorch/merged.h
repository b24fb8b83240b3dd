/* Tensors that the default exporter's optimizer merged because they were equal. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_MERGED_H
#define WEFT_ONNX_INTENT_PYTORCH_MERGED_H

#include "onnx/intent/inquiry.h"

/* Where a recorded call shows which tensor a node read, appends that tensor to the model's
 * initializers (see weft_inquiry_append) and points the node at it. optimized.c objects to the
 * other mergers. */
WEFT_CHECKED weft_status weft_intent_separate_merged(weft_inquiry *q);

#endif
