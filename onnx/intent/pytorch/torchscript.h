/* What the TorchScript exporter (dynamo=False) lost of a module. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_TORCHSCRIPT_H
#define WEFT_ONNX_INTENT_PYTORCH_TORCHSCRIPT_H

#include "onnx/intent/inquiry.h"

/* Objects to training where the file shows such a loss. */
WEFT_CHECKED weft_status weft_intent_review_torchscript(weft_inquiry *q);

/* How to get a BatchNorm that trains, which PyTorch's default exporter cannot write. */
#define WEFT_EXPORT_FOR_TRAINING                                                                   \
    "use weft.export, or export with dynamo=False, training=torch.onnx.TrainingMode.TRAINING and " \
    "do_constant_folding=False"

/* For a layer into which either exporter has folded the BatchNorm that followed it. */
WEFT_CHECKED weft_status weft_object_to_folded_norm(weft_inquiry *q, const weft_onnx_node *layer);

#endif
