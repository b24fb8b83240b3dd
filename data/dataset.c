/* What the trainer asks of a data set: its arrays, its fingerprints, and checks of both. */
#include "data/dataset.h"

#include <inttypes.h>

#include "core/fingerprint.h"
#include "data/advice.h"
#include "data/catalog.h"
#include "data/sources/folder.h"
#include "ops/training/loss.h"

struct weft_dataset {
    weft_data_options options;
    weft_catalog catalog;
    weft_mappings mappings;
    weft_data_file *files; /* once all have been fingerprinted */
};

weft_status weft_dataset_open(weft_arena *arena, const weft_data_options *options,
                              weft_dataset **dataset) {
    weft_dataset *made;
    WEFT_TRY_NEW(arena, made, 1);
    made->options = *options;
    WEFT_TRY(weft_catalog_open(arena, options, &made->catalog));
    const weft_file_watch *watch = &made->catalog.sources.watch;
    for (int i = 0; i < watch->count; i++)
        WEFT_TRY_APPEND(arena, made->mappings.items, made->mappings.count, watch->files[i].mapping);
    *dataset = made;
    return NULL;
}

weft_status weft_dataset_want(weft_dataset *dataset, const char *name) {
    weft_entry *named = weft_table_find(&dataset->catalog.by_name, name);
    if (named)
        named->wanted = true;
    WEFT_TRY_APPEND(dataset->catalog.arena, dataset->catalog.wanted, dataset->catalog.wanted_count,
                    name);
    return NULL;
}

bool weft_dataset_has(const weft_dataset *dataset, const char *name) {
    return weft_table_find(&dataset->catalog.by_name, name) != NULL;
}

static weft_status add_choice(weft_dataset *dataset, weft_data_file *files, const char *flag) {
    WEFT_TRY_POINTER(flag);
    /* A sum, since the order of the flags does not matter. */
    files[dataset->mappings.count - 1].fingerprint += weft_checksum(flag, strlen(flag), 0);
    WEFT_TRY_POINTER(files->path =
                         weft_arena_printf(dataset->catalog.arena, "%s %s", files->path, flag));
    return NULL;
}

static weft_status fingerprint(weft_dataset *dataset) {
    weft_arena *arena = dataset->catalog.arena;
    const weft_sources *sources = &dataset->catalog.sources;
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
    const weft_rename *rename = &data->catalog.sources.renames.items[i];
    if (rename->is_used || (validation && validation->catalog.sources.renames.items[i].is_used))
        return NULL;
    const char *names = weft_list_names(&data->catalog);
    WEFT_TRY_POINTER(names);
    return weft_refuse("--rename %s: the data has no array \"%s\"; it holds %s", rename->flag,
                       rename->from, names);
}

weft_status weft_dataset_check_options(const weft_dataset *data, const weft_dataset *validation) {
    for (int i = 0; i < data->catalog.sources.renames.count; i++)
        WEFT_TRY(check_rename(data, validation, i));
    if (data->options.token_type && !data->catalog.sources.has_token_file &&
        !(validation && validation->catalog.sources.has_token_file))
        return weft_refuse("--tokens is for files of raw tokens, but %s states its own type; "
                           "leave it out",
                           data->catalog.sources.origins.items->path);
    return NULL;
}

weft_status weft_dataset_check_alike(const weft_dataset *data, const weft_dataset *validation) {
    for (int i = 0; i < validation->catalog.count; i++) {
        const weft_entry *named = validation->catalog.entries[i];
        const weft_entry *trained = weft_table_find(&data->catalog.by_name, named->name);
        if (named->array && trained)
            WEFT_TRY(weft_check_prepared_alike(data->catalog.arena, named->name,
                                               weft_entry_record(trained),
                                               weft_entry_record(named)));
    }
    return NULL;
}

const char *weft_dataset_warning(const weft_dataset *dataset) {
    return dataset->catalog.sources.effort.slow_to_read;
}

weft_status weft_dataset_check_unchanged(weft_dataset *dataset) {
    return dataset ? weft_data_check_unchanged(&dataset->catalog.sources.watch) : NULL;
}

weft_status weft_dataset_verify(weft_dataset *dataset, double deadline, bool *done) {
    *done = true;
    for (int i = 0; dataset && i < dataset->catalog.count; i++) {
        const weft_array *array = dataset->catalog.entries[i]->array;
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

weft_status weft_dataset_check_names(const weft_dataset *dataset, const char *spare) {
    for (int i = 0; i < dataset->catalog.count; i++) {
        const weft_entry *named = dataset->catalog.entries[i];
        if (named->array || !strcmp(named->name, spare))
            continue;
        for (int k = 0; k < named->origin_count; k++)
            if (named->origins[k].named_by_user)
                return weft_refuse_unread(&dataset->catalog, named->name, named->origins[k].path,
                                          spare);
    }
    return NULL;
}

weft_status weft_dataset_find(weft_dataset *dataset, const char *name, const weft_array **array) {
    weft_entry *named = weft_table_find(&dataset->catalog.by_name, name);
    if (!named)
        return weft_refuse_missing(&dataset->catalog, name);
    WEFT_TRY(weft_entry_read(&dataset->catalog, named));
    if (named->origins->renamed_from && !strcmp(name, WEFT_LABEL_NAME))
        WEFT_TRY(weft_check_renamed_labels(&dataset->catalog, named));
    *array = named->array;
    return NULL;
}
