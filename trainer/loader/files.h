/* Batches from a data set's files. */
#ifndef WEFT_TRAINER_LOADER_FILES_H
#define WEFT_TRAINER_LOADER_FILES_H

#include "trainer/loader/feed.h"

typedef struct weft_loader {
    weft_session *session;
    weft_dataset *dataset; /* NULL if no file was given */
    weft_action action;
    weft_batch_input *inputs;
    int64_t samples;    /* 0 where the arrays are fed whole and have no rows in common */
    int64_t batch_size; /* 0 feeds the arrays whole */
    weft_disk_watch disk;
} weft_loader;

/* Not collective. Opens the files, each FILE or NAME=FILE, in the session's arena. The coordinator
 * also finds the array, and from it the shape, of each of the model's inputs. */
WEFT_CHECKED weft_status weft_loader_open(weft_session *session, weft_strings files,
                                          weft_action action, int64_t batch_size,
                                          weft_loader *loader);

/* Not collective. Checks what concerns both the data for training and that for validation. */
WEFT_CHECKED weft_status weft_loader_check_pair(const weft_loader *data,
                                                const weft_loader *validation);

/* Collective, and agreed on. Checks that all ranks see the same data, and tells them its size. */
WEFT_CHECKED weft_status weft_loader_share(weft_loader *loader);

/* Not collective. Finds the arrays that this rank's program reads. */
WEFT_CHECKED weft_status weft_loader_connect(weft_loader *loader, const weft_feed *feed);

int64_t weft_loader_batch_count(const weft_loader *loader);

/* Batch `index`, from 0, of the samples in that order. The last one may be short. */
weft_batch weft_loader_batch(weft_loader *loader, weft_order order, int64_t index);

#endif
