/* Checking a data set's mappings, and how often. */
#include "data/changes.h"

#include <math.h>

#include "core/clock.h"

/* The time between two checks, as a multiple of the time that one takes. */
#define PAUSE_PER_CHECK 500

static weft_status check_file(weft_watched_file *file) {
    bool in_doubt;
    WEFT_TRY(weft_mapping_check(file->mapping, &in_doubt));
    if (!in_doubt || !file->fingerprinted || !weft_mapping_is_at_its_path(file->mapping))
        return NULL;
    weft_fingerprint now = file->before;
    /* chmod may have taken the right to open it again. */
    bool readable = weft_passes(weft_fingerprint_add(&now, file->mapping->real_path));
    /* Another file may have been renamed onto the path meanwhile. */
    bool differs =
        readable && now.number != file->after.number && weft_mapping_is_at_its_path(file->mapping);
    return differs ? weft_fail("%s has been written to since it was opened", file->mapping->path)
                   : NULL;
}

weft_status weft_data_check_unchanged(weft_file_watch *watch) {
    watch->faults = weft_mapping_faults();
    for (weft_watched_file *file = watch->files; file < watch->files + watch->count; file++) {
        if (file->feeds_batches || file->was_read)
            WEFT_TRY(check_file(file));
        file->was_read = false;
    }
    return NULL;
}

weft_status weft_data_check_when_due(weft_file_watch *watch) {
    double start = weft_now();
    if (start < watch->due && watch->faults == weft_mapping_faults())
        return NULL;
    WEFT_TRY(weft_data_check_unchanged(watch));
    double end = weft_now();
    /* The quicker of two checks counts, since the system may have interrupted one. */
    watch->due = end + PAUSE_PER_CHECK * fmin(end - start, watch->seconds);
    watch->seconds = end - start;
    return NULL;
}
