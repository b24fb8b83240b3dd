/* Feeding a data set to programs, batch by batch. A rank reads only the rows of its own share,
 * except that it packs the whole batch of a ragged array. */
#ifndef WEFT_TRAINER_LOADER_FEED_H
#define WEFT_TRAINER_LOADER_FEED_H

#include "data/disk_watch.h"
#include "data/ragged.h"
#include "worker/worker.h"

/* What the step loop gives the inputs that are not data. */
typedef struct weft_controls {
    int64_t step;
    double learning_rate;
    uint64_t random_key;
} weft_controls;

typedef struct weft_uploaded_batch {
    bool valid;
    weft_order order;
    int64_t index;
} weft_uploaded_batch;

/* A program, with a column for each input; that of a control or of spans has no array. */
typedef struct weft_feed {
    const weft_program *program;
    weft_column *columns;
    const weft_ragged **ragged; /* for each input: the array whose values or spans it is, or NULL */
    weft_disk_watch *disk;
    weft_uploaded_batch *ahead; /* that is on the device for the next run */
} weft_feed;

/* A data set in batches, of which the last may be short and then has a program of its own. */
typedef struct weft_batches {
    int64_t samples, batch; /* both at least 1 */
    bool whole;             /* the arrays are fed whole, and count as one sample */
    weft_feed full, last;
} weft_batches;

/* The 8 bytes of the control of that name, or NULL. */
const void *weft_control_value(const weft_controls *controls, const char *name);

/* The ragged array whose spans an input of this name is, or NULL. */
const char *weft_spanned_array(const char *name);

int64_t weft_batch_count(const weft_batches *batches);
int64_t weft_batch_samples(const weft_batches *batches, int64_t index);

/* Collective. Feeds batch `index` of the order and runs it. *outputs are its program's. */
WEFT_CHECKED weft_status weft_run_batch(const weft_batches *batches, const weft_order *order,
                                        int64_t index, const weft_controls *controls,
                                        const weft_port **outputs);

#endif
