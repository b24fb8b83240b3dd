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

static inline bool weft_is_coordinator(const weft_job *job) {
    return weft_comm_rank(job->comm) == 0;
}

/* Collective: gives all ranks the first one's error. An error that has not been through here is
 * one that this rank has alone, and ends the job by abort. */
WEFT_CHECKED weft_status weft_job_agree(weft_job *job, weft_status status);

/* Tells the user, if this is the coordinator. */
WEFT_PRINTF(2) void weft_job_note(const weft_job *job, const char *format, ...);

/* Copies a caller's options, which may be of an older and shorter version, over the defaults. */
WEFT_CHECKED weft_status weft_copy_options(void *defaults, const void *given);

#endif
