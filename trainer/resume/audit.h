/* Reading all of a job's large files, which start-up only samples so that it does not grow with
 * them. That finds a damaged array in an .npz, and gives checkpoints the digests by which a resume
 * tells a small change in a large file. The coordinator reads. All calls are collective, and their
 * errors have been agreed on. */
#ifndef WEFT_TRAINER_RESUME_AUDIT_H
#define WEFT_TRAINER_RESUME_AUDIT_H

#include "checkpoint/manifest.h"
#include "trainer/session/session.h"

typedef struct weft_audit {
    weft_session *session;
    weft_dataset *data, *validation; /* either may be NULL */
    double started_at;               /* a value of weft_now */
    double seconds;                  /* spent so far */
} weft_audit;

/* Before a checkpoint: reads on for a small share of the job's time, which is shorter if it must
 * `hurry`, and extends the state's digests. Fails if the data is damaged or has changed. */
WEFT_CHECKED weft_status weft_audit_continue(weft_audit *audit, bool hurry, weft_run_state *state);

/* Refuses a checkpoint whose digests the files do not match. Otherwise *state takes them over. */
WEFT_CHECKED weft_status weft_audit_compare(const weft_audit *audit, const weft_manifest *manifest,
                                            weft_run_state *state);

/* For a job that has read all its data anyway: fails if that is damaged or has changed. */
WEFT_CHECKED weft_status weft_audit_data(weft_job *job, weft_dataset *data);

#endif
