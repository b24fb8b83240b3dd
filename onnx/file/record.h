/* Reading weft's record, whose format docs/record.md gives. */
#ifndef WEFT_ONNX_FILE_RECORD_H
#define WEFT_ONNX_FILE_RECORD_H

#include "onnx/file/internal.h"

/* Sets the model's `record` if the file has one that holds, or its `void_record` if that no longer
 * does. Call it before any node is read. */
WEFT_CHECKED weft_status weft_onnx_find_record(weft_onnx_file *file);

/* Reads that record's roles and training graph, once the main graph and its ports have been read.
 */
WEFT_CHECKED weft_status weft_onnx_read_record(weft_onnx_file *file);

#endif
