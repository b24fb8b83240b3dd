/* A ring of tasks between one thread that posts them and one that runs them. */
#include "comm/mpi/queue.h"

#include <pthread.h>
#include <string.h>

#include "core/clock.h"

enum {
    CAPACITY = 256
};

struct weft_queue {
    atomic_bool awaited;
    bool threaded;
    pthread_t thread;
    pthread_mutex_t lock;   /* over all below */
    pthread_cond_t changed; /* one serves both threads, as they never wait at once */
    uint64_t posted, finished;
    bool closing;
    double unawaited, accounted_at;
    weft_timeline *timeline;
    weft_status error;
    weft_task tasks[CAPACITY];
};

/* Adds up the time in which a task ran and nobody waited. Call it with the lock, before either fact
 * changes. */
static double account(weft_queue *queue) {
    double now = weft_now();
    if (queue->finished < queue->posted && !queue->awaited)
        queue->unawaited += now - queue->accounted_at;
    return queue->accounted_at = now;
}

/* Needs the lock, and releases it while the task runs. */
static void run_next_task(weft_queue *queue) {
    const weft_task *task = &queue->tasks[queue->finished % CAPACITY];
    weft_status error = queue->error;
    pthread_mutex_unlock(&queue->lock);
    double start = weft_now();
    if (!error)
        error = task->run(task);
    pthread_mutex_lock(&queue->lock);
    weft_interval made = {start, account(queue), task->name, .bytes = (int64_t)task->bytes};
    if (queue->timeline)
        weft_timeline_add(queue->timeline, made);
    queue->error = error;
    queue->finished++;
    pthread_cond_broadcast(&queue->changed);
}

static void *serve(void *object) {
    weft_queue *queue = object;
    pthread_mutex_lock(&queue->lock);
    while (queue->finished < queue->posted || !queue->closing) {
        if (queue->finished == queue->posted)
            pthread_cond_wait(&queue->changed, &queue->lock);
        else
            run_next_task(queue);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

static void stop(void *object) {
    weft_queue *queue = object;
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
    if (queue->threaded)
        pthread_join(queue->thread, NULL);
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
    weft_status_free(queue->error);
}

weft_status weft_queue_start(weft_arena *arena, bool threaded, weft_queue **queue) {
    weft_queue *made;
    WEFT_TRY_NEW(arena, made, 1);
    *made = (weft_queue){.threaded = threaded,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER};
    int code = threaded ? pthread_create(&made->thread, NULL, serve, made) : 0;
    if (code)
        return weft_fail("cannot start the thread that talks to other ranks: %s", strerror(code));
    *queue = made;
    return weft_arena_defer(arena, stop, made);
}

/* Needs the lock. */
static void await(weft_queue *queue, uint64_t ticket) {
    account(queue);
    queue->awaited = queue->finished < ticket;
    while (queue->finished < ticket) {
        if (queue->threaded)
            pthread_cond_wait(&queue->changed, &queue->lock);
        else
            run_next_task(queue);
    }
    account(queue);
    queue->awaited = false;
}

uint64_t weft_queue_post(weft_queue *queue, weft_task task) {
    pthread_mutex_lock(&queue->lock);
    if (queue->posted >= CAPACITY)
        await(queue, queue->posted - CAPACITY + 1);
    account(queue);
    queue->tasks[queue->posted % CAPACITY] = task;
    uint64_t ticket = ++queue->posted;
    if (!queue->threaded)
        await(queue, ticket);
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
    return ticket;
}

weft_status weft_queue_wait(weft_queue *queue, uint64_t ticket) {
    pthread_mutex_lock(&queue->lock);
    await(queue, ticket);
    weft_status error = queue->error;
    pthread_mutex_unlock(&queue->lock);
    return error ? weft_fail("%s", weft_status_message(error)) : NULL;
}

double weft_queue_drain(weft_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    await(queue, queue->posted);
    double unawaited = queue->unawaited;
    pthread_mutex_unlock(&queue->lock);
    return unawaited;
}

void weft_queue_record(weft_queue *queue, weft_timeline *timeline) {
    pthread_mutex_lock(&queue->lock);
    await(queue, queue->posted);
    queue->timeline = timeline;
    pthread_mutex_unlock(&queue->lock);
}

const atomic_bool *weft_queue_awaited(const weft_queue *queue) {
    return &queue->awaited;
}
