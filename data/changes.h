/* Noticing that a data set's files have changed while it is read. */
#ifndef WEFT_DATA_CHANGES_H
#define WEFT_DATA_CHANGES_H

#include "core/fingerprint.h"
#include "core/mapping.h"

typedef struct weft_watched_file {
    weft_mapping *mapping;
    bool feeds_batches; /* an array in use lies in the mapping, and not in an inflated copy */
    bool was_read;      /* in any other way, since the last check */
    bool fingerprinted;
    weft_fingerprint before, after; /* the data set's, without this file and with it */
} weft_watched_file;

/* Starts as {0}, with the files filled in. */
typedef struct weft_file_watch {
    weft_watched_file *files;
    int count;
    int faults;          /* weft_mapping_faults at the last check */
    double seconds, due; /* that the last check took, and weft_now for the next */
} weft_file_watch;

/* Fails, naming the file, unless all that has been read so far is from the files as they were
 * opened. It takes a system call for each file. */
WEFT_CHECKED weft_status weft_data_check_unchanged(weft_file_watch *watch);

/* For each batch. Makes that check if a read has failed, and otherwise only so often that the
 * checks take a small fraction of the time. */
WEFT_CHECKED weft_status weft_data_check_when_due(weft_file_watch *watch);

#endif
