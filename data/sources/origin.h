/* What the user asks of a data set's sources, and the arrays that are found in them. */
#ifndef WEFT_DATA_SOURCES_ORIGIN_H
#define WEFT_DATA_SOURCES_ORIGIN_H

#include "data/changes.h"
#include "data/format.h"
#include "weft/weft.h"

/* NAME.offsets makes NAME a ragged array. */
#define WEFT_OFFSETS_ENDING ".offsets"

/* Its strings are borrowed for the life of the data set. */
typedef struct weft_data_options {
    weft_strings sources;   /* each [NAME=]PATH[:MEMBER], where PATH may be a pattern */
    weft_strings renames;   /* each FROM=TO */
    int64_t window;         /* as in weft_train_options */
    const char *token_type; /* likewise */
    bool shuffled;          /* rows will be read in a random order */
    weft_strings inputs;    /* the model's, for the commands that refusals print; may be empty */
} weft_data_options;

/* One file's array, not yet decoded, with the name under which the data set offers it. */
typedef struct weft_origin {
    const char *name;
    const char *path;
    const weft_format *format;
    weft_member member;
    weft_watched_file *file;
    bool named_by_user;
    const char *renamed_from; /* or NULL */
    /* It is also offered under its whole path, of which this name is the last part. */
    bool has_short_name;
    const char *rival; /* another array's path that ends in the same short name, or NULL */
    const struct weft_prepared_array *prepared; /* what `weft prepare` recorded, or NULL */
    int shift;      /* of tokens that are cut into windows: 1 for the labels */
    int64_t window; /* 0 for any other array */
} weft_origin;

typedef struct weft_origins {
    weft_origin *items;
    int count;
} weft_origins;

/* Whether `name` is that of the offsets of `values`. */
static inline bool weft_names_offsets_of(const char *name, const char *values) {
    size_t length = strlen(values);
    return !strncmp(name, values, length) && !strcmp(name + length, WEFT_OFFSETS_ENDING);
}

#endif
