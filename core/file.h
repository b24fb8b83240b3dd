/* Reading files, mapped or in parts, and writing files that are whole or absent. */
#ifndef WEFT_CORE_FILE_H
#define WEFT_CORE_FILE_H

#include <stdbool.h>

#include "core/arena.h"
#include "core/bytes.h"

/* How the text starts that Git leaves in place of a large file that has not been fetched. */
#define WEFT_LFS_POINTER "version https://git-lfs"

/* weft_mapping_open, for a file that is parsed at once and not checked for changes. */
WEFT_CHECKED weft_status weft_file_map(weft_arena *arena, const char *path, weft_bytes *bytes);

/* Lets the pages of these bytes of a mapped file stop being resident. They can be read again. */
void weft_file_forget(const void *mapped, size_t size);

/* Starts to read them from disk, without their neighbours, and does not wait. */
void weft_file_expect(const void *mapped, size_t size);

/* A file that is read in parts, none of which stays resident. The arena closes it, and every
 * error names the path, which is borrowed. A refusal means that the file is absent or too short.
 * Any other error of the system, such as ESTALE or EIO, is a failure: it says nothing about the
 * file's contents. */
typedef struct weft_open_file {
    const char *path;
    int descriptor;
} weft_open_file;

WEFT_CHECKED weft_status weft_file_open(weft_arena *arena, const char *path, weft_open_file **file);
WEFT_CHECKED weft_status weft_file_read(const weft_open_file *file, int64_t offset, void *data,
                                        size_t size);

WEFT_CHECKED weft_status weft_file_read_all(weft_arena *arena, const char *path, weft_bytes *bytes);

/* Copies the bytes to a file that is on no disk, and has this path until the arena is released. */
WEFT_CHECKED weft_status weft_file_in_memory(weft_arena *arena, weft_bytes bytes,
                                             const char **path);

/* Fails where the system cannot tell, as on ESTALE. */
WEFT_CHECKED weft_status weft_path_exists(const char *path, bool *exists);

/* Makes a folder with its parents, unless it exists. */
WEFT_CHECKED weft_status weft_make_folders(weft_arena *arena, const char *folder);

/* A file that is absent is no error. */
WEFT_CHECKED weft_status weft_file_remove(const char *path);

/* Whether both paths exist and lead to one file. */
bool weft_same_file(const char *a, const char *b);

/* Puts a file, or the names in a folder, on disk. Sets errno if it cannot. */
bool weft_sync_path(const char *path);

/* A file that is written beside its path, with a temporary name or none. Releasing the arena
 * removes it, unless it was committed. Every error names the path. */
typedef struct weft_new_file weft_new_file;

WEFT_CHECKED weft_status weft_file_create(weft_arena *arena, const char *path,
                                          weft_new_file **file);
WEFT_CHECKED weft_status weft_file_write(weft_new_file *file, const void *data, size_t size);

/* These three are for a file that is written out of order, and not by weft_file_write. Reserving
 * gives it that size, and takes the disk space at once where the file system can. */
WEFT_CHECKED weft_status weft_file_reserve(weft_new_file *file, int64_t size);
WEFT_CHECKED weft_status weft_file_write_at(weft_new_file *file, int64_t offset, const void *data,
                                            size_t size);
WEFT_CHECKED weft_status weft_file_read_back(weft_new_file *file, int64_t offset, void *data,
                                             size_t size);

/* Syncs the file and renames it onto its path. */
WEFT_CHECKED weft_status weft_file_commit(weft_new_file *file);

#endif
