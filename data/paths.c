/* Splitting NAME=FILE, and expanding patterns. */
#include "data/paths.h"

#include <errno.h>
#include <glob.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "data/advice.h"

static weft_status add_path(weft_arena *arena, const char *name, const char *path,
                            weft_named_paths *paths) {
    if (paths->count == WEFT_MAX_DATA_FILES)
        return weft_refuse("%s: is past the limit of %d data files; join them into larger ones",
                           path, WEFT_MAX_DATA_FILES);
    struct stat facts;
    if (!stat(path, &facts) && S_ISDIR(facts.st_mode))
        return weft_refuse_folder(arena, name, path);
    char *copy = weft_arena_string(arena, path);
    WEFT_TRY_POINTER(copy);
    WEFT_TRY_APPEND(arena, paths->items, paths->count, (weft_named_path){name, copy});
    return NULL;
}

/* part2 comes before part10, and no locale has a say, so all ranks agree. */
static int compare_paths(const void *a, const void *b) {
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* Adds nothing if there is no such file. */
static weft_status add_matches(weft_arena *arena, const char *name, const char *pattern,
                               weft_named_paths *paths) {
    struct stat facts;
    bool exists = !stat(pattern, &facts);
    if (exists || errno == EACCES)
        return add_path(arena, name, pattern, paths);
    glob_t found = {0};
    int code = glob(pattern, GLOB_NOSORT, NULL, &found);
    weft_status status = code == GLOB_NOSPACE ? weft_out_of_memory() : NULL;
    if (!code)
        qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_paths);
    for (size_t i = 0; !code && !status && i < found.gl_pathc; i++)
        status = add_path(arena, name, found.gl_pathv[i], paths);
    globfree(&found);
    return status;
}

/* Names and paths may both hold '=', so the files that exist decide where a source is split. */
static weft_status add_source(weft_arena *arena, const char *source, weft_named_paths *paths) {
    int before = paths->count;
    const char *first = strchr(source, '=');
    WEFT_TRY(add_matches(arena, NULL, source, paths));
    for (const char *sign = first; sign && paths->count == before; sign = strchr(sign + 1, '=')) {
        char *name = weft_arena_printf(arena, "%.*s", (int)(sign - source), source);
        WEFT_TRY_POINTER(name);
        WEFT_TRY(add_matches(arena, *name ? name : NULL, sign + 1, paths));
    }
    if (paths->count > before)
        return NULL;
    if (!first)
        return weft_refuse("%s: No such file or directory", source);
    return weft_refuse("%s: No such file or directory (nor is there a file \"%s\")%s", first + 1,
                       source,
                       first[1] == '~' ? "; a shell may leave ~ alone there: write $HOME" : "");
}

weft_status weft_expand_sources(weft_arena *arena, const char *const *sources, int count,
                                weft_named_paths *paths) {
    *paths = (weft_named_paths){0};
    for (int i = 0; i < count; i++)
        WEFT_TRY(add_source(arena, sources[i], paths));
    return NULL;
}
