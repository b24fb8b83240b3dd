/* Rewriting the constants into which an exporter has written the batch size. */
#ifndef WEFT_ONNX_IMPORT_REFIT_H
#define WEFT_ONNX_IMPORT_REFIT_H

#include "onnx/import/comparison.h"

/* Replaces those of a call's inputs that hold the exported size, where that is sure to be right. */
void weft_onnx_refit_inputs(weft_builder *b, const weft_onnx_scope *scope, weft_onnx_call *node);

#endif
