/* Listing a folder's arrays, by its prepared.json or by its files. */
#include "data/sources/folder.h"

#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

#include "core/shell.h"
#include "data/sources/origin.h"

#define RECORD_FILE "prepared.json"
#define ARRAY_ENDING ".npy"

enum {
    NEWEST_VERSION = 1
};

static const char *path_in(weft_arena *arena, const char *folder, const char *name,
                           const char *ending) {
    bool has_slash = folder[strlen(folder) - 1] == '/';
    return weft_arena_printf(arena, "%s%s%s%s", folder, has_slash ? "" : "/", name, ending);
}

static weft_status add_array(weft_arena *arena, const char *folder, const char *name,
                             const weft_prepared_array *prepared, weft_folder_arrays *arrays) {
    const char *path = name ? path_in(arena, folder, name, ARRAY_ENDING) : NULL;
    WEFT_TRY_POINTER(path);
    WEFT_TRY_APPEND(arena, arrays->items, arrays->count, (weft_folder_array){name, path, prepared});
    return NULL;
}

/* ---- A prepared folder ---- */

static void release_json(void *json) {
    json_decref(json);
}

static void release_text(void *text) {
    free(text);
}

/* Each item as JSON text, which is how messages show it too. */
static weft_status read_list(weft_arena *arena, const json_t *list, weft_strings *strings) {
    const char **items;
    int count = (int)json_array_size(list);
    WEFT_TRY_NEW(arena, items, count);
    for (int i = 0; i < count; i++) {
        char *text = json_dumps(json_array_get(list, (size_t)i), JSON_ENCODE_ANY);
        WEFT_TRY_POINTER(items[i] = text);
        WEFT_TRY(weft_arena_defer(arena, release_text, text));
    }
    *strings = (weft_strings){items, count};
    return NULL;
}

/* The record has those of a single column as the array's own. */
static weft_status read_column_classes(weft_arena *arena, const json_t *record,
                                       weft_prepared_array *prepared) {
    const json_t *columns = json_object_get(record, "columns");
    const json_t *by_column = json_object_get(record, "column_classes");
    WEFT_TRY_NEW(arena, prepared->column_classes, prepared->columns.count);
    for (int i = 0; i < prepared->columns.count; i++) {
        const json_t *own =
            json_object_get(by_column, json_string_value(json_array_get(columns, (size_t)i)));
        prepared->column_classes[i] = prepared->classes;
        if (own)
            WEFT_TRY(read_list(arena, own, &prepared->column_classes[i]));
    }
    return NULL;
}

static weft_status add_prepared(weft_arena *arena, const char *folder, const char *name,
                                const json_t *record, weft_folder_arrays *arrays) {
    weft_prepared_array *prepared;
    WEFT_TRY_NEW(arena, prepared, 1);
    prepared->folder = folder;
    WEFT_TRY(read_list(arena, json_object_get(record, "columns"), &prepared->columns));
    WEFT_TRY(read_list(arena, json_object_get(record, "classes"), &prepared->classes));
    WEFT_TRY(read_column_classes(arena, record, prepared));
    WEFT_TRY(add_array(arena, folder, name, prepared, arrays));
    const char *offsets = weft_arena_printf(arena, "%s" WEFT_OFFSETS_ENDING, name);
    WEFT_TRY(add_array(arena, folder, offsets, NULL, arrays));
    bool is_ragged;
    WEFT_TRY(weft_path_exists(arrays->items[arrays->count - 1].path, &is_ragged));
    arrays->count -= !is_ragged && !json_is_true(json_object_get(record, "ragged"));
    return NULL;
}

static weft_status list_prepared(weft_arena *arena, const char *folder, const char *path,
                                 weft_folder_arrays *arrays) {
    json_error_t error;
    json_t *root = json_load_file(path, JSON_ALLOW_NUL, &error);
    if (!root)
        return weft_refuse("%s: cannot be read (%s); run `weft prepare` again", path, error.text);
    WEFT_TRY(weft_arena_defer(arena, release_json, root));
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    json_t *listed = json_object_get(root, "arrays"), *record;
    if (version > NEWEST_VERSION)
        return weft_refuse("%s: has version %" JSON_INTEGER_FORMAT ", but this weft reads up to "
                           "%d; upgrade weft, or prepare the data with this one",
                           path, version, NEWEST_VERSION);
    if (version < 1 || !json_object_size(listed))
        return weft_refuse("%s: lacks its \"version\" or its \"arrays\"; run `weft prepare` again",
                           path);
    const char *name;
    json_object_foreach(listed, name, record)
        WEFT_TRY(add_prepared(arena, folder, name, record, arrays));
    return NULL;
}

/* ---- A plain folder ---- */

static int is_array_file(const struct dirent *entry) {
    const char *ending = strrchr(entry->d_name, '.');
    return *entry->d_name != '.' && ending && !strcmp(ending, ARRAY_ENDING);
}

static weft_status list_plain(weft_arena *arena, const char *folder, weft_folder_arrays *arrays) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_array_file, versionsort);
    if (count < 0)
        return weft_refuse("%s: %s", folder, strerror(errno));
    weft_status status = NULL;
    for (int i = 0; i < count; i++) {
        const char *file = entries[i]->d_name;
        int length = (int)(strlen(file) - strlen(ARRAY_ENDING));
        if (!status)
            status = add_array(arena, folder, weft_arena_printf(arena, "%.*s", length, file), NULL,
                               arrays);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

/* ---- Either ---- */

/* The name of the only array, apart from its offsets; or NULL. */
static const char *only_array(weft_folder_arrays all) {
    const weft_folder_array *first = all.items, *last = all.items + all.count - 1;
    return all.count > 2                                                     ? NULL
           : first == last || weft_names_offsets_of(last->name, first->name) ? first->name
           : weft_names_offsets_of(first->name, last->name)                  ? last->name
                                                                             : NULL;
}

/* Keeps one array and its offsets. */
static weft_status keep_one(weft_arena *arena, const char *wanted, const char *name,
                            weft_folder_arrays *arrays) {
    int kept = 0;
    for (int i = 0; i < arrays->count; i++) {
        weft_folder_array array = arrays->items[i];
        bool is_offsets = weft_names_offsets_of(array.name, wanted);
        if (!is_offsets && strcmp(array.name, wanted) != 0)
            continue;
        array.name = weft_arena_printf(arena, "%s%s", name, is_offsets ? WEFT_OFFSETS_ENDING : "");
        WEFT_TRY_POINTER(array.name);
        arrays->items[kept++] = array;
    }
    arrays->count = kept;
    return NULL;
}

weft_status weft_list_folder(weft_arena *arena, const weft_named_path *source,
                             weft_folder_arrays *arrays) {
    const char *folder = source->path, *record = path_in(arena, folder, RECORD_FILE, "");
    WEFT_TRY_POINTER(record);
    bool is_prepared;
    *arrays = (weft_folder_arrays){0};
    WEFT_TRY(weft_path_exists(record, &is_prepared));
    WEFT_TRY(is_prepared ? list_prepared(arena, folder, record, arrays)
                         : list_plain(arena, folder, arrays));
    if (!arrays->count || !(source->name || source->member))
        return NULL;
    const char *example = arrays->items->name;
    const char *wanted = source->member ? source->member : only_array(*arrays);
    wanted = wanted ? wanted : source->name;
    WEFT_TRY(keep_one(arena, wanted, source->name ? source->name : wanted, arrays));
    return arrays->count || !(is_prepared || source->member)
               ? NULL
               : weft_refuse("%s: has no array \"%s\"; give the folder alone, or pick one of its "
                             "arrays, as in NAME=%s:%s",
                             folder, wanted, folder, example);
}

/* ---- Comparing two prepared folders ---- */

typedef struct comparison {
    weft_arena *arena;
    const char *name, *first_folder, *other_folder;
} comparison;

/* `item` is what the lists hold. */
static weft_status check_lists(const comparison *c, const char *item, weft_strings first,
                               weft_strings other) {
    int at = 0;
    while (at < first.count && at < other.count && !strcmp(first.items[at], other.items[at]))
        at++;
    if (at == first.count && at == other.count)
        return NULL;
    const char *like = weft_shell_word(c->arena, c->first_folder);
    WEFT_TRY_POINTER(like && item);
    return weft_refuse("%s: %s %d of \"%s\" is %s, but %s in %s; prepare both alike, with: "
                       "weft prepare SOURCE --like %s --out DIR",
                       c->other_folder, item, at, c->name,
                       at < other.count ? other.items[at] : "absent",
                       at < first.count ? first.items[at] : "absent", c->first_folder, like);
}

weft_status weft_check_prepared_alike(weft_arena *arena, const char *name,
                                      const weft_prepared_array *first,
                                      const weft_prepared_array *other) {
    if (!first || !other)
        return NULL;
    comparison c = {arena, name, first->folder, other->folder};
    if (first->classes.count && other->classes.count)
        WEFT_TRY(check_lists(&c, "class", first->classes, other->classes));
    if (!first->columns.count || !other->columns.count)
        return NULL;
    WEFT_TRY(check_lists(&c, "column", first->columns, other->columns));
    for (int i = 0; i < first->columns.count; i++)
        WEFT_TRY(check_lists(
            &c, weft_arena_printf(arena, "in the column %s, class", first->columns.items[i]),
            first->column_classes[i], other->column_classes[i]));
    return NULL;
}
