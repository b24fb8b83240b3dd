/* Jobs. */
#include "trainer/job.h"

#include <stdlib.h>
#include <string.h>

#include "core/arena.h"

const char *weft_version(void) {
    return WEFT_VERSION;
}

weft_status weft_copy_options(void *defaults, const void *given) {
    size_t known = *(const size_t *)defaults, size = given ? *(const size_t *)given : 0;
    if (size < sizeof size || size > known)
        return weft_refuse(
            "the options were not initialized, or are of a newer weft than " WEFT_VERSION);
    memcpy(defaults, given, size);
    return NULL;
}

weft_status weft_job_open(const weft_job_options *options, weft_job **job) {
    weft_job opened = {.options = WEFT_JOB_OPTIONS};
    *job = NULL;
    WEFT_TRY(weft_copy_options(&opened.options, options));
    double timeout = opened.options.timeout;
    if (!(timeout >= 0))
        return weft_refuse("the timeout is %g, but must be a number of seconds", timeout);
    if ((size_t)opened.options.ranks > WEFT_RANKS_COMMUNICATOR)
        return weft_refuse("unknown choice of ranks");
    if (opened.options.communicator && opened.options.ranks != WEFT_RANKS_COMMUNICATOR)
        return weft_refuse("a communicator is given, so set `ranks` to WEFT_RANKS_COMMUNICATOR");
    weft_comm_options wanted = {.allow_shared = opened.options.transport != WEFT_TRANSPORT_MPI,
                                .timeout = timeout > 0 ? timeout : WEFT_DEFAULT_TIMEOUT,
                                .ranks = opened.options.ranks,
                                .communicator = opened.options.communicator};
    WEFT_TRY(weft_comm_open_with(wanted, &opened.comm));
    *job = malloc(sizeof opened);
    WEFT_TRY_POINTER(*job);
    **job = opened;
    return NULL;
}

int weft_job_rank(const weft_job *job) {
    return weft_comm_rank(job->comm);
}

int weft_job_size(const weft_job *job) {
    return weft_comm_size(job->comm);
}

bool weft_job_failed_alone(const weft_job *job) {
    return weft_job_size(job) > 1 && !job->failed_together;
}

void weft_job_abort(weft_job *job, int exit_status) {
    weft_comm_abort(job->comm, exit_status);
}

void weft_job_close(weft_job *job) {
    if (!job)
        return;
    weft_comm_close(job->comm);
    weft_arena_release(&job->arena);
    free(job);
}

weft_status weft_job_agree(weft_job *job, weft_status status) {
    status = weft_comm_agree(job->comm, status);
    job->failed_together = status && !weft_comm_is_broken(job->comm);
    return status;
}

void weft_job_note(const weft_job *job, const char *format, ...) {
    if (!weft_is_coordinator(job) || !job->options.on_note)
        return;
    va_list list;
    va_start(list, format);
    weft_status line = weft_error_from_list(WEFT_OK, format, list); /* it makes names harmless */
    va_end(list);
    job->options.on_note(job->options.context, weft_status_message(line));
    weft_status_free(line);
}
