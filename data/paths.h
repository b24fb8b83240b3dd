/* From sources as the user gives them to the files that they stand for. */
#ifndef WEFT_DATA_PATHS_H
#define WEFT_DATA_PATHS_H

#include "core/arena.h"

/* Each stays mapped, and Linux lets a process have 65,530 mappings. */
#define WEFT_MAX_DATA_FILES 50000

typedef struct weft_named_path {
    const char *name; /* the NAME of NAME=FILE, or NULL */
    const char *path;
} weft_named_path;

typedef struct weft_named_paths {
    weft_named_path *items;
    int count;
} weft_named_paths;

/* A FILE that does not exist may be a shell's pattern, whose matches come in the order of the
 * numbers in their names. The arena owns the strings, and no two paths are the same pointer. */
WEFT_CHECKED weft_status weft_expand_sources(weft_arena *arena, const char *const *sources,
                                             int count, weft_named_paths *paths);

#endif
