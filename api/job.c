/* Jobs. */
#include <stdlib.h>

#include "api/options.h"
#include "devices/gpu.h"

const char *weft_version(void) {
    return WEFT_VERSION;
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
    return weft_rank(job);
}

int weft_job_size(const weft_job *job) {
    return weft_rank_count(job);
}

weft_status weft_job_all_gather(weft_job *job, const void *own, size_t bytes, void *all) {
    bool equal;
    job->failed_together = false;
    WEFT_TRY(weft_comm_all_equal(job->comm, bytes, &equal));
    weft_status refusal = NULL;
    if (!equal)
        refusal = weft_refuse("the ranks differ in the call that they make, or in its bytes");
    else if (bytes && (!own || !all))
        refusal = weft_refuse("there are %zu bytes to gather, but a pointer is NULL", bytes);
    WEFT_TRY(weft_job_agree(job, refusal));
    weft_arena scratch = {0};
    weft_status status = bytes ? weft_job_gather(job, &scratch, own, bytes, all) : NULL;
    weft_arena_release(&scratch);
    return status;
}

/* Every collective call starts by gathering one number from each rank, and none gathers this. */
#define FINISHED (UINT64_MAX - 1)

weft_status weft_job_finish(weft_job *job) {
    bool all_finished;
    job->failed_together = false;
    WEFT_TRY(weft_comm_all_equal(job->comm, FINISHED, &all_finished));
    return all_finished ? NULL
                        : weft_fail("rank %d has finished, but another rank still makes calls; all "
                                    "ranks must make the same calls, and take as many steps",
                                    weft_rank(job));
}

bool weft_job_failed_alone(const weft_job *job) {
    return weft_failure_is_local(job);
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

weft_status weft_count_gpus(int *count) {
    return weft_gpu_count(count);
}
