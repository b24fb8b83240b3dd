/* Protobuf's varints and fields. */
#include "proto/wire.h"

#include <protobuf-c/protobuf-c.h>

enum {
    VARINT = 0,
    FIXED_64 = 1,
    LENGTH_PREFIXED = 2,
    FIXED_32 = 5
};

static bool skip(weft_bytes *rest, uint64_t size) {
    if (size > rest->size)
        return false;
    *rest = (weft_bytes){rest->data + size, rest->size - size};
    return true;
}

static bool read_varint(weft_bytes *rest, uint64_t *number) {
    *number = 0;
    for (size_t i = 0; i < rest->size && i < 10; i++) {
        *number |= (uint64_t)(rest->data[i] & 0x7f) << (7 * i);
        if (rest->data[i] < 0x80)
            return skip(rest, i + 1);
    }
    return false;
}

static bool skip_contents(weft_bytes *rest, uint64_t wire_type, size_t *length_bytes) {
    size_t before = rest->size;
    uint64_t value;
    switch (wire_type) {
    case VARINT:
        return read_varint(rest, &value);
    case FIXED_64:
        return skip(rest, 8);
    case FIXED_32:
        return skip(rest, 4);
    case LENGTH_PREFIXED:
        if (!read_varint(rest, &value))
            return false;
        *length_bytes = before - rest->size;
        return skip(rest, value);
    default:
        return false;
    }
}

bool weft_wire_read_field(weft_bytes *rest, weft_wire_field *field) {
    uint64_t tag;
    if (!read_varint(rest, &tag))
        return false;
    const uint8_t *start = rest->data;
    *field = (weft_wire_field){.number = tag >> 3};
    if (!skip_contents(rest, tag & 7, &field->length_bytes))
        return false;
    start += field->length_bytes;
    field->contents = (weft_bytes){start, (size_t)(rest->data - start)};
    return true;
}

void weft_free_message(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}
