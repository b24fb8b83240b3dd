/* Splitting NAME=PATH:MEMBER, and expanding patterns. */
#include "data/sources/paths.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

weft_status weft_add_path(weft_arena *arena, weft_named_path path, weft_named_paths *paths) {
    if (paths->count == WEFT_MAX_DATA_FILES)
        return weft_refuse("%s: is past the limit of %d data files; join them into larger ones",
                           path.path, WEFT_MAX_DATA_FILES);
    WEFT_TRY_APPEND(arena, paths->items, paths->count, path);
    return NULL;
}

static weft_status add_match(weft_arena *arena, weft_named_path source, const char *path,
                             weft_named_paths *paths) {
    struct stat facts;
    source.is_folder = !stat(path, &facts) && S_ISDIR(facts.st_mode);
    WEFT_TRY_POINTER(source.path = weft_arena_string(arena, path));
    return weft_add_path(arena, source, paths);
}

/* part2 comes before part10, and no locale has a say, so all ranks agree. */
static int compare_paths(const void *a, const void *b) {
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* Adds nothing if there is no such file. */
static weft_status add_matches(weft_arena *arena, weft_named_path source, weft_named_paths *paths) {
    struct stat facts;
    source.pattern = source.path;
    bool exists = !stat(source.path, &facts);
    if (exists || errno == EACCES)
        return add_match(arena, source, source.path, paths);
    glob_t found = {0};
    int code = glob(source.path, GLOB_NOSORT, NULL, &found);
    weft_status status = code == GLOB_NOSPACE ? weft_out_of_memory() : NULL;
    if (!code)
        qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_paths);
    for (size_t i = 0; !code && !status && i < found.gl_pathc; i++)
        status = add_match(arena, source, found.gl_pathv[i], paths);
    globfree(&found);
    return status;
}

/* Adds nothing if no split of [NAME=]PATH gives a file. `member` may be NULL. */
static weft_status add_named(weft_arena *arena, const char *text, const char *member,
                             weft_named_paths *paths) {
    int before = paths->count;
    WEFT_TRY(add_matches(arena, (weft_named_path){.path = text, .member = member}, paths));
    for (const char *sign = strchr(text, '='); sign && paths->count == before;
         sign = strchr(sign + 1, '=')) {
        char *name = weft_arena_printf(arena, "%.*s", (int)(sign - text), text);
        WEFT_TRY_POINTER(name);
        WEFT_TRY(add_matches(
            arena, (weft_named_path){*name ? name : NULL, sign + 1, .member = member}, paths));
    }
    return NULL;
}

/* Names, paths and members may all hold '=' and ':', so the files that exist decide where a source
 * is split. The shortest member wins: images:0=images/a.npy picks nothing from the folder images.
 */
static weft_status add_source(weft_arena *arena, const char *source, weft_named_paths *paths) {
    int before = paths->count;
    const char *first = strchr(source, '=');
    WEFT_TRY(add_named(arena, source, NULL, paths));
    for (int at = (int)strlen(source) - 2; at > 0 && paths->count == before; at--) {
        if (source[at] != ':')
            continue;
        char *text = weft_arena_printf(arena, "%.*s", at, source);
        char *member = weft_arena_string(arena, source + at + 1);
        WEFT_TRY_POINTER(text && member);
        WEFT_TRY(add_named(arena, text, member, paths));
    }
    if (paths->count > before)
        return NULL;
    if (!first)
        return weft_refuse("%s: No such file or directory", source);
    return weft_refuse("%s: No such file or directory (nor is there a file \"%s\")%s", first + 1,
                       source,
                       first[1] == '~' ? "; a shell may leave ~ alone there: write $HOME" : "");
}

weft_status weft_expand_sources(weft_arena *arena, weft_strings sources, weft_named_paths *paths) {
    *paths = (weft_named_paths){0};
    for (int i = 0; i < sources.count; i++)
        WEFT_TRY(add_source(arena, sources.items[i], paths));
    return NULL;
}
