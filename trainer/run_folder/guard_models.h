/* Keeping --resume from replacing a saved model that the run cannot make again. */
#ifndef WEFT_TRAINER_RUN_FOLDER_GUARD_MODELS_H
#define WEFT_TRAINER_RUN_FOLDER_GUARD_MODELS_H

#include "checkpoint/manifest.h"
#include "trainer/folder.h"
#include "trainer/session/session.h"

/* Collective, and agreed on. After a resume: refuses to go on if the run of `steps` would replace
 * such a model, and lowers state->best_loss to that of the folder's best model. Changes no file.
 * `folder` is NULL on all ranks but the coordinator. */
WEFT_CHECKED weft_status weft_guard_saved_models(weft_session *session, const weft_folder *folder,
                                                 int64_t steps, weft_run_state *state);

#endif
