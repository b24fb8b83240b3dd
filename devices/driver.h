/* What a device needs whose memory the host cannot touch, and whose kernels run later than they
 * are launched. The meanings are CUDA's. All calls come from the thread that has entered it. */
#ifndef WEFT_DEVICES_DRIVER_H
#define WEFT_DEVICES_DRIVER_H

#include <stdbool.h>

#include "core/arena.h"

/* A queue of work, done in order. Streams are ordered among each other by events alone. On a GPU
 * the pointer is a cudaStream_t, and NCCL gets it as one. */
typedef struct weft_stream weft_stream;

/* A point in a stream. One that was never recorded has been reached. */
typedef struct weft_event weft_event;

/* Captured work, which can be launched again as a whole. */
typedef struct weft_recording weft_recording;

/* `runs` pieces of `length` bytes, whose starts are a stride apart. The strides of a single run
 * mean nothing. Each side is the device's memory or pinned memory. */
typedef struct weft_copy_runs {
    void *to;
    const void *from;
    size_t length, runs, to_stride, from_stride;
} weft_copy_runs;

struct weft_executor;

/* What the arena is given it owns. Releasing anything first waits for the work that uses it. No
 * size is 0, except in an allocation. */
typedef struct weft_driver {
    /* Entering makes the device the calling thread's current one, and leaving puts back whichever
     * was current before. A device that has just been opened is entered. It must be entered to be
     * released, and is then left. Entering or leaving a second time does nothing. */
    weft_status (*enter)(void *context);
    void (*leave)(void *context);

    /* Whether a range that someone else allocated starts and ends in this device's memory. */
    bool (*holds)(void *context, const void *memory, size_t bytes);

    /* Host memory that streams can copy to and from; aligned to 64 bytes, of any contents. */
    weft_status (*allocate_pinned)(weft_arena *arena, size_t bytes, void **memory);
    /* Its work goes before that of the device's own stream, where both are ready. */
    weft_status (*new_stream)(weft_arena *arena, weft_stream **stream);
    weft_status (*new_event)(weft_arena *arena, weft_event **event);
    /* An event for `stamp`, which keeps the time at which it is reached. */
    weft_status (*new_timer)(weft_arena *arena, weft_event **timer);

    /* These append to a stream, and return at once. */
    weft_status (*copy)(weft_stream *stream, const weft_copy_runs *copy);
    weft_status (*clear)(weft_stream *stream, void *memory, size_t bytes);
    /* The stream may be anyone's on this device, or NULL for the default stream. */
    weft_status (*record)(weft_stream *stream, weft_event *event);
    /* Records a timer, which no stream may await. In a capture, each replay will record it. */
    weft_status (*stamp)(weft_stream *stream, weft_event *timer);
    /* What is appended later waits for the event, as it was last recorded before this call. */
    weft_status (*await)(weft_stream *stream, weft_event *event);
    weft_status (*replay)(weft_stream *stream, weft_recording *recording);

    /* Does not block. The host waits by asking again, so that it can keep a deadline. */
    weft_status (*reached)(weft_event *event, bool *reached);
    /* By the device's clock, to about a microsecond. Both timers must have been reached. */
    weft_status (*seconds_between)(weft_event *from, weft_event *to, double *seconds);

    /* Between these, what is appended to the stream is recorded and not done. So is the work of a
     * stream that awaits an event of the capture, and the capture must await that work in turn
     * before it ends. Other threads are not affected. A capture is ended even after an error. */
    weft_status (*begin_capture)(weft_stream *stream);
    weft_status (*end_capture)(weft_stream *stream, weft_arena *arena, weft_recording **recording);

    /* A kernel that meets bad data, such as an id out of range, notes the fault and goes on without
     * touching memory that is not its own. This returns the first fault and forgets it, with the
     * portable kernel's message after "ORIGIN: ", the executor's. It is called once the host has
     * waited for the kernel, and must not wait for any stream itself. */
    weft_status (*take_fault)(void *context);

    /* Tells a profiler whose launches come next. May be NULL. */
    void (*mark)(const struct weft_executor *executor);
} weft_driver;

#endif
