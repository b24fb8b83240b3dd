/* The table through which libweft calls this module. */
#include <math.h>

#include "comm/mpi/job.h"
#include "comm/mpi/mpi.h"
#include "comm/mpi_module.h"

static void drain(weft_mpi_job *job) {
    weft_queue_drain(job->queue);
}

static bool is_broken(const weft_mpi_job *job) {
    return weft_watch_failed(job->watch);
}

static const char *host(const weft_mpi_job *job, int rank) {
    return weft_watch_host(job->watch, rank);
}

static weft_status pause_for_device(weft_mpi_job *job, bool first_of_wait) {
    if (first_of_wait)
        weft_waiter_reset(&job->device);
    return weft_waiter_pause(&job->device, false);
}

static weft_comm_times account(weft_mpi_job *job, double seconds) {
    double unawaited = weft_queue_drain(job->queue);
    double waiting = fmin(job->caller.exposed + job->background.exposed, seconds);
    return (weft_comm_times){.exchange = seconds - waiting,
                             .waiting = waiting,
                             .hidden = unawaited - job->background.hidden};
}

static void record(weft_mpi_job *job, weft_timeline *timeline) {
    weft_queue_record(job->queue, timeline);
}

static void guard(weft_mpi_job *job, const char *doing) {
    weft_watch_time(job->watch, doing);
}

const weft_mpi_module weft_mpi_exports = {.open = weft_mpi_open,
                                          .is_guest = weft_mpi_is_guest,
                                          .insist = weft_watch_insist,
                                          .abort = weft_mpi_abort,
                                          .drain = drain,
                                          .is_broken = is_broken,
                                          .host = host,
                                          .pause = pause_for_device,
                                          .account = account,
                                          .record = record,
                                          .guard = guard};
