/* Feeding batches to a program. A rank reads only the rows of its own share, straight into the
 * program's inputs, except that it packs the whole batch of a ragged array. The host computes on a
 * caller's tensor where it lies, if it needs no conversion, and a GPU copies such a tensor from its
 * own memory. */
#ifndef WEFT_TRAINER_LOADER_FEED_H
#define WEFT_TRAINER_LOADER_FEED_H

#include "trainer/loader/ports.h"

/* The values of the inputs that are not data. */
typedef struct weft_controls {
    int64_t step;
    double learning_rate;
    uint64_t random_key;
    double rate_factor; /* of the schedule: see WEFT_RATE_FACTOR_INPUT */
} weft_controls;

/* Nothing here is collective. */

/* Looks for bad values in all of a data set's arrays, unless they are too large for that. */
WEFT_CHECKED weft_status weft_feed_check(const weft_feed *feed, const weft_batch_input *inputs);

/* Asks the system for a shuffled batch's rows, and for the next one's, if they come from disk. The
 * next batch and its feed may be NULL. */
void weft_feed_read_ahead(const weft_feed *feed, const weft_batch *batch,
                          const weft_feed *next_feed, const weft_batch *next);

/* Checks and converts the batch's values, and makes the program ready for
 * weft_program_launch. Only a caller's batch needs `scratch`. */
WEFT_CHECKED weft_status weft_feed_batch(weft_feed *feed, weft_arena *scratch,
                                         const weft_batch *batch, const weft_controls *controls);

/* Uploads a data set's batch while a GPU computes the step before. A bad value is left for
 * weft_feed_batch to report. */
WEFT_CHECKED weft_status weft_feed_ahead(weft_feed *feed, const weft_batch *batch,
                                         const weft_controls *controls);

#endif
