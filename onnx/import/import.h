/* Lowering an ONNX model onto primitives, for one set of input shapes. */
#ifndef WEFT_ONNX_IMPORT_IMPORT_H
#define WEFT_ONNX_IMPORT_IMPORT_H

#include "onnx/import/support.h"
#include "onnx/lower/context.h"

/* Errors go to the builder, and name the model's node; the results are then not to be read. */
void weft_onnx_lower(weft_builder *b, weft_onnx_import *import);

#endif
