/* Small files are checksummed whole, and large ones by samples. */
#include "core/fingerprint.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "core/file.h"

enum {
    WHOLE_FILE_BYTES = 64 << 20,
    WHOLE_SERIES_BYTES = 256 << 20, /* so that start-up does not grow with the number of files */
    END_BYTES = 256 << 10, /* has the header, or a zip's directory with each member's checksum */
    SAMPLES = 128,
    SAMPLE_BYTES = 4 << 10,
};

static weft_status add_block(weft_fingerprint *fingerprint, const weft_open_file *file,
                             int64_t offset, int64_t size, void *buffer) {
    WEFT_TRY(weft_file_read(file, offset, buffer, (size_t)size));
    fingerprint->number = weft_checksum(buffer, (size_t)size, fingerprint->number);
    return NULL;
}

static weft_status add_file(weft_arena *arena, weft_fingerprint *fingerprint, const char *path) {
    weft_open_file *file;
    struct stat facts;
    char *buffer;
    WEFT_TRY(weft_file_open(arena, path, &file));
    WEFT_TRY_NEW(arena, buffer, END_BYTES);
    if (fstat(file->descriptor, &facts))
        return weft_refuse("%s: %s", path, strerror(errno));
    int64_t size = facts.st_size;
    fingerprint->number = weft_checksum(&size, sizeof size, fingerprint->number);
    bool quick =
        size <= WHOLE_FILE_BYTES && fingerprint->bytes_read_whole + size <= WHOLE_SERIES_BYTES;
    if (quick || size <= 4 * (int64_t)END_BYTES) {
        fingerprint->bytes_read_whole += size;
        for (int64_t at = 0; at < size; at += END_BYTES)
            WEFT_TRY(add_block(fingerprint, file, at, size - at < END_BYTES ? size - at : END_BYTES,
                               buffer));
        return NULL;
    }
    WEFT_TRY(add_block(fingerprint, file, 0, END_BYTES, buffer));
    for (int i = 1; i < SAMPLES; i++)
        WEFT_TRY(add_block(fingerprint, file, size / SAMPLES * i, SAMPLE_BYTES, buffer));
    return add_block(fingerprint, file, size - END_BYTES, END_BYTES, buffer);
}

weft_status weft_fingerprint_add(weft_fingerprint *fingerprint, const char *path) {
    weft_arena arena = {0};
    weft_status status = add_file(&arena, fingerprint, path);
    weft_arena_release(&arena);
    return status;
}
