/* Joining the arrays that the sources give under one name. */
#include "data/catalog.h"

#include "data/sources/folder.h"
#include "data/sources/windows.h"

static weft_status add_origin(weft_catalog *catalog, weft_origin found) {
    weft_arena *arena = catalog->arena;
    weft_entry *named = weft_table_find(&catalog->by_name, found.name);
    if (!named) {
        WEFT_TRY_NEW(arena, named, 1);
        named->name = found.name;
        WEFT_TRY(weft_table_name(arena, &catalog->by_name, found.name, named));
        WEFT_TRY_APPEND(arena, catalog->entries, catalog->count, named);
    }
    const weft_origin *last = named->origin_count ? &named->origins[named->origin_count - 1] : NULL;
    if (last && last->file == found.file && !strcmp(last->member.name, found.member.name))
        return weft_refuse("%s: holds two arrays named \"%s\"; save it again", found.path,
                           found.member.name);
    found.member.effort = &catalog->sources.effort;
    WEFT_TRY_APPEND(arena, named->origins, named->origin_count, found);
    return NULL;
}

weft_status weft_catalog_open(weft_arena *arena, const weft_data_options *options,
                              weft_catalog *catalog) {
    *catalog = (weft_catalog){.arena = arena};
    WEFT_TRY(weft_sources_open(arena, options, &catalog->sources));
    for (int i = 0; i < catalog->sources.origins.count; i++)
        WEFT_TRY(add_origin(catalog, catalog->sources.origins.items[i]));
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
static weft_status check_inflation(weft_effort effort, const weft_entry *named) {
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

static weft_status decode_part(weft_arena *arena, const weft_entry *named, const weft_origin *from,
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

const weft_prepared_array *weft_entry_record(const weft_entry *named) {
    for (int i = 0; i < named->origin_count; i++)
        if (named->origins[i].prepared)
            return named->origins[i].prepared;
    return NULL;
}

static weft_status decode(weft_catalog *catalog, weft_entry *named) {
    weft_arena *arena = catalog->arena;
    weft_array *array;
    WEFT_TRY_NEW(arena, array, 1);
    *array = (weft_array){.name = named->name,
                          .path = named->origins[0].path,
                          .part_count = named->origin_count,
                          .watch = &catalog->sources.watch};
    WEFT_TRY_NEW(arena, array->parts, array->part_count);
    const weft_prepared_array *record = weft_entry_record(named);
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

weft_status weft_entry_read(weft_catalog *catalog, weft_entry *named) {
    if (named->array)
        return NULL;
    WEFT_TRY(check_inflation(catalog->sources.effort, named));
    return decode(catalog, named);
}
