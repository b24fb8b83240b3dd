/* A folder of .npy files, as `weft prepare` writes it or without its record. */
#ifndef WEFT_DATA_SOURCES_FOLDER_H
#define WEFT_DATA_SOURCES_FOLDER_H

#include "data/sources/paths.h"

/* What prepared.json says about one array. */
typedef struct weft_prepared_array {
    const char *folder;
    weft_strings columns, classes; /* empty where it records none */
    weft_strings *column_classes;  /* one list for each column, empty for one of numbers */
} weft_prepared_array;

typedef struct weft_folder_array {
    const char *name, *path;
    const weft_prepared_array *prepared; /* NULL in a plain folder, and for offsets */
} weft_folder_array;

typedef struct weft_folder_arrays {
    weft_folder_array *items;
    int count;
} weft_folder_arrays;

/* The arrays that the source asks for, under the names that it gives them. There are none if the
 * folder has no .npy file, or if NAME= finds none to take in a plain folder. */
WEFT_CHECKED weft_status weft_list_folder(weft_arena *arena, const weft_named_path *source,
                                          weft_folder_arrays *arrays);

/* Refuses if the two record different columns or classes for the array `name`. Either may be NULL.
 */
WEFT_CHECKED weft_status weft_check_prepared_alike(weft_arena *arena, const char *name,
                                                   const weft_prepared_array *first,
                                                   const weft_prepared_array *other);

#endif
