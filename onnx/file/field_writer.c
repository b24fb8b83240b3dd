/* Protobuf's encoding of a field's tag and length. */
#include "onnx/file/field_writer.h"

typedef struct file_buffer {
    ProtobufCBuffer base;
    weft_new_file *file;
    weft_status status;
} file_buffer;

static void append(ProtobufCBuffer *base, size_t size, const uint8_t *data) {
    file_buffer *buffer = (file_buffer *)base;
    if (!buffer->status)
        buffer->status = weft_file_write(buffer->file, data, size);
}

weft_status weft_write_message(weft_new_file *file, const ProtobufCMessage *message) {
    file_buffer buffer = {.base.append = append, .file = file};
    protobuf_c_message_pack_to_buffer(message, &buffer.base);
    return buffer.status;
}

/* What comes before a field of bytes, or a message within another. */
typedef struct field_start {
    uint8_t bytes[11];
    size_t size;
} field_start;

static field_start start_of(int field, size_t length) {
    field_start start = {{(uint8_t)(field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)}, 1};
    for (; length >= 0x80; length >>= 7)
        start.bytes[start.size++] = (uint8_t)(length | 0x80);
    start.bytes[start.size++] = (uint8_t)length;
    return start;
}

size_t weft_field_size(int field, size_t length) {
    return start_of(field, length).size + length;
}

weft_status weft_start_field(weft_new_file *file, int field, size_t length) {
    field_start start = start_of(field, length);
    return weft_file_write(file, start.bytes, start.size);
}
