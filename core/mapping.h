/* Files that are mapped read-only, and noticing that they have changed underneath.
 *
 * A read past the end of a file that was cut short, or one that the disk fails, raises SIGBUS. Here
 * such a read gives zeros and marks the mapping. So check a mapping after reading from it, and
 * before anything lasting is made of what was read. */
#ifndef WEFT_CORE_MAPPING_H
#define WEFT_CORE_MAPPING_H

#include "core/arena.h"
#include "core/bytes.h"

typedef struct weft_mapping {
    const char *path;
    const char *real_path; /* which no change of a link or of the working folder affects */
    weft_bytes bytes;
    uint64_t stamp; /* a checksum of the file's inode number and times, when it was opened */
} weft_mapping;

/* Maps a regular file until the arena is released. A refusal names the path. */
WEFT_CHECKED weft_status weft_mapping_open(weft_arena *arena, const char *path,
                                           weft_mapping **mapping);

/* Fails, naming the path, if a read has failed or the file has been written to. A file that was
 * removed or replaced by another lives on in its mapping, and passes. One system call.
 *
 * Unless it is NULL, *in_doubt says whether only the file's status has changed since the last
 * check. That is what chmod leaves, but also a writer that puts the modification time back. */
WEFT_CHECKED weft_status weft_mapping_check(weft_mapping *mapping, bool *in_doubt);

/* Whether the real path still leads to the file that is mapped. */
bool weft_mapping_is_at_its_path(const weft_mapping *mapping);

/* How many reads of any mapping have failed in this process. No system call. */
int weft_mapping_faults(void);

#endif
