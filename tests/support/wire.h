/* Writing protobuf's wire format. The macros use a `weft_arena *a` of the caller's. */
#ifndef WEFT_TESTS_SUPPORT_WIRE_H
#define WEFT_TESTS_SUPPORT_WIRE_H

#include "core/file.h"
#include "tests/support/check.h"

static inline weft_bytes join(weft_arena *a, const weft_bytes *parts, size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].size;
    uint8_t *data = weft_arena_alloc(a, 1, size), *end = data;
    if (!data)
        give_up("out of memory");
    for (size_t i = 0; i < count; i++)
        end = parts[i].size ? mempcpy(end, parts[i].data, parts[i].size) : end;
    return (weft_bytes){data, size};
}

#define JOIN(...)                                                                                  \
    join(a, (weft_bytes[]){__VA_ARGS__}, sizeof((weft_bytes[]){__VA_ARGS__}) / sizeof(weft_bytes))
#define BYTES(data, size) ((weft_bytes){(const uint8_t *)(data), size})

static inline weft_bytes varint(weft_arena *a, uint64_t number) {
    uint8_t bytes[10];
    size_t size = 0;
    for (; number > 127; number >>= 7)
        bytes[size++] = (uint8_t)(number | 128);
    bytes[size++] = (uint8_t)number;
    return JOIN(BYTES(bytes, size));
}

static inline weft_bytes field(weft_arena *a, uint64_t number, weft_bytes contents) {
    return JOIN(varint(a, number << 3 | 2), varint(a, contents.size), contents);
}

static inline weft_bytes integer(weft_arena *a, uint64_t number, int64_t value) {
    return JOIN(varint(a, number << 3), varint(a, (uint64_t)value));
}

#define INT(number, value) integer(a, number, value)
#define FIELD(number, ...) field(a, number, JOIN(__VA_ARGS__))
#define TEXT(number, text) field(a, number, BYTES(text, strlen(text)))

#endif
