/* The host's side of a device with streams: copying, and waiting. */
#ifndef WEFT_WORKER_RUN_STREAMS_H
#define WEFT_WORKER_RUN_STREAMS_H

#include "devices/device.h"

typedef struct weft_callback {
    weft_status (*call)(void *context); /* or NULL */
    void *context;
} weft_callback;

typedef struct weft_streams {
    const weft_driver *driver;
    void *driver_context;
    weft_stream *compute, *upload;
    weft_event *drained, *followed;
    char *bounce; /* pinned */
    /* Called once, when the host would next wait for the compute stream. */
    weft_callback meanwhile;
    /* The transport's pause, or NULL: see comm/transport.h. An error from it ends the wait. */
    weft_status (*pause)(void *context, bool first_of_wait);
    void *pause_context;
    /* A fault waits for the step's end. The other ranks then finish the step too, and learn of the
     * fault through the loss. */
    bool in_step;
    struct weft_run_ends *ends; /* see run_ends.h */
} weft_streams;

WEFT_CHECKED weft_status weft_streams_open(weft_arena *arena, const weft_device *device,
                                           weft_streams **streams);

/* What both streams are given from here on waits for the work that `other` has now. */
WEFT_CHECKED weft_status weft_streams_follow(const weft_streams *streams, weft_stream *other);

/* Appends a copy of 0 bytes or more to the compute stream. */
WEFT_CHECKED weft_status weft_streams_copy(const weft_streams *streams, void *to, const void *from,
                                           size_t bytes);

WEFT_CHECKED weft_status weft_streams_wait(const weft_streams *streams, weft_event *event);

/* Waits for all that the compute stream has been given, and returns its kernels' first fault,
 * unless `in_step`. */
WEFT_CHECKED weft_status weft_streams_drain(weft_streams *streams);

/* Each copies between the device and host memory that need not be pinned, and waits. */
WEFT_CHECKED weft_status weft_streams_write(weft_streams *streams, void *to, const void *from,
                                            size_t bytes);
WEFT_CHECKED weft_status weft_streams_read(weft_streams *streams, void *to, const void *from,
                                           size_t bytes);

#endif
