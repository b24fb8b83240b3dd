/* A thread that makes blocking calls in the order that they were posted, and sleeps between them.
 */
#ifndef WEFT_COMM_MPI_QUEUE_H
#define WEFT_COMM_MPI_QUEUE_H

#include <stdatomic.h>

#include "comm/bucket.h"
#include "core/arena.h"
#include "core/timeline.h"

typedef struct weft_call {
    weft_status (*run)(const struct weft_call *call);
    weft_comm *comm;
    const char *name; /* for a timeline */
    size_t bytes;
    /* Whichever `run` needs. */
    weft_bucket bucket, *parts;
} weft_call;

typedef struct weft_queue weft_queue;

/* Releasing the arena finishes the posted calls and ends the thread. Without `threaded` there
 * is none, and each call is made as it is posted. */
WEFT_CHECKED weft_status weft_queue_start(weft_arena *arena, bool threaded, weft_queue **queue);

/* Returns the call's ticket, from 1. Allocates nothing: a full queue makes it wait for room. */
uint64_t weft_queue_post(weft_queue *queue, weft_call call);

/* After a call has failed, no other is made, and every wait gives that call's error. */
WEFT_CHECKED weft_status weft_queue_wait(weft_queue *queue, uint64_t ticket);

/* Waits for all that were posted, and leaves any error for the next wait. Returns the
 * seconds so far in which the thread had a call and nobody waited for it. */
double weft_queue_drain(weft_queue *queue);

/* Drains the queue, and notes later calls in `timeline`, which may be NULL. */
void weft_queue_record(weft_queue *queue, weft_timeline *timeline);

/* Set while the poster is waiting, so that a call can tell whether to hurry or to spare the core.
 */
const atomic_bool *weft_queue_awaited(const weft_queue *queue);

#endif
