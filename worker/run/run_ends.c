/* A ring of timers and verdicts. */
#include "worker/run/run_ends.h"

#include <math.h>

#include "core/clock.h"
#include "ops/faults.h"
#include "worker/bind/attach.h"

enum {
    RING = 3 /* the two under way, and the one before, from which the older is timed */
};

typedef struct weft_run_ends {
    weft_run_end ring[RING];
    int next;
    const weft_run_end *latest_reached; /* or NULL */
    weft_bound flag;                    /* writes a verdict's `faulted` in the device's memory */
    weft_operand faulted;
} weft_run_ends;

static weft_status prepare_flag(weft_worker *worker, weft_run_ends *ends) {
    ends->faulted.tensor = (weft_tensor){.dtype = WEFT_F64, .device = worker->device.id};
    ends->flag.executor =
        (weft_executor){.op = &weft_op_fault_flag, .outputs = &ends->faulted, .output_count = 1};
    WEFT_TRY(weft_worker_attach(worker, &ends->flag, NULL));
    return worker->device.allocate(worker->arena, sizeof(double), &ends->faulted.tensor.data);
}

weft_status weft_run_ends_open(weft_worker *worker) {
    const weft_driver *driver = worker->device.driver;
    weft_run_ends *ends;
    void *verdicts;
    WEFT_TRY_NEW(worker->arena, ends, 1);
    WEFT_TRY(driver->allocate_pinned(worker->arena, RING * sizeof(weft_verdict), &verdicts));
    for (int i = 0; i < RING; i++) {
        ends->ring[i].verdict = (weft_verdict *)verdicts + i;
        WEFT_TRY(driver->new_timer(worker->arena, &ends->ring[i].timer));
    }
    worker->streams->ends = ends;
    return prepare_flag(worker, ends);
}

static weft_status fetch_verdict(const weft_streams *streams, const void *const *outputs, int count,
                                 weft_verdict *to) {
    weft_executor *flag = &streams->ends->flag.executor;
    WEFT_TRY(flag->kernel->run(flag));
    WEFT_TRY(
        weft_streams_copy(streams, &to->faulted, flag->outputs->tensor.data, sizeof to->faulted));
    for (int i = 0; i < count && i < WEFT_COUNT_OF(to->outputs); i++)
        WEFT_TRY(weft_streams_copy(streams, &to->outputs[i], outputs[i], sizeof(double)));
    return NULL;
}

weft_status weft_run_end_append(const weft_streams *streams, const void *const *outputs, int count,
                                double launched_at, weft_run_end **end) {
    weft_run_ends *ends = streams->ends;
    *end = &ends->ring[ends->next];
    (*end)->at = launched_at;
    ends->next = (ends->next + 1) % RING;
    if (ends->latest_reached == *end)
        ends->latest_reached = NULL;
    if (count)
        WEFT_TRY(fetch_verdict(streams, outputs, count, (*end)->verdict));
    return streams->driver->stamp(streams->compute, (*end)->timer);
}

/* A host that waits sees the end as it comes. One that comes late asks the device how long after
 * the end before it was. The two clocks drift, so the answer is kept between launch and now. */
weft_status weft_run_end_wait(const weft_streams *streams, weft_run_end *end) {
    const weft_run_end *before = streams->ends->latest_reached;
    bool is_past;
    double seconds = INFINITY;
    WEFT_TRY(streams->driver->reached(end->timer, &is_past));
    if (!is_past)
        WEFT_TRY(weft_streams_wait(streams, end->timer));
    else if (before)
        WEFT_TRY(streams->driver->seconds_between(before->timer, end->timer, &seconds));
    end->at = fmax(end->at, fmin(weft_now(), before ? before->at + seconds : INFINITY));
    streams->ends->latest_reached = end;
    return NULL;
}
