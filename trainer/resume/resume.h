/* Choosing the checkpoint to resume from, and restoring it. */
#ifndef WEFT_TRAINER_RESUME_RESUME_H
#define WEFT_TRAINER_RESUME_RESUME_H

#include "trainer/resume/audit.h"

typedef struct weft_resume_request {
    weft_session *session;
    const weft_audit *audit;
    const char *directory; /* of the checkpoints */
    int64_t steps;         /* at which this run ends */
    bool verifies_first;   /* read twice, so that a damaged checkpoint changes no variable */
} weft_resume_request;

/* Collective, and agreed on. It changes no file. */

/* Restores the variables and *state from the newest checkpoint that is not damaged. state->step is
 * 0 if there is no checkpoint. The coordinator gives this run's settings in *state, and gets in
 * *changed a list of the settings that differ and may, or NULL. */
WEFT_CHECKED weft_status weft_resume(const weft_resume_request *request, weft_run_state *state,
                                     const char **changed);

/* Not collective, and called before planning: the memory that the newest readable checkpoint in a
 * run's folder was planned for, or 0. Whatever is wrong there is left for weft_resume to report. */
double weft_resume_planned_memory(const char *run);

#endif
