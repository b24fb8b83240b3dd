/* From sources as the user gives them to the files that they stand for. */
#ifndef WEFT_DATA_SOURCES_PATHS_H
#define WEFT_DATA_SOURCES_PATHS_H

#include "core/arena.h"
#include "weft/weft.h"

/* Each stays mapped, and Linux lets a process have 65,530 mappings. */
#define WEFT_MAX_DATA_FILES 50000

/* A file or a folder, from [NAME=]PATH[:MEMBER]. */
typedef struct weft_named_path {
    const char *name; /* or NULL */
    const char *path;
    const char *member;  /* or NULL */
    const char *pattern; /* PATH as it was given; NULL for a folder's file */
    bool is_folder;
} weft_named_path;

typedef struct weft_named_paths {
    weft_named_path *items;
    int count;
} weft_named_paths;

/* A PATH that does not exist may be a shell's pattern, whose matches come in the order of the
 * numbers in their names. The arena owns the strings, but for the patterns, which may
 * be the sources' own. */
WEFT_CHECKED weft_status weft_expand_sources(weft_arena *arena, weft_strings sources,
                                             weft_named_paths *paths);

/* Refuses a file past the limit. */
WEFT_CHECKED weft_status weft_add_path(weft_arena *arena, weft_named_path path,
                                       weft_named_paths *paths);

#endif
