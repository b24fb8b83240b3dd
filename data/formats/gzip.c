/* Inflating a gzip file, which does not state its size. */
#include <errno.h>
#include <string.h>
#include <zlib.h>

#include "data/format.h"

enum {
    START_BYTES = 16 << 10 /* holds the header of any array that can be read */
};

static weft_status read_stream(gzFile stream, uint8_t *to, size_t room, size_t *got) {
    *got = gzfread(to, 1, room, stream);
    int code;
    (void)gzerror(stream, &code);
    if (code == Z_MEM_ERROR)
        return weft_out_of_memory();
    if (code != Z_OK)
        return weft_refuse("is a %s gzip file; copy or download it again",
                           code == Z_BUF_ERROR ? "truncated" : "corrupt");
    return NULL;
}

/* The start spares inflating gigabytes of something else, or of too much. Only a format whose
 * header does not give its size is inflated twice, the first time to count. */
static weft_status measure(weft_arena *arena, const weft_effort *effort, gzFile stream,
                           const weft_format **format, size_t *size) {
    uint8_t block[START_BYTES];
    WEFT_TRY(read_stream(stream, block, sizeof block, size));
    weft_bytes start = {block, *size};
    WEFT_TRY(weft_within(weft_format_recognise(start, format), "inside the gzip"));
    if (!(*format)->decode)
        return NULL;
    if (start.size == sizeof block && (*format)->read_header) {
        weft_array_part part = {0};
        WEFT_TRY((*format)->read_header(arena, start, &part, size));
        *size += weft_bytes_of(part.dtype, &part.shape);
        return weft_check_inflation(effort, *size);
    }
    for (size_t got = start.size; got == sizeof block; *size += got) {
        WEFT_TRY(weft_check_inflation(effort, *size));
        WEFT_TRY(read_stream(stream, block, sizeof block, &got));
    }
    return NULL;
}

static weft_status inflate_file(weft_arena *arena, weft_effort *effort, gzFile stream,
                                weft_bytes *file, const weft_format **format) {
    size_t size;
    uint8_t *room;
    WEFT_TRY(measure(arena, effort, stream, format, &size));
    if (!(*format)->decode)
        return NULL;
    if (size / WEFT_DEFLATE_RATIO > file->size)
        return weft_refuse("is truncated: its header promises %zu bytes; copy or download it again",
                           size);
    WEFT_TRY(weft_inflate_buffer(arena, effort, size, &room));
    if (gzrewind(stream))
        return weft_refuse("%s", strerror(errno));
    file->data = room;
    WEFT_TRY(read_stream(stream, room, size, &file->size));
    uint8_t more; /* the checksum is compared at the end */
    WEFT_TRY(read_stream(stream, &more, 1, &size));
    return size ? weft_refuse("is longer than its header says; copy or save it again") : NULL;
}

weft_status weft_gzip_inflate(weft_arena *arena, weft_effort *effort, const char *path,
                              weft_bytes *file, const weft_format **format) {
    gzFile stream = gzopen(path, "rbe");
    if (!stream)
        return weft_refuse("%s", strerror(errno));
    weft_status status = inflate_file(arena, effort, stream, file, format);
    (void)gzclose(stream);
    return status;
}
