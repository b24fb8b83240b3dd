/* A data set's arrays by name. Each is decoded and joined when it is first asked for. */
#ifndef WEFT_DATA_CATALOG_H
#define WEFT_DATA_CATALOG_H

#include "core/table.h"
#include "data/array.h"
#include "data/sources/sources.h"

/* All that the sources give under one name. */
typedef struct weft_entry {
    const char *name;
    weft_origin *origins;
    int origin_count;
    bool wanted;
    const weft_array *array; /* once it has been asked for */
} weft_entry;

typedef struct weft_catalog {
    weft_arena *arena;
    weft_sources sources;
    weft_table by_name;
    weft_entry **entries;
    int count;
    const char **wanted; /* names that will be asked for, present or not */
    int wanted_count;
} weft_catalog;

/* `catalog` must stay where it is. */
WEFT_CHECKED weft_status weft_catalog_open(weft_arena *arena, const weft_data_options *options,
                                           weft_catalog *catalog);

/* Sets the entry's array, unless it has one. */
WEFT_CHECKED weft_status weft_entry_read(weft_catalog *catalog, weft_entry *named);

/* What the first of its prepared folders records, or NULL. */
const struct weft_prepared_array *weft_entry_record(const weft_entry *named);

#endif
