/* A thread that runs blocking tasks in the order that they were posted, and sleeps when idle.
 */
#ifndef WEFT_COMM_MPI_QUEUE_H
#define WEFT_COMM_MPI_QUEUE_H

#include <stdatomic.h>

#include "comm/bucket.h"
#include "core/arena.h"
#include "core/timeline.h"

typedef struct weft_task {
    weft_status (*run)(const struct weft_task *task);
    weft_comm *comm;
    const char *name; /* for a timeline */
    size_t bytes;
    /* Whichever `run` needs. */
    weft_bucket bucket, *parts;
} weft_task;

typedef struct weft_queue weft_queue;

/* Releasing the arena finishes the posted tasks and ends the thread. Without `threaded` there
 * is no thread, and each task runs as it is posted. */
WEFT_CHECKED weft_status weft_queue_start(weft_arena *arena, bool threaded, weft_queue **queue);

/* Returns the task's ticket, from 1. Allocates nothing: a full queue makes it wait for room. */
uint64_t weft_queue_post(weft_queue *queue, weft_task task);

/* After a task has failed, no other runs, and every wait gives that task's error. */
WEFT_CHECKED weft_status weft_queue_wait(weft_queue *queue, uint64_t ticket);

/* Waits for all posted tasks, and leaves any error for the next wait. Returns the
 * seconds so far in which the thread had a task and nobody waited for it. */
double weft_queue_drain(weft_queue *queue);

/* Drains the queue, and notes later tasks in `timeline`, which may be NULL. */
void weft_queue_record(weft_queue *queue, weft_timeline *timeline);

/* Set while the posting thread waits. A task then polls eagerly, and otherwise spares the core.
 */
const atomic_bool *weft_queue_awaited(const weft_queue *queue);

#endif
