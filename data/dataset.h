/* A data set: the named arrays in the user's files. */
#ifndef WEFT_DATA_DATASET_H
#define WEFT_DATA_DATASET_H

#include "core/arena.h"
#include "core/digest.h"
#include "data/column.h"
#include "data/fit.h"
#include "data/order.h"
#include "data/sources/origin.h"

typedef struct weft_dataset weft_dataset;

/* There must be a source. The arena owns the result and the mappings. */
WEFT_CHECKED weft_status weft_dataset_open(weft_arena *arena, const weft_data_options *options,
                                           weft_dataset **dataset);

/* Refuses a --rename or --tokens that applies to neither data set. `validation` may be NULL, and
 * otherwise has the same of both. */
WEFT_CHECKED weft_status weft_dataset_check_options(const weft_dataset *data,
                                                    const weft_dataset *validation);

/* Refuses if an array that validation has asked for was prepared with other columns or classes. */
WEFT_CHECKED weft_status weft_dataset_check_alike(const weft_dataset *data,
                                                  const weft_dataset *validation);

/* What the user should know about the arrays that have been asked for, or NULL. */
const char *weft_dataset_warning(const weft_dataset *dataset);

bool weft_dataset_has(const weft_dataset *dataset, const char *name);

/* The fingerprint covers the file, the name that it was given under, and all sources before it. The
 * last file's also covers the data set's windows and renames. */
typedef struct weft_data_file {
    const char *path; /* for messages: the flags of those follow the first file's */
    uint64_t fingerprint;
} weft_data_file;

/* One for each file, in order. Reads a bounded part of each file, and keeps none of it. */
WEFT_CHECKED weft_status weft_dataset_files(weft_dataset *dataset, const weft_data_file **files,
                                            int *count);

/* Fails if a file has changed since it was opened. Call it before keeping a result. The data set
 * may be NULL. */
WEFT_CHECKED weft_status weft_dataset_check_unchanged(weft_dataset *dataset);

/* Goes on checking the CRCs that start-up left out, of the arrays in use, until weft_now passes the
 * deadline. Here and in weft_dataset_mappings, the data set may be NULL. */
WEFT_CHECKED weft_status weft_dataset_verify(weft_dataset *dataset, double deadline, bool *done);
weft_mappings weft_dataset_mappings(const weft_dataset *dataset);

/* Whether the file at `path` is one of its sources. */
bool weft_dataset_reads(const weft_dataset *dataset, const char *path);

/* Says that an array will be asked for, so that a refusal can tell which names are misspelt. The
 * name is borrowed. */
WEFT_CHECKED weft_status weft_dataset_want(weft_dataset *dataset, const char *name);

/* Refuses an array that was given as NAME=FILE and has not been asked for, since its name is then
 * likely misspelt. The array named `spare` may go unread. */
WEFT_CHECKED weft_status weft_dataset_check_names(const weft_dataset *dataset, const char *spare);

/* A refusal lists the names that there are. An array that is never asked for is never decoded, and
 * may be of any kind. */
WEFT_CHECKED weft_status weft_dataset_find(weft_dataset *dataset, const char *name,
                                           const weft_array **array);

#endif
