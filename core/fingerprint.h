/* Telling whether files are the ones that were seen before. Checkpoints store these
 * numbers, so how they are found is part of that format. */
#ifndef WEFT_CORE_FINGERPRINT_H
#define WEFT_CORE_FINGERPRINT_H

#include "core/arena.h"
#include "core/checksum.h"

/* Of a series of files. Starts as {0}. */
typedef struct weft_fingerprint {
    uint64_t number;
    int64_t bytes_read_whole;
} weft_fingerprint;

/* Adds a file: all of it if that is quick, and otherwise its size, its two ends and blocks sampled
 * between them. Neither its path nor its date counts. */
WEFT_CHECKED weft_status weft_fingerprint_add(weft_fingerprint *fingerprint, const char *path);

#endif
