/* The ends of the runs that a device has been given: when each came, and what a step left there.
 * Two runs may be under way at once, and they are waited for in order. Private to worker/. */
#ifndef WEFT_WORKER_RUN_RUN_ENDS_H
#define WEFT_WORKER_RUN_RUN_ENDS_H

#include "graph/plan.h"
#include "worker/run/streams.h"
#include "worker/state.h"

/* What a step left. The step after it may have overwritten the device's own since. */
typedef struct weft_verdict {
    double outputs[WEFT_TRAINING_GRADIENT_NORM + 1]; /* those of them that the step has */
    double faulted; /* not 0 if this device had noted a fault by then */
} weft_verdict;

typedef struct weft_run_end {
    weft_event *timer;
    weft_verdict *verdict; /* pinned */
    double at;             /* by weft_now: the launch, until the end has been waited for */
} weft_run_end;

/* Once for a worker and its branches: sets worker->streams->ends. */
WEFT_CHECKED weft_status weft_run_ends_open(weft_worker *worker);

/* Appends the end of a run that was launched at `launched_at`. `outputs` are a step's, in the
 * device's memory. Any other run has a `count` of 0. The end lasts until the third after it is
 * appended. */
WEFT_CHECKED weft_status weft_run_end_append(const weft_streams *streams,
                                             const void *const *outputs, int count,
                                             double launched_at, weft_run_end **end);

/* Waits for it, and sets `at` to when the device got there, however late the host looks. */
WEFT_CHECKED weft_status weft_run_end_wait(const weft_streams *streams, weft_run_end *end);

#endif
