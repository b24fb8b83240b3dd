/* What `weft train` saves in a run's folder, and when: checkpoints, the best model and the final
 * one. */
#ifndef WEFT_TRAINER_RUN_FOLDER_SAVER_H
#define WEFT_TRAINER_RUN_FOLDER_SAVER_H

#include "trainer/folder.h"
#include "trainer/model/checkpoints.h"
#include "trainer/run_folder/stop_vote.h"

typedef struct weft_saver {
    weft_model *model;
    weft_session *session; /* the model's */
    weft_folder *folder;   /* NULL on all ranks but the coordinator */
    weft_checkpoint_store store;
    weft_stop_vote stop_vote;
    bool has_put_off;    /* the latest vote's decision, as the next step was under way already */
    const char *changed; /* on the coordinator: the settings that the resume changed; may be NULL */
} weft_saver;

/* All these are collective, and their errors have been agreed on unless a transport failed. */

/* Once the model's checkpoints are prepared and the folder is claimed. Resumes if the options say
 * so, and only if nothing is refused clears the folder of what came later. The time limit counts
 * from `started_at`, a value of weft_now. */
WEFT_CHECKED weft_status weft_saver_open(weft_model *model, weft_folder *folder, double started_at,
                                         weft_saver *saver);

/* After a step that is not the last: writes a checkpoint if one is due. Gives WEFT_STOPPED if the
 * run is to stop there. If the next step is under way already, either happens after that one. */
WEFT_CHECKED weft_status weft_saver_consider(weft_saver *saver, bool validated);

/* Not collective, but alike on all ranks. Whether the model may be saved after `step`, which is the
 * next to be taken, so that the step after that should not be launched ahead. */
bool weft_saver_may_save(const weft_saver *saver, int64_t step);

/* Saves the model as the run's best, if this validation loss is the lowest so far. */
WEFT_CHECKED weft_status weft_saver_keep_best(weft_saver *saver, double loss);

/* Saves the final model, after its checkpoint, and removes what is left of an overwritten run. */
WEFT_CHECKED weft_status weft_saver_finish(weft_saver *saver);

/* Not collective. Adds to a failure's message what is left to resume from. */
WEFT_CHECKED weft_status weft_saver_reassure(const weft_saver *saver, weft_status status);

#endif
