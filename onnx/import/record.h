/* What weft's record adds to an import: requirements on the inputs' sizes, and buffers that take a
 * new value after each step. */
#ifndef WEFT_ONNX_IMPORT_RECORD_H
#define WEFT_ONNX_IMPORT_RECORD_H

#include "onnx/import/scope.h"

/* In the refusal of sizes that do not meet a requirement. */
#define WEFT_ONNX_UNMET_REQUIREMENT "the model does not take these sizes"

/* Rejects the inputs' sizes if the node, which has just been lowered, requires others. */
void weft_onnx_check_requirement(weft_builder *b, weft_onnx_scope *scope,
                                 const weft_onnx_node *node);

/* Where a lowering keeps the value that the named buffer is to take after the step. Until it is
 * set, that is the buffer itself. NULL on failure. */
weft_value **weft_onnx_next_value(weft_builder *b, weft_onnx_scope *scope, const char *buffer);

/* Ends the import of a training graph: has the buffers take those values, and the record's. */
void weft_onnx_update_buffers(weft_builder *b, weft_onnx_scope *scope);

#endif
