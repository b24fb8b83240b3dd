/* A feed: where each input of a program comes from. feed.h gives it batches. */
#ifndef WEFT_TRAINER_LOADER_PORTS_H
#define WEFT_TRAINER_LOADER_PORTS_H

#include "data/augment/augmenter.h"
#include "trainer/session/session.h"

/* One core copies a batch of images about as fast as a GPU trains on it, so a GPU's rank reads with
 * several. Eight fill the memory's bandwidth. */
enum {
    WEFT_MOST_READERS = 8
};

/* What is done to one of a batch's arrays: see preprocessing.h. It holds no pointers. */
typedef struct weft_preprocessing {
    int64_t channel_span; /* as in weft_column; 0 unless the array is normalized by channel, */
    int normalization;    /* namely by this one of the session's */
    weft_augmentation augmentation; /* without transforms outside training */
    weft_picture_shape picture;
} weft_preprocessing;

/* Where one input of a program comes from. With micro-batches, an array feeds several. */
typedef struct weft_feed_port {
    int input;                       /* of the batch; -1 for a control */
    bool takes_spans;                /* of that input's ragged array, and not its values */
    weft_column column;              /* without an array */
    const weft_augmenter *augmenter; /* NULL if the rows are fed as they are read */
} weft_feed_port;

typedef struct weft_feed {
    weft_program *program;
    weft_feed_port *ports; /* one for each of the program's inputs */
    bool on_host;
    int readers;       /* the threads that share the reading of a large input */
    bool has_next;     /* a batch has been uploaded ahead of its step, */
    weft_batch next;   /* namely this one, */
    uint64_t next_key; /* with this random key */
} weft_feed;

/* Not collective. Unless classes[t] is 0, the labels of loss term t must be below it, or be
 * probabilities if the program takes them as floats. */
WEFT_CHECKED weft_status weft_feed_open(weft_arena *arena, const weft_session *session,
                                        weft_action action, const int64_t *classes,
                                        weft_program *program, weft_feed *feed);

#endif
