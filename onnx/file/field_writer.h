/* Writing a protobuf message to a file field by field, so that it need not fit in memory. */
#ifndef WEFT_ONNX_FILE_FIELD_WRITER_H
#define WEFT_ONNX_FILE_FIELD_WRITER_H

#include <protobuf-c/protobuf-c.h>

#include "core/file.h"

WEFT_CHECKED weft_status weft_write_message(weft_new_file *file, const ProtobufCMessage *message);

/* Writes the tag and length of a field (numbered below 16) that holds bytes or a message. The
 * caller then writes its `length` bytes. */
WEFT_CHECKED weft_status weft_start_field(weft_new_file *file, int field, size_t length);

/* The size of such a field, with its tag and length. */
size_t weft_field_size(int field, size_t length);

#endif
