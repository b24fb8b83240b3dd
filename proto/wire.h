/* Protobuf messages of any schema: walking one where it lies, for values too large to be copied by
 * unpacking it, and freeing one that was unpacked. */
#ifndef WEFT_PROTO_WIRE_H
#define WEFT_PROTO_WIRE_H

#include "core/bytes.h"

typedef struct weft_wire_field {
    uint64_t number;
    size_t length_bytes; /* that its length takes; 0 if it has none */
    weft_bytes contents; /* what follows its tag and its length */
} weft_wire_field;

/* Takes one field from the front of `rest`. False at the end, or if it is malformed. */
bool weft_wire_read_field(weft_bytes *rest, weft_wire_field *field);

/* Frees a message of any schema that protobuf-c unpacked, or NULL. Fits weft_arena_defer. */
void weft_free_message(void *message);

#endif
