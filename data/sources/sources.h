/* Opening a data set's files, and finding the arrays that they offer. */
#ifndef WEFT_DATA_SOURCES_SOURCES_H
#define WEFT_DATA_SOURCES_SOURCES_H

#include "data/sources/renames.h"

typedef struct weft_sources {
    weft_origins origins; /* at least one, in the order in which they are joined */
    weft_renames renames;
    weft_file_watch watch; /* has every file */
    /* For each file, what else decides the arrays that it gives: its NAME=, MEMBER and type. */
    const char **choices;
    weft_effort effort;
    bool has_token_file;
} weft_sources;

/* The arena owns the mappings. `sources` must stay where it is. */
WEFT_CHECKED weft_status weft_sources_open(weft_arena *arena, const weft_data_options *options,
                                           weft_sources *sources);

#endif
