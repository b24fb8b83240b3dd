/* A read-only view of bytes that someone else owns. */
#ifndef WEFT_CORE_BYTES_H
#define WEFT_CORE_BYTES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct weft_bytes {
    const uint8_t *data;
    size_t size;
} weft_bytes;

static inline bool weft_bytes_start_with(weft_bytes bytes, const char *prefix) {
    return bytes.size >= strlen(prefix) && !memcmp(bytes.data, prefix, strlen(prefix));
}

#endif
