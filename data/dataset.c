/* Joining the arrays that the sources give under one name. */
#include "data/dataset.h"

#include <inttypes.h>
#include <string.h>

#include "core/fingerprint.h"
#include "core/shell.h"
#include "core/spelling.h"
#include "core/table.h"
#include "data/advice.h"
#include "data/sources/folder.h"
#include "data/sources/sources.h"
#include "data/sources/windows.h"
#include "ops/training/loss.h"

enum {
    MOST_NAMES_LISTED = 20
};

/* All that the sources give under one name. */
typedef struct entry {
    const char *name;
    weft_origin *origins;
    int origin_count;
    bool wanted;
    const weft_array *array; /* once it has been asked for */
} entry;

struct weft_dataset {
    weft_arena *arena;
    weft_data_options options;
    weft_sources sources;
    weft_table by_name;
    entry **entries;
    int count;
    weft_data_file *files; /* once all have been fingerprinted */
    weft_mappings mappings;
    const char **wanted; /* names that will be asked for, present or not */
    int wanted_count;
};

static weft_status add_origin(weft_dataset *dataset, weft_origin found) {
    weft_arena *arena = dataset->arena;
    entry *named = weft_table_find(&dataset->by_name, found.name);
    if (!named) {
        WEFT_TRY_NEW(arena, named, 1);
        named->name = found.name;
        WEFT_TRY(weft_table_name(arena, &dataset->by_name, found.name, named));
        WEFT_TRY_APPEND(arena, dataset->entries, dataset->count, named);
    }
    const weft_origin *last = named->origin_count ? &named->origins[named->origin_count - 1] : NULL;
    if (last && last->file == found.file && !strcmp(last->member.name, found.member.name))
        return weft_refuse("%s: holds two arrays named \"%s\"; save it again", found.path,
                           found.member.name);
    found.member.effort = &dataset->sources.effort;
    WEFT_TRY_APPEND(arena, named->origins, named->origin_count, found);
    return NULL;
}

weft_status weft_dataset_open(weft_arena *arena, const weft_data_options *options,
                              weft_dataset **dataset) {
    weft_dataset *made;
    WEFT_TRY_NEW(arena, made, 1);
    *made = (weft_dataset){arena, .options = *options};
    const weft_sources *sources = &made->sources;
    WEFT_TRY(weft_sources_open(arena, options, &made->sources));
    for (int i = 0; i < sources->origins.count; i++)
        WEFT_TRY(add_origin(made, sources->origins.items[i]));
    for (int i = 0; i < sources->watch.count; i++)
        WEFT_TRY_APPEND(arena, made->mappings.items, made->mappings.count,
                        sources->watch.files[i].mapping);
    *dataset = made;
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
    for (const weft_origin *from = named->origins; from < named->origins + named->origin_count;
         from++) {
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
    file->feeds_batches |= is_mapped || part->fetch;
    if (!is_mapped) /* gzip's own CRC has covered it */
        part->unverified.size = 0;
}

static weft_status decode_part(weft_arena *arena, const entry *named, const weft_origin *from,
                               weft_array_part *part) {
    if (from->rival)
        return weft_refuse("ends in \"%s\", and so does \"%s\"; pick a group or a dataset, as in "
                           "FILE:/GROUP or NAME=FILE:/%s",
                           from->renamed_from ? from->renamed_from : from->name, from->rival,
                           from->member.name);
    part->path = from->path;
    WEFT_TRY(from->format->decode(arena, &from->member, part));
    note_reading(from->file, part);
    return from->window ? weft_cut_windows(arena, from, named->origin_count == 1, part) : NULL;
}

/* What the first of its prepared folders records, or NULL. */
static const weft_prepared_array *record_of(const entry *named) {
    for (int i = 0; i < named->origin_count; i++)
        if (named->origins[i].prepared)
            return named->origins[i].prepared;
    return NULL;
}

static weft_status decode(weft_dataset *dataset, entry *named) {
    weft_arena *arena = dataset->arena;
    weft_array *array;
    WEFT_TRY_NEW(arena, array, 1);
    *array = (weft_array){.name = named->name,
                          .path = named->origins[0].path,
                          .part_count = named->origin_count,
                          .watch = &dataset->sources.watch};
    WEFT_TRY_NEW(arena, array->parts, array->part_count);
    const weft_prepared_array *record = record_of(named);
    for (int i = 0; i < array->part_count; i++) {
        const weft_origin *from = &named->origins[i];
        weft_array_part *part = &array->parts[i];
        WEFT_TRY(weft_check_prepared_alike(arena, named->name, record, from->prepared));
        WEFT_TRY(weft_within(decode_part(arena, named, from, part), "%s: \"%s\"", from->path,
                             from->member.name));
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
    WEFT_TRY(check_inflation(dataset->sources.effort, named));
    return decode(dataset, named);
}

/* NULL if it cannot be read, which is no concern of a message about another array. */
static const weft_array *try_to_read(weft_dataset *dataset, entry *named) {
    weft_status_free(read_entry(dataset, named));
    return named->array;
}

/* Refuses if an array repeats the ids of an input: the labels, or any array if they are NULL. *ids
 * is an input that could be a sequence's. */
static weft_status refuse_unshifted(weft_dataset *dataset, const entry *labels,
                                    const weft_array **ids) {
    for (int i = 0; i < dataset->wanted_count; i++) {
        entry *input = weft_table_find(&dataset->by_name, dataset->wanted[i]);
        if (!input || input == labels || !try_to_read(dataset, input) ||
            !weft_may_be_token_ids(input->array))
            continue;
        if (!*ids && input->array->parts->dtype != WEFT_U8) /* bytes are mostly pixels */
            *ids = input->array;
        for (int k = 0; k < dataset->count; k++) {
            entry *other = dataset->entries[k];
            const weft_origin *origin = other->origins;
            const char *name = origin->renamed_from ? origin->renamed_from : other->name;
            if (other != input && (!labels || other == labels) && !origin->has_short_name &&
                try_to_read(dataset, other) && weft_repeats_token_ids(other->array, input->array))
                return weft_refuse(
                    "%s: the data has no array \"" WEFT_LABEL_NAME "\", and "
                    "\"%s\" cannot serve as that, since it repeats \"%s\"; " WEFT_SHIFT_TARGETS,
                    other->array->path, name, input->name, name);
        }
    }
    return NULL;
}

/* The names between commas, each in quotes. NULL on exhaustion. */
static const char *list_names(const weft_dataset *dataset) {
    const char *names = "";
    for (int i = 0, listed = 0; names && i < dataset->count; i++) {
        const entry *named = dataset->entries[i];
        if (named->origins->has_short_name && !named->origins->renamed_from)
            continue;
        if (listed++ == MOST_NAMES_LISTED)
            return weft_arena_printf(dataset->arena, "%s and more", names);
        names =
            weft_arena_printf(dataset->arena, "%s%s\"%s\"", names, *names ? ", " : "", named->name);
    }
    return names;
}

/* A causal language model shifts its "labels" by itself, and weft's loss does not. Renaming them
 * would teach the model to copy its input. */
static weft_status refuse_missing(weft_dataset *dataset, const char *name) {
    const weft_array *ids = NULL;
    if (!strcmp(name, WEFT_LABEL_NAME))
        WEFT_TRY(refuse_unshifted(dataset, NULL, &ids));
    weft_arena *arena = dataset->arena;
    const char *names = list_names(dataset), *word = weft_shell_word(arena, name);
    weft_guess guess = {.typed = name};
    for (int i = 0; i < dataset->count; i++)
        if (!dataset->entries[i]->wanted)
            weft_guess_consider(&guess, dataset->entries[i]->name);
    const entry *near = guess.meant ? weft_table_find(&dataset->by_name, guess.meant) : NULL;
    const char *from = near ? weft_shell_word(arena, near->name) : "ARRAY";
    WEFT_TRY_POINTER(names && word && from);
    if (near)
        return weft_refuse("%s: the data has no array \"%s\"; it holds %s (did you mean \"%s\" "
                           "for \"%s\"?); give --rename %s=%s",
                           near->origins[0].path, name, names, name, near->name, from, word);
    const char *other_way = ids ? weft_arena_printf(arena, WEFT_SHIFT_TARGETS, ids->name)
                                : weft_arena_printf(arena, "or give --rename %s=%s", from, word);
    WEFT_TRY_POINTER(other_way);
    return weft_refuse("%s: the data has no array \"%s\"; it holds %s; save one under that name, "
                       "or give a file of one array as %s=FILE; %s",
                       dataset->entries[0]->origins[0].path, name, names, name, other_way);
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

static weft_status add_choice(weft_dataset *dataset, weft_data_file *files, const char *flag) {
    WEFT_TRY_POINTER(flag);
    /* A sum, since the order of the flags does not matter. */
    files[dataset->mappings.count - 1].fingerprint += weft_checksum(flag, strlen(flag), 0);
    WEFT_TRY_POINTER(files->path = weft_arena_printf(dataset->arena, "%s %s", files->path, flag));
    return NULL;
}

static weft_status fingerprint(weft_dataset *dataset) {
    weft_arena *arena = dataset->arena;
    const weft_sources *sources = &dataset->sources;
    weft_fingerprint so_far = {0};
    weft_data_file *files;
    WEFT_TRY_NEW(arena, files, sources->watch.count);
    for (int i = 0; i < sources->watch.count; i++) {
        weft_watched_file *watched = &sources->watch.files[i];
        watched->before = so_far;
        WEFT_TRY(weft_fingerprint_add(&so_far, watched->mapping->path));
        watched->after = so_far;
        watched->was_read = watched->fingerprinted = true;
        so_far.number =
            weft_checksum(sources->choices[i], strlen(sources->choices[i]), so_far.number);
        files[i] = (weft_data_file){watched->mapping->path, so_far.number};
    }
    if (dataset->options.window)
        WEFT_TRY(
            add_choice(dataset, files,
                       weft_arena_printf(arena, "--window %" PRId64, dataset->options.window)));
    for (int i = 0; i < sources->renames.count; i++)
        if (sources->renames.items[i].is_used)
            WEFT_TRY(add_choice(
                dataset, files,
                weft_arena_printf(arena, "--rename %s", sources->renames.items[i].flag)));
    dataset->files = files;
    return NULL;
}

weft_status weft_dataset_files(weft_dataset *dataset, const weft_data_file **files, int *count) {
    if (!dataset->files)
        WEFT_TRY(fingerprint(dataset));
    *files = dataset->files;
    *count = dataset->mappings.count;
    return NULL;
}

static weft_status check_rename(const weft_dataset *data, const weft_dataset *validation, int i) {
    const weft_rename *rename = &data->sources.renames.items[i];
    if (rename->is_used || (validation && validation->sources.renames.items[i].is_used))
        return NULL;
    const char *names = list_names(data);
    WEFT_TRY_POINTER(names);
    return weft_refuse("--rename %s: the data has no array \"%s\"; it holds %s", rename->flag,
                       rename->from, names);
}

weft_status weft_dataset_check_options(const weft_dataset *data, const weft_dataset *validation) {
    for (int i = 0; i < data->sources.renames.count; i++)
        WEFT_TRY(check_rename(data, validation, i));
    if (data->options.token_type && !data->sources.has_token_file &&
        !(validation && validation->sources.has_token_file))
        return weft_refuse("--tokens is for files of raw tokens, but %s states its own type; "
                           "leave it out",
                           data->sources.origins.items->path);
    return NULL;
}

weft_status weft_dataset_check_alike(const weft_dataset *data, const weft_dataset *validation) {
    for (int i = 0; i < validation->count; i++) {
        const entry *named = validation->entries[i];
        const entry *trained = weft_table_find(&data->by_name, named->name);
        if (named->array && trained)
            WEFT_TRY(weft_check_prepared_alike(data->arena, named->name, record_of(trained),
                                               record_of(named)));
    }
    return NULL;
}

const char *weft_dataset_warning(const weft_dataset *dataset) {
    return dataset->sources.effort.slow_to_read;
}

weft_status weft_dataset_check_unchanged(weft_dataset *dataset) {
    return dataset ? weft_data_check_unchanged(&dataset->sources.watch) : NULL;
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
    for (int i = 0; i < dataset->mappings.count; i++)
        if (weft_same_file(dataset->mappings.items[i]->path, path))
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
    const weft_array *ids = NULL;
    if (named->origins->renamed_from && !strcmp(name, WEFT_LABEL_NAME))
        WEFT_TRY(refuse_unshifted(dataset, named, &ids));
    *array = named->array;
    return NULL;
}
