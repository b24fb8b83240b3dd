/* The rows that a feed's ports take, for the files that make up the feed. */
#ifndef WEFT_TRAINER_LOADER_ROWS_H
#define WEFT_TRAINER_LOADER_ROWS_H

#include "trainer/loader/ports.h"

/* The rows of a batch's array that one port takes. */
typedef struct weft_port_rows {
    weft_column column; /* has no array if the port takes no rows */
    int64_t first, end; /* places in the batch's order */
    int64_t place;      /* of the first within the batch, over all ranks */
    size_t row_bytes;   /* in the port */
    bool is_scalar;     /* the same for every batch, and not shuffled */
    const weft_augmenter *augmenter;
} weft_port_rows;

weft_port_rows weft_rows_for(const weft_feed *feed, const weft_batch *batch, int index);

/* Where the rows lie in a caller's tensor, if the program can compute on them there; else NULL. */
const void *weft_rows_borrowable(const weft_feed *feed, const weft_batch *batch,
                                 const weft_port_rows *rows);

/* Converts, checks and augments the rows of every port that is not borrowed or on a GPU. */
WEFT_CHECKED weft_status weft_rows_read(const weft_feed *feed, const weft_batch *batch,
                                        uint64_t step_key);

/* Has the system start to read a shuffled batch's rows from disk. */
void weft_rows_ask_for(const weft_feed *feed, const weft_batch *batch);

#endif
