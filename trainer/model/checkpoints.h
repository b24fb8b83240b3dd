/* A model's checkpoints: resuming from one, and writing the next. `weft train` decides when
 * (run_folder/saver.h), and so does a caller of the library (folders.h). */
#ifndef WEFT_TRAINER_MODEL_CHECKPOINTS_H
#define WEFT_TRAINER_MODEL_CHECKPOINTS_H

#include "trainer/model/model.h"

/* A directory whose checkpoints are this model's. */
typedef struct weft_checkpoint_store {
    const char *directory;
    int64_t saved_step; /* of the newest checkpoint, or 0 */
    /* On the coordinator: the checkpoints there are of a run that this one overwrites. They stay,
     * and the next is written as WEFT_CHECKPOINT_NEW. */
    bool has_older_run;
} weft_checkpoint_store;

/* These are collective, and their errors have been agreed on unless a transport failed. */

/* Once the model is loaded and knows its total steps. Checkpoints record the data sets, of which
 * either may be NULL. */
WEFT_CHECKED weft_status weft_model_prepare_checkpoints(weft_model *model, weft_dataset *training,
                                                        weft_dataset *validation);

/* Refuses a directory that some rank cannot write to. */
WEFT_CHECKED weft_status weft_model_check_store(weft_model *model,
                                                const weft_checkpoint_store *store);

/* Restores the newest whole checkpoint, if there is one, and refuses one after `last_step`. Changes
 * no file. With `verifies_first`, a damaged checkpoint changes no variable either. The coordinator
 * gets in *changed the settings that differ from the checkpoint's and may, or NULL. */
WEFT_CHECKED weft_status weft_model_resume(weft_model *model, weft_checkpoint_store *store,
                                           int64_t last_step, bool verifies_first,
                                           const char **changed);

/* Sets aside the checkpoints after the saved step, and removes old and partial ones. */
WEFT_CHECKED weft_status weft_model_tidy_store(weft_model *model,
                                               const weft_checkpoint_store *store);

/* Writes a checkpoint of the latest step, unless the store has it, and then removes old ones. In a
 * `hurry`, less time goes to auditing the files. */
WEFT_CHECKED weft_status weft_model_write_checkpoint(weft_model *model,
                                                     weft_checkpoint_store *store, bool hurry);

/* On the coordinator: removes all partial checkpoints, and all whole ones but the `keep` newest. */
void weft_model_prune_store(const weft_model *model, const weft_checkpoint_store *store, int keep);

#endif
