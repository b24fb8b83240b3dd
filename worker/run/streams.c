/* Copies to and from a device, and the host's waits for it. */
#include "worker/run/streams.h"

#include <sched.h>
#include <string.h>
#include <time.h>

#include "core/clock.h"

enum {
    BOUNCE_BYTES = 1 << 20
};

/* A wait spins for this long. After that, a short sleep adds little to it. */
#define SPIN_SECONDS 0.05

weft_status weft_streams_open(weft_arena *arena, const weft_device *device,
                              weft_streams **streams) {
    const weft_driver *driver = device->driver;
    weft_streams *made;
    void *bounce;
    WEFT_TRY_NEW(arena, made, 1);
    WEFT_TRY(driver->allocate_pinned(arena, BOUNCE_BYTES, &bounce));
    *made = (weft_streams){driver, device->driver_context, device->stream, .bounce = bounce};
    *streams = made;
    WEFT_TRY(driver->new_stream(arena, &made->upload));
    WEFT_TRY(driver->new_event(arena, &made->followed));
    return driver->new_event(arena, &made->drained);
}

weft_status weft_streams_follow(const weft_streams *streams, weft_stream *other) {
    WEFT_TRY(streams->driver->record(other, streams->followed));
    WEFT_TRY(streams->driver->await(streams->upload, streams->followed));
    return streams->driver->await(streams->compute, streams->followed);
}

weft_status weft_streams_copy(const weft_streams *streams, void *to, const void *from,
                              size_t bytes) {
    weft_copy_runs copy = {to, from, bytes, .runs = 1};
    return bytes ? streams->driver->copy(streams->compute, &copy) : NULL;
}

weft_status weft_streams_wait(const weft_streams *streams, weft_event *event) {
    double start = weft_now();
    for (bool first = true;; first = false) {
        bool reached;
        WEFT_TRY(streams->driver->reached(event, &reached));
        if (reached)
            return NULL;
        if (streams->pause)
            WEFT_TRY(streams->pause(streams->pause_context, first));
        else if (weft_now() - start < SPIN_SECONDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    }
}

weft_status weft_streams_drain(weft_streams *streams) {
    weft_callback meanwhile = streams->meanwhile;
    streams->meanwhile.call = NULL;
    WEFT_TRY(streams->driver->record(streams->compute, streams->drained));
    if (meanwhile.call)
        WEFT_TRY(meanwhile.call(meanwhile.context));
    WEFT_TRY(weft_streams_wait(streams, streams->drained));
    return streams->in_step ? NULL : streams->driver->take_fault(streams->driver_context);
}

static size_t piece_of(size_t left) {
    return left < BOUNCE_BYTES ? left : BOUNCE_BYTES;
}

weft_status weft_streams_write(weft_streams *streams, void *to, const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += BOUNCE_BYTES) {
        size_t piece = piece_of(bytes - at);
        memcpy(streams->bounce, (const char *)from + at, piece);
        WEFT_TRY(weft_streams_copy(streams, (char *)to + at, streams->bounce, piece));
        WEFT_TRY(weft_streams_drain(streams));
    }
    return NULL;
}

weft_status weft_streams_read(weft_streams *streams, void *to, const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += BOUNCE_BYTES) {
        size_t piece = piece_of(bytes - at);
        WEFT_TRY(weft_streams_copy(streams, streams->bounce, (const char *)from + at, piece));
        WEFT_TRY(weft_streams_drain(streams));
        memcpy((char *)to + at, streams->bounce, piece);
    }
    return NULL;
}
