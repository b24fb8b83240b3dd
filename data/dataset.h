/* Named arrays from the user's files, and reading their rows as a model's input. */
#ifndef WEFT_DATA_DATASET_H
#define WEFT_DATA_DATASET_H

#include "core/arena.h"
#include "core/digest.h"
#include "core/tensor.h"
#include "data/changes.h"
#include "data/order.h"

/* An array as stored: the parts of one name, from one file or several, joined on axis 0. */
typedef struct weft_array {
    const char *name;
    const char *path; /* of its first part, for messages */
    weft_shape shape;
    struct weft_array_part *parts;
    int part_count;
    weft_file_watch *watch; /* of all its data set's files */
} weft_array;

typedef struct weft_dataset weft_dataset;

/* Each source is FILE or NAME=FILE, where FILE may be a pattern. The arena owns the result and the
 * mappings. */
WEFT_CHECKED weft_status weft_dataset_open(weft_arena *arena, const char *const *sources, int count,
                                           weft_dataset **dataset);

bool weft_dataset_has(const weft_dataset *dataset, const char *name);

/* The fingerprint covers the file, the name that it was given under, and all sources before it. */
typedef struct weft_data_file {
    const char *path;
    uint64_t fingerprint;
} weft_data_file;

/* One for each file, in order. Reads a bounded part of each file, and keeps none of it. */
WEFT_CHECKED weft_status weft_dataset_files(weft_dataset *dataset, const weft_data_file **files,
                                            int *count);

/* weft_data_check_unchanged, for a data set that may be NULL. Call it before keeping a result. */
WEFT_CHECKED weft_status weft_dataset_check_unchanged(weft_dataset *dataset);

/* Goes on checking the CRCs that start-up left out, of the arrays in use, until weft_now passes the
 * deadline. This and the next also take NULL. */
WEFT_CHECKED weft_status weft_dataset_verify(weft_dataset *dataset, double deadline, bool *done);
weft_mappings weft_dataset_mappings(const weft_dataset *dataset);

/* Whether the file at `path` is one of its sources. */
bool weft_dataset_reads(const weft_dataset *dataset, const char *path);

/* Says that an array will be asked for, so that a refusal can tell which names are misspelt. The
 * name is borrowed. */
WEFT_CHECKED weft_status weft_dataset_want(weft_dataset *dataset, const char *name);

/* Refuses an array that was given as NAME=FILE and has not been asked for, since its name is then
 * likely misspelt. That of the name `spare` may go unread. */
WEFT_CHECKED weft_status weft_dataset_check_names(const weft_dataset *dataset, const char *spare);

/* A refusal lists the names that there are. An array that is never asked for is never decoded, and
 * may be of any kind. */
WEFT_CHECKED weft_status weft_dataset_find(weft_dataset *dataset, const char *name,
                                           const weft_array **array);

/* The shape under which an array feeds an input that is declared so, where a negative size is
 * free. It gains or loses axes of size one as needed. If `samples`, axis 0 counts samples: it stays
 * first, and any declared size fits it. A refusal gives both shapes. */
WEFT_CHECKED weft_status weft_array_fit(const weft_array *array, const weft_shape *declared,
                                        bool samples, weft_shape *shape);

/* How an array is read. */
typedef struct weft_column {
    const weft_array *array;
    weft_dtype dtype;   /* a value that an integer or bool type cannot hold exactly is an error */
    bool finite;        /* NaN and infinity are errors */
    bool probabilities; /* values outside [0, 1] are errors */
    bool normalize;     /* feed (x - mean) / deviation; for floating-point types */
    double mean, deviation;
    /* If positive, values are the probabilities of so many classes, or else class labels: from 0 to
     * classes - 1, or `ignored`. */
    int64_t classes, ignored;
    const char *classes_of; /* the output that has them, for the message */
} weft_column;

/* Writes rows [first, first + count) to `out`, converted and row-major. A scalar is one row.
 * Allocates nothing. A bad value is a refusal that names file, array and row. */
WEFT_CHECKED weft_status weft_column_read(const weft_column *column, int64_t first, int64_t count,
                                          void *out);

/* Likewise, for rows that lie anywhere. */
WEFT_CHECKED weft_status weft_column_gather(const weft_column *column, const int64_t *rows,
                                            int64_t count, void *out);

/* Has the system start to read just these rows of a large array from disk, and does not wait. */
void weft_column_read_ahead(const weft_column *column, const int64_t *rows, int64_t count);

/* Looks for bad values before training. It skips an array too large for that to be quick, whose
 * values are then found batch by batch. */
WEFT_CHECKED weft_status weft_column_check(const weft_column *column);

#endif
