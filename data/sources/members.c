/* A file's members are narrowed by :MEMBER, given their short names, and narrowed by NAME=. */
#include "data/sources/members.h"

#include <fnmatch.h>

#include "core/spelling.h"
#include "core/table.h"
#include "ops/training/loss.h"

static const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Whether `name` is that very path, or a group above it. */
static bool leads_to(const char *name, const char *path) {
    size_t length = strlen(name);
    return !strncmp(name, path, length) && (!path[length] || path[length] == '/');
}

/* As with files, the name of an array or group that exists is never a pattern. */
static bool is_a_name(const char *pattern, weft_members members) {
    for (int i = 0; i < members.count; i++)
        if (leads_to(pattern, members.items[i].name))
            return true;
    return false;
}

/* The rest of the path below the group that the pattern matches, or `whole` if the pattern matches
 * all of it. NULL if it matches neither. */
static const char *name_below(const char *pattern, bool is_name, const char *path,
                              const char *whole) {
    if (!*pattern)
        return path;
    if (is_name ? !leads_to(pattern, path) : fnmatch(pattern, path, FNM_PATHNAME | FNM_LEADING_DIR))
        return NULL;
    const char *slash = strchr(path, '/');
    for (const char *at = pattern; slash && (at = strchr(at, '/')); at++)
        slash = strchr(slash + 1, '/');
    return slash ? slash + 1 : whole;
}

/* As the paths of a file with groups are listed: without a slash at either end. */
static const char *trim_slashes(weft_arena *arena, const char *path) {
    path += strspn(path, "/");
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    return weft_arena_printf(arena, "%.*s", (int)length, path);
}

static weft_status pick(weft_arena *arena, const weft_named_path *source, weft_members members,
                        weft_origin like, weft_origins *picked) {
    const char *wanted = source->member;
    const char *pattern = wanted && like.format->has_groups ? trim_slashes(arena, wanted) : wanted;
    WEFT_TRY_POINTER(pattern || !wanted);
    bool is_name = pattern && is_a_name(pattern, members);
    weft_guess guess = {.typed = pattern};
    for (int i = 0; i < members.count; i++) {
        like.member = members.items[i];
        const char *path = like.member.name, *whole = source->name ? source->name : last_part(path);
        like.name = pattern ? name_below(pattern, is_name, path, whole) : path;
        if (like.name)
            WEFT_TRY_APPEND(arena, picked->items, picked->count, like);
        else if (pattern)
            weft_guess_consider(&guess, path);
    }
    return picked->count || !wanted
               ? NULL
               : weft_refuse("has no array or group \"%s\"%s; it holds %d, such as \"%s\"", wanted,
                             WEFT_GUESS_TEXT(&guess), members.count, members.items->name);
}

/* The names that end in one short name. */
typedef struct namesakes {
    const char *first, *other;
    bool is_taken; /* by an array that is in no group */
} namesakes;

static weft_status find_namesakes(weft_arena *arena, weft_origins origins, weft_table *table) {
    for (int i = 0; i < origins.count; i++) {
        const char *name = origins.items[i].name, *last = last_part(name);
        namesakes *same = weft_table_find(table, last);
        if (!same) {
            WEFT_TRY_NEW(arena, same, 1);
            same->first = name;
            WEFT_TRY(weft_table_name(arena, table, last, same));
        }
        if (!same->other && strcmp(same->first, name) != 0)
            same->other = name;
        same->is_taken |= last == name;
    }
    return NULL;
}

static weft_status add_short_names(weft_arena *arena, weft_origins *origins) {
    weft_table table = {0};
    WEFT_TRY(find_namesakes(arena, *origins, &table));
    for (int i = 0, count = origins->count; i < count; i++) {
        weft_origin copy = origins->items[i];
        const namesakes *same = weft_table_find(&table, last_part(copy.name));
        if (same->is_taken)
            continue;
        copy.rival = strcmp(copy.name, same->first) ? same->first : same->other;
        copy.name = last_part(copy.name);
        copy.has_short_name = true;
        WEFT_TRY_APPEND(arena, origins->items, origins->count, copy);
    }
    return NULL;
}

static bool all_have_one_name(weft_origins origins) {
    for (int i = 1; i < origins.count; i++)
        if (strcmp(origins.items[i].name, origins.items->name) != 0)
            return false;
    return true;
}

static weft_status refuse_name(const char *name, weft_origins found, int count) {
    bool is_label = !strcmp(name, WEFT_LABEL_NAME); /* see weft_refuse_missing */
    weft_guess guess = {.typed = name};
    for (int i = 0; i < found.count && !is_label; i++)
        weft_guess_consider(&guess, found.items[i].name);
    return weft_refuse("holds %d arrays and none is \"%s\"%s; give the file without \"%s=\"%s",
                       count, name, WEFT_GUESS_TEXT(&guess), name,
                       is_label ? "" : ", or pick one, as in NAME=FILE:ARRAY");
}

weft_status weft_choose_members(weft_arena *arena, const weft_named_path *source,
                                weft_members members, weft_origin like, weft_origins *origins) {
    weft_origins found = {0};
    WEFT_TRY(pick(arena, source, members, like, &found));
    int count = found.count, before = origins->count;
    bool takes_all = !source->name || all_have_one_name(found);
    if (like.format->has_groups && !(source->name && takes_all))
        WEFT_TRY(add_short_names(arena, &found));
    for (int i = 0; i < found.count; i++) {
        weft_origin origin = found.items[i];
        if (!takes_all && strcmp(origin.name, source->name) != 0)
            continue;
        if (source->name) {
            origin.name = source->name;
            origin.has_short_name = false;
        }
        WEFT_TRY_APPEND(arena, origins->items, origins->count, origin);
    }
    return origins->count > before || takes_all ? NULL : refuse_name(source->name, found, count);
}
