/* Inflating a gzip file into memory. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "data/format.h"

enum {
    FIRST_CAPACITY = 4096
};

/* Outside the arena, which would keep every outgrown copy. */
typedef struct buffer {
    uint8_t *data;
    size_t size, capacity;
} buffer;

static void free_buffer(void *object) {
    free(((buffer *)object)->data);
}

static weft_status enlarge(buffer *out) {
    if (out->size > WEFT_MAX_INFLATED_BYTES)
        return weft_refuse("inflates past the limit of %d GiB; gunzip it, and it will be mapped",
                           WEFT_MAX_INFLATED_GIB);
    size_t capacity = out->capacity ? 2 * out->capacity : FIRST_CAPACITY;
    if (capacity > WEFT_MAX_INFLATED_BYTES)
        capacity = WEFT_MAX_INFLATED_BYTES + 1;
    uint8_t *larger = realloc(out->data, capacity);
    WEFT_TRY_POINTER(larger);
    *out = (buffer){larger, out->size, capacity};
    return NULL;
}

static weft_status read_stream(gzFile stream, size_t enough, buffer *out) {
    while (out->size == out->capacity && out->size < enough) {
        WEFT_TRY(enlarge(out));
        out->size += gzfread(out->data + out->size, 1, out->capacity - out->size, stream);
    }
    int code;
    (void)gzerror(stream, &code);
    if (code == Z_MEM_ERROR)
        return weft_out_of_memory();
    if (code != Z_OK)
        return weft_refuse("is a %s gzip file; copy or download it again",
                           code == Z_BUF_ERROR ? "truncated" : "corrupt");
    return NULL;
}

weft_status weft_gzip_inflate(weft_arena *arena, const char *path, size_t enough,
                              weft_bytes *inflated) {
    buffer *out;
    WEFT_TRY_NEW(arena, out, 1);
    WEFT_TRY(weft_arena_defer(arena, free_buffer, out));
    gzFile stream = gzopen(path, "rbe");
    if (!stream)
        return weft_refuse("%s", strerror(errno));
    weft_status status = read_stream(stream, enough, out);
    (void)gzclose(stream);
    *inflated = (weft_bytes){out->data, out->size};
    return status;
}
