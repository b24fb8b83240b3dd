/* A program on a device with streams. Private to worker/.
 *
 * Its ports are pinned memory. The data inputs go from there to a buffer of their own on the
 * device, on the upload stream, so that they can travel during the step before theirs. Their step
 * starts by copying them from that buffer into the arena. */
#ifndef WEFT_WORKER_RUN_STREAMED_H
#define WEFT_WORKER_RUN_STREAMED_H

#include "worker/run/launches.h"
#include "worker/run/streams.h"

typedef struct weft_streamed {
    weft_worker *worker;
    weft_launch_list launches;

    weft_copy_runs upload, *input_copies; /* from the ports, and on into the arena */
    int input_copy_count;
    weft_event *uploaded, *consumed;
} weft_streamed;

/* Moves the constants to the device. Before addresses are resolved. */
WEFT_CHECKED weft_status weft_upload_constants(weft_worker *worker);

/* After they are: gives each program its `streamed`. */
WEFT_CHECKED weft_status weft_stream_programs(weft_worker *worker);

/* Starts copying the data inputs. The host may write them again once `uploaded` is reached. */
WEFT_CHECKED weft_status weft_streamed_upload(weft_streamed *streamed);

/* Runs a step on what was last uploaded, and waits for its outputs. */
WEFT_CHECKED weft_status weft_streamed_run(weft_streamed *streamed, weft_callback meanwhile);

#endif
