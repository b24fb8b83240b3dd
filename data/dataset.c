/* Opening sources, and joining the arrays that they give under one name. */
#include "data/dataset.h"

#include <string.h>

#include "core/file.h"
#include "core/fingerprint.h"
#include "core/spelling.h"
#include "core/table.h"
#include "data/advice.h"
#include "data/format.h"
#include "data/paths.h"
#include "ops/training/loss.h"

enum {
    MOST_NAMES_LISTED = 20
};

typedef struct origin {
    const char *path;
    const weft_format *format;
    weft_member member;
    bool named_by_user;
    weft_watched_file *file;
} origin;

/* All that the sources give under one name. */
typedef struct entry {
    const char *name;
    origin *origins;
    int origin_count;
    bool wanted;
    const weft_array *array; /* once it has been asked for */
} entry;

struct weft_dataset {
    weft_arena *arena;
    weft_table by_name;
    entry **entries;
    int count;
    weft_data_file *files;
    const char **file_names; /* the NAME of NAME=FILE, or "" */
    int file_count, fingerprinted;
    weft_fingerprint fingerprint;
    weft_file_watch watch;
    weft_mappings mappings;
    weft_effort effort;
    const char **wanted; /* names that will be asked for, present or not */
    int wanted_count;
};

static weft_status add_origin(weft_dataset *dataset, const char *name, origin found) {
    weft_arena *arena = dataset->arena;
    entry *named = weft_table_find(&dataset->by_name, name);
    if (!named) {
        WEFT_TRY_NEW(arena, named, 1);
        named->name = name;
        WEFT_TRY(weft_table_name(arena, &dataset->by_name, name, named));
        WEFT_TRY_APPEND(arena, dataset->entries, dataset->count, named);
    }
    if (named->origin_count && named->origins[named->origin_count - 1].path == found.path)
        return weft_refuse("%s: holds two arrays named \"%s\"; save it again", found.path, name);
    found.member.effort = &dataset->effort;
    WEFT_TRY_APPEND(arena, named->origins, named->origin_count, found);
    return NULL;
}

/* NAME=FILE takes the file's only array, or else the one of that name. */
static weft_status choose_member(const char *name, weft_members *members) {
    weft_guess guess = {.typed = name};
    for (int i = 0; i < members->count; i++) {
        if (members->count == 1 || !strcmp(members->items[i].name, name)) {
            *members = (weft_members){&members->items[i], 1};
            return NULL;
        }
        if (strcmp(name, WEFT_LABEL_NAME) != 0) /* see refuse_missing */
            weft_guess_consider(&guess, members->items[i].name);
    }
    return weft_refuse("holds %d arrays and none is \"%s\"%s; give the file without \"%s=\"%s",
                       members->count, name, WEFT_GUESS_TEXT(&guess), name,
                       strcmp(name, WEFT_LABEL_NAME) ? ", or save one under that name" : "");
}

/* `name` may be NULL. */
static weft_status add_file(weft_dataset *dataset, const char *name, const char *path) {
    weft_watched_file *watched = &dataset->watch.files[dataset->watch.count];
    WEFT_TRY(weft_mapping_open(dataset->arena, path, &watched->mapping));
    watched->was_read = true;
    dataset->watch.count++;
    WEFT_TRY_APPEND(dataset->arena, dataset->mappings.items, dataset->mappings.count,
                    watched->mapping);
    weft_bytes file = watched->mapping->bytes;
    const weft_format *format;
    WEFT_TRY(weft_format_open(dataset->arena, &dataset->effort, path, &file, &format));
    dataset->file_names[dataset->file_count] = name ? name : "";
    dataset->files[dataset->file_count++].path = path;
    if (!format->list && !name)
        return weft_refuse("%s: holds a single array; give it as NAME=%s, where NAME "
                           "is an input of the model, or label",
                           path, path);
    if (!format->list)
        return add_origin(dataset, name,
                          (origin){path, format, {.name = name, .bytes = file}, true, watched});
    weft_members members = {0};
    WEFT_TRY(weft_within(format->list(dataset->arena, file, &members), "%s", path));
    if (!members.count)
        return weft_refuse("%s: holds no arrays; save it again", path);
    if (name)
        WEFT_TRY(weft_within(choose_member(name, &members), "%s", path));
    for (int i = 0; i < members.count; i++)
        WEFT_TRY(add_origin(dataset, name ? name : members.items[i].name,
                            (origin){path, format, members.items[i], name != NULL, watched}));
    return NULL;
}

weft_status weft_dataset_open(weft_arena *arena, const char *const *sources, int count,
                              weft_dataset **dataset) {
    weft_named_paths paths;
    WEFT_TRY(weft_expand_sources(arena, sources, count, &paths));
    WEFT_TRY_NEW(arena, *dataset, 1);
    (*dataset)->arena = arena;
    WEFT_TRY_NEW(arena, (*dataset)->files, paths.count);
    WEFT_TRY_NEW(arena, (*dataset)->file_names, paths.count);
    WEFT_TRY_NEW(arena, (*dataset)->watch.files, paths.count);
    for (int i = 0; i < paths.count; i++)
        WEFT_TRY(add_file(*dataset, paths.items[i].name, paths.items[i].path));
    return NULL;
}

/* Without axes of size one, which do not change how a row lies in memory. */
static weft_shape shape_of_row(weft_shape shape) {
    shape.dims[0] = 1;
    return weft_shape_squeezed(&shape);
}

static weft_status join(weft_array *array, weft_array_part *part) {
    weft_shape expected = shape_of_row(array->shape), found = shape_of_row(part->shape);
    if (!array->shape.rank || !part->shape.rank || !weft_shape_equal(&expected, &found))
        return weft_refuse("%s: \"%s\" has shape %s, but %s in %s; to be joined, they may differ "
                           "only in their number of rows",
                           part->path, array->name, WEFT_SHAPE_TEXT(&part->shape),
                           WEFT_SHAPE_TEXT(&array->parts[0].shape), array->path);
    part->first_row = array->shape.dims[0];
    array->shape.dims[0] += part->shape.dims[0];
    return weft_within(weft_shape_check(&array->shape), "%s: \"%s\"", part->path, array->name);
}

/* Applies the limit on inflated data before any part of the array is inflated. */
static weft_status check_inflation(weft_effort effort, const entry *named) {
    for (const origin *from = named->origins; from < named->origins + named->origin_count; from++) {
        WEFT_TRY(weft_within(weft_check_inflation(&effort, from->member.inflated), "%s: \"%s\"",
                             from->path, from->member.name));
        effort.inflated += from->member.inflated;
    }
    return NULL;
}

static void note_reading(weft_watched_file *file, weft_array_part *part) {
    weft_bytes mapped = file->mapping->bytes;
    bool is_mapped = (uintptr_t)part->data - (uintptr_t)mapped.data < mapped.size;
    file->was_read = true;
    file->feeds_batches |= is_mapped;
    if (!is_mapped) /* gzip's own CRC has covered it */
        part->unverified.size = 0;
}

static weft_status decode(weft_dataset *dataset, entry *named) {
    weft_arena *arena = dataset->arena;
    weft_array *array;
    WEFT_TRY_NEW(arena, array, 1);
    *array = (weft_array){.name = named->name,
                          .path = named->origins[0].path,
                          .part_count = named->origin_count,
                          .watch = &dataset->watch};
    WEFT_TRY_NEW(arena, array->parts, array->part_count);
    for (int i = 0; i < array->part_count; i++) {
        const origin *from = &named->origins[i];
        weft_array_part *part = &array->parts[i];
        part->path = from->path;
        WEFT_TRY(weft_within(from->format->decode(arena, &from->member, part), "%s: \"%s\"",
                             from->path, from->member.name));
        note_reading(from->file, part);
        if (i == 0)
            array->shape = part->shape;
        else
            WEFT_TRY(join(array, part));
    }
    named->array = array;
    return NULL;
}

static weft_status read_entry(weft_dataset *dataset, entry *named) {
    if (named->array)
        return NULL;
    WEFT_TRY(check_inflation(dataset->effort, named));
    return decode(dataset, named);
}

/* NULL if it cannot be read, which is no concern of a message about another array. */
static const weft_array *try_to_read(weft_dataset *dataset, entry *named) {
    weft_status_free(read_entry(dataset, named));
    return named->array;
}

/* Refuses if an array repeats the ids of an input. *ids is an input that could be a sequence's. */
static weft_status refuse_unshifted(weft_dataset *dataset, const weft_array **ids) {
    for (int i = 0; i < dataset->wanted_count; i++) {
        entry *input = weft_table_find(&dataset->by_name, dataset->wanted[i]);
        if (!input || !try_to_read(dataset, input) || !weft_may_be_token_ids(input->array))
            continue;
        if (!*ids && input->array->parts->dtype != WEFT_U8) /* bytes are mostly pixels */
            *ids = input->array;
        for (int k = 0; k < dataset->count; k++) {
            entry *other = dataset->entries[k];
            if (other != input && try_to_read(dataset, other) &&
                weft_repeats_token_ids(other->array, input->array))
                return weft_refuse(
                    "%s: the data has no array \"" WEFT_LABEL_NAME "\", and "
                    "\"%s\" cannot serve as that, since it repeats \"%s\"; " WEFT_SHIFT_TARGETS,
                    other->array->path, other->name, input->name, other->name);
        }
    }
    return NULL;
}

/* A causal language model shifts its "labels" by itself, and weft's loss does not. Renaming them
 * would teach the model to copy its input. */
static weft_status refuse_missing(weft_dataset *dataset, const char *name) {
    const weft_array *ids = NULL;
    if (!strcmp(name, WEFT_LABEL_NAME))
        WEFT_TRY(refuse_unshifted(dataset, &ids));
    const char *shift =
        ids ? weft_arena_printf(dataset->arena, "; " WEFT_SHIFT_TARGETS, ids->name) : "";
    WEFT_TRY_POINTER(shift);
    const char *names = dataset->count ? "" : "nothing";
    const char *more = dataset->count > MOST_NAMES_LISTED ? " and more" : "";
    for (int i = 0; i < dataset->count && i < MOST_NAMES_LISTED; i++)
        WEFT_TRY_POINTER(names = weft_arena_printf(dataset->arena, "%s%s\"%s\"", names,
                                                   i ? ", " : "", dataset->entries[i]->name));
    weft_guess guess = {.typed = name};
    for (int i = 0; i < dataset->count; i++)
        if (!dataset->entries[i]->wanted)
            weft_guess_consider(&guess, dataset->entries[i]->name);
    const entry *near = guess.meant ? weft_table_find(&dataset->by_name, guess.meant) : NULL;
    if (near)
        return weft_refuse("%s: the data has no array \"%s\"; it holds %s%s (did you mean \"%s\" "
                           "for \"%s\"?); rename it",
                           near->origins[0].path, name, names, more, name, near->name);
    return weft_refuse("%s: the data has no array \"%s\"; it holds %s%s; save one under that name, "
                       "or give a file of one array as %s=FILE%s",
                       dataset->count ? dataset->entries[0]->origins[0].path : "--data", name,
                       names, more, name, shift);
}

weft_status weft_dataset_want(weft_dataset *dataset, const char *name) {
    entry *named = weft_table_find(&dataset->by_name, name);
    if (named)
        named->wanted = true;
    WEFT_TRY_APPEND(dataset->arena, dataset->wanted, dataset->wanted_count, name);
    return NULL;
}

bool weft_dataset_has(const weft_dataset *dataset, const char *name) {
    return weft_table_find(&dataset->by_name, name) != NULL;
}

weft_status weft_dataset_files(weft_dataset *dataset, const weft_data_file **files, int *count) {
    weft_fingerprint *so_far = &dataset->fingerprint;
    for (; dataset->fingerprinted < dataset->file_count; dataset->fingerprinted++) {
        weft_data_file *file = &dataset->files[dataset->fingerprinted];
        const char *name = dataset->file_names[dataset->fingerprinted];
        weft_watched_file *watched = &dataset->watch.files[dataset->fingerprinted];
        watched->before = *so_far;
        WEFT_TRY(weft_fingerprint_add(so_far, file->path));
        watched->after = *so_far;
        watched->was_read = watched->fingerprinted = true;
        file->fingerprint = so_far->number = weft_checksum(name, strlen(name), so_far->number);
    }
    *files = dataset->files;
    *count = dataset->file_count;
    return NULL;
}

weft_status weft_dataset_check_unchanged(weft_dataset *dataset) {
    return dataset ? weft_data_check_unchanged(&dataset->watch) : NULL;
}

weft_status weft_dataset_verify(weft_dataset *dataset, double deadline, bool *done) {
    *done = true;
    for (int i = 0; dataset && i < dataset->count; i++) {
        const weft_array *array = dataset->entries[i]->array;
        for (int k = 0; array && k < array->part_count; k++) {
            weft_array_part *part = &array->parts[k];
            weft_status damage = weft_npz_verify(part, deadline);
            if (damage)
                return weft_first_error(
                    weft_dataset_check_unchanged(dataset),
                    weft_recode(weft_within(damage, "%s: \"%s\"", part->path, array->name),
                                WEFT_FAILED));
            *done = *done && !part->unverified.size;
        }
    }
    return NULL;
}

weft_mappings weft_dataset_mappings(const weft_dataset *dataset) {
    return dataset ? dataset->mappings : (weft_mappings){0};
}

bool weft_dataset_reads(const weft_dataset *dataset, const char *path) {
    for (int i = 0; i < dataset->count; i++)
        for (int k = 0; k < dataset->entries[i]->origin_count; k++)
            if (weft_same_file(dataset->entries[i]->origins[k].path, path))
                return true;
    return false;
}

static weft_status refuse_unread(const weft_dataset *dataset, const char *name, const char *path,
                                 const char *spare) {
    weft_guess guess = {.typed = name};
    for (int i = 0; i < dataset->wanted_count; i++)
        weft_guess_consider(&guess, dataset->wanted[i]);
    return weft_refuse("%s: is given as \"%s\"%s, which is neither an input of the model nor "
                       "\"%s\"; `weft inspect` lists the inputs",
                       path, name, WEFT_GUESS_TEXT(&guess), spare);
}

weft_status weft_dataset_check_names(const weft_dataset *dataset, const char *spare) {
    for (int i = 0; i < dataset->count; i++) {
        const entry *named = dataset->entries[i];
        if (named->array || !strcmp(named->name, spare))
            continue;
        for (int k = 0; k < named->origin_count; k++)
            if (named->origins[k].named_by_user)
                return refuse_unread(dataset, named->name, named->origins[k].path, spare);
    }
    return NULL;
}

weft_status weft_dataset_find(weft_dataset *dataset, const char *name, const weft_array **array) {
    entry *named = weft_table_find(&dataset->by_name, name);
    if (!named)
        return refuse_missing(dataset, name);
    WEFT_TRY(read_entry(dataset, named));
    *array = named->array;
    return NULL;
}
