/* Unpacking a model's bytes with protobuf-c, within limits on memory. */
#ifndef WEFT_ONNX_FILE_UNPACK_H
#define WEFT_ONNX_FILE_UNPACK_H

#include "onnx/file/internal.h"

/* Adds what unpacking these bytes would make to the file's counts, and refuses it past the limits.
 * What is malformed is left for protobuf-c to refuse. */
WEFT_CHECKED weft_status weft_onnx_count_entries(weft_onnx_file *file,
                                                 const ProtobufCMessageDescriptor *type,
                                                 weft_bytes bytes);

/* Sets the file's message from its bytes, which are mapped for as long as it lives. */
WEFT_CHECKED weft_status weft_onnx_unpack_model(weft_onnx_file *file, weft_bytes bytes);

/* Counts one more entry against that limit. */
WEFT_CHECKED weft_status weft_onnx_count_entry(weft_onnx_file *file);

#endif
