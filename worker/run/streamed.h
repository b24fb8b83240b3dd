/* A program on a device with streams. Private to worker/.
 *
 * Its ports are pinned memory. The inputs go from there to a staging block on the device, on the
 * upload stream, so that they can travel during the run before theirs. Their run starts by copying
 * them to where its kernels read them, which frees the block for the next batch. */
#ifndef WEFT_WORKER_RUN_STREAMED_H
#define WEFT_WORKER_RUN_STREAMED_H

#include "worker/run/launches.h"
#include "worker/run/streams.h"

typedef struct weft_streamed {
    weft_launch_list launches;

    char *pinned, *staging; /* the inputs lie alike in both */
    size_t input_bytes;
    weft_copy_runs *input_copies; /* out of the staging block */
    int input_copy_count;
    void *previous_loss; /* in the staging block, or NULL if the program has no such input */
    weft_event *uploaded, *consumed;
    const void **outputs;        /* in the device's memory */
    struct weft_bound **screens; /* by input: see device_memory.c */
} weft_streamed;

/* Before addresses are resolved: moves the constants to the device, and gives each program its
 * `streamed`. */
WEFT_CHECKED weft_status weft_streamed_allocate(weft_worker *worker);

/* After they are: moves the ports to pinned memory, and lists the launches. */
WEFT_CHECKED weft_status weft_streamed_connect(weft_worker *worker);

/* Where an input lies in the staging block. */
void *weft_streamed_staged_input(const weft_program *program, int input);

/* As weft_program_upload. The host may write the ports again once `uploaded` is reached. */
WEFT_CHECKED weft_status weft_streamed_upload(const weft_program *program,
                                              const void *const *on_device);

/* Appends the start of a run. Unless `previous_loss` is NULL, the input of that name is taken from
 * there, in the device's memory. */
WEFT_CHECKED weft_status weft_streamed_take_inputs(const weft_program *program,
                                                   const void *previous_loss);

/* Appends copies of the first `count` outputs to their ports. */
WEFT_CHECKED weft_status weft_streamed_download(const weft_program *program, int count);

#endif
