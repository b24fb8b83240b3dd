/* The job, and how its ranks come to fail together. */
#ifndef WEFT_TRAINER_JOB_H
#define WEFT_TRAINER_JOB_H

#include "comm/comm.h"
#include "core/table.h"
#include "weft/weft.h"

struct weft_job {
    weft_job_options options;
    weft_comm *comm;
    bool failed_together;
    weft_arena arena;     /* owns the operators */
    weft_table operators; /* weft_operator by type */
};

static inline int weft_rank(const weft_job *job) {
    return weft_comm_rank(job->comm);
}

static inline int weft_rank_count(const weft_job *job) {
    return weft_comm_size(job->comm);
}

static inline bool weft_is_coordinator(const weft_job *job) {
    return weft_rank(job) == 0;
}

/* After an error: whether the other ranks do not know of it. */
static inline bool weft_failure_is_local(const weft_job *job) {
    return weft_rank_count(job) > 1 && !job->failed_together;
}

/* Collective: gives all ranks the first one's error. An error that has not been through here is
 * one that this rank has alone, and ends the job by abort. */
WEFT_CHECKED weft_status weft_job_agree(weft_job *job, weft_status status);

/* Tells the user, if this is the coordinator. */
WEFT_PRINTF(2) void weft_job_note(const weft_job *job, const char *format, ...);

/* Collective. `all` gets each rank's `size` bytes, in rank order. */
WEFT_CHECKED weft_status weft_job_gather(const weft_job *job, weft_arena *scratch, const void *own,
                                         size_t size, void *all);

/* Collective. Replaces every rank's list by a copy of rank 0's, in `arena`. */
WEFT_CHECKED weft_status weft_share_strings(weft_comm *comm, weft_arena *arena, weft_strings *list);

#endif
