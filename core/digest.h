/* A checksum of every byte of a series of files, which is taken a stretch at a time. A fingerprint
 * is known at once but only samples a large file; this catches up as a run goes on. Checkpoints
 * store these numbers, so how they are found is part of that format. */
#ifndef WEFT_CORE_DIGEST_H
#define WEFT_CORE_DIGEST_H

#include "core/file.h"
#include "core/mapping.h"

typedef struct weft_mappings {
    weft_mapping **items;
    int count;
} weft_mappings;

/* Starts as {0}. */
typedef struct weft_digest {
    int64_t bytes; /* how much of the files, laid end to end, the checksum covers */
    uint64_t checksum;
    uint64_t stamp; /* weft_digest_stamp of the files that were read */
} weft_digest;

/* Covers more of the files: up to `until` bytes, which an earlier digest gave or is INT64_MAX, or
 * until weft_now passes the deadline. It stops at a file that has changed since it was mapped.
 * Returns false if it stopped for the deadline. */
bool weft_digest_extend(weft_digest *digest, weft_mappings files, int64_t until, double deadline);

/* Equal stamps mean the very same files, untouched. A copy of a file has another stamp. */
uint64_t weft_digest_stamp(weft_mappings files);

#endif
