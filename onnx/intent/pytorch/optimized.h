/* Finding what PyTorch's default exporter removed from a module, above all with optimize=True. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_OPTIMIZED_H
#define WEFT_ONNX_INTENT_PYTORCH_OPTIMIZED_H

#include "onnx/intent/inquiry.h"

/* Compares the graph with the exporter's record, and objects to training where they differ. */
WEFT_CHECKED weft_status weft_intent_review_optimized(weft_inquiry *q);

#endif
