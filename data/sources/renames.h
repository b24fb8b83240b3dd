/* --rename FROM=TO. */
#ifndef WEFT_DATA_SOURCES_RENAMES_H
#define WEFT_DATA_SOURCES_RENAMES_H

#include "data/sources/origin.h"

typedef struct weft_rename {
    const char *flag; /* FROM=TO, as it was given */
    const char *from, *to;
    bool is_used; /* the data set has FROM */
} weft_rename;

typedef struct weft_renames {
    weft_rename *items;
    int count;
} weft_renames;

/* Applies all renames at once, so two names can be swapped. A ragged array's offsets follow it.
 * Refuses to give two arrays one name. A FROM that is absent is left to the caller, since another
 * data set may have it. */
WEFT_CHECKED weft_status weft_rename_origins(weft_arena *arena, weft_strings flags,
                                             weft_origins *origins, weft_renames *renames);

#endif
