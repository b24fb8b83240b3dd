/* Choosing the checkpoint to resume from, and restoring it. */
#ifndef WEFT_TRAINER_RUN_FOLDER_RESUME_H
#define WEFT_TRAINER_RUN_FOLDER_RESUME_H

#include "trainer/run_folder/checkpoints.h"

/* Collective, and agreed on. Takes the newest whole one, if there is any, for a run of `steps`.
 * Changes no file. */
WEFT_CHECKED weft_status weft_resume(weft_checkpoints *checkpoints, int64_t steps);

/* After that, for a run with a folder: refuses to go on if it would replace a model that it cannot
 * make again, and lowers the best loss to that of the best model there. */
WEFT_CHECKED weft_status weft_resume_guard_models(weft_checkpoints *checkpoints, int64_t steps);

#endif
