/* A training run's checkpoints: resuming from one, and writing the next. */
#ifndef WEFT_TRAINER_RUN_FOLDER_CHECKPOINTS_H
#define WEFT_TRAINER_RUN_FOLDER_CHECKPOINTS_H

#include "checkpoint/write.h"
#include "trainer/loader/audit.h"
#include "trainer/run_folder/folder.h"
#include "trainer/run_folder/settings.h"
#include "trainer/stop_vote.h"

typedef struct weft_checkpoints {
    weft_session *session;
    const weft_train_options *options;
    weft_folder *folder; /* on the coordinator; NULL for a run without metrics */
    const char *directory;
    weft_checkpoint_writer writer;
    weft_stop_vote stop_vote;
    weft_audit audit;
    bool stopping; /* so that the last checkpoint must be quick */
    /* Where the run stands, which the caller keeps up to date. Only the coordinator has settings.
     */
    weft_run_state state;
    int64_t saved_step;  /* of the newest checkpoint, or 0 */
    bool verifies_first; /* a resume reads twice, so that a damaged checkpoint changes nothing */
    const char *changed; /* on the coordinator: the settings that the resume changed; may be NULL */
} weft_checkpoints;

/* All these are collective, and their errors have been agreed on unless a transport failed. */

/* Once the weights are loaded and the folder is claimed. Restores the variables and the state if
 * the options say so, and only if nothing is refused clears the folder of what came later. The
 * time limit counts from `started_at`, a value of weft_now. */
WEFT_CHECKED weft_status weft_checkpoints_open(weft_session *session, const weft_run_givens *givens,
                                               weft_folder *folder, double started_at,
                                               weft_checkpoints *checkpoints);

/* The two ends of that, for a caller that sets the directory and resumes by itself. Tidying checks
 * that all ranks can write there, and sets aside the checkpoints after `saved_step`. */
WEFT_CHECKED weft_status weft_checkpoints_start(weft_session *session,
                                                const weft_run_givens *givens,
                                                weft_checkpoints *checkpoints);
WEFT_CHECKED weft_status weft_checkpoints_tidy(weft_checkpoints *checkpoints);

/* Restores the newest whole checkpoint in the directory, if there is one. */
WEFT_CHECKED weft_status weft_checkpoints_resume(weft_checkpoints *checkpoints, int64_t steps);

/* Writes one of the present state, unless there is one already. */
WEFT_CHECKED weft_status weft_checkpoints_save(weft_checkpoints *checkpoints);

/* After a step that is not the last: writes one if it is due. Gives WEFT_STOPPED if the run is to
 * stop there. */
WEFT_CHECKED weft_status weft_checkpoints_consider(weft_checkpoints *checkpoints, bool validated);

/* Saves the model as the run's best, if this validation loss is the lowest so far. */
WEFT_CHECKED weft_status weft_checkpoints_keep_best(weft_checkpoints *checkpoints, double loss);

/* Saves the final model, after its checkpoint, and removes what is left of an overwritten run. */
WEFT_CHECKED weft_status weft_checkpoints_finish(weft_checkpoints *checkpoints);

/* Not collective. Adds to a failure's message what is left to resume from. */
WEFT_CHECKED weft_status weft_checkpoints_reassure(const weft_checkpoints *checkpoints,
                                                   weft_status status);

#endif
