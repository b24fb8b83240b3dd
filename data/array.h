/* An array of the user's data, as its files store it, and how it is to be read. */
#ifndef WEFT_DATA_ARRAY_H
#define WEFT_DATA_ARRAY_H

#include "core/tensor.h"
#include "data/changes.h"

/* An array as stored: the parts of one name, from one file or several, joined on axis 0. */
typedef struct weft_array {
    const char *name;
    const char *path; /* of its first part, for messages */
    weft_shape shape;
    struct weft_array_part *parts;
    int part_count;
    weft_file_watch *watch; /* of all its data set's files */
} weft_array;

/* How an array is read. */
typedef struct weft_column {
    const weft_array *array;
    weft_dtype dtype;   /* a value that an integer or bool type cannot hold exactly is an error */
    bool finite;        /* NaN and infinity are errors */
    bool probabilities; /* values outside [0, 1] are errors */
    bool normalize;     /* feed (x - mean) / deviation; for floating-point types */
    double mean, deviation;
    /* If positive, so many `means` and `deviations` take the place of those two. A row goes through
     * the channels again and again, and `channel_span` consecutive elements share one. */
    int64_t channels, channel_span;
    const double *means, *deviations;
    /* If positive, values are the probabilities of so many classes, or else class labels: from 0 to
     * classes - 1, or `ignored`. */
    int64_t classes, ignored;
    const char *classes_of; /* the output that has them, for the message */
} weft_column;

#endif
