/* A model's checkpoints in folders that the caller names. Both calls are collective. */
#ifndef WEFT_TRAINER_MODEL_FOLDERS_H
#define WEFT_TRAINER_MODEL_FOLDERS_H

#include "trainer/model/model.h"

WEFT_CHECKED weft_status weft_checkpoint_to_folder(weft_model *model, const char *folder);
WEFT_CHECKED weft_status weft_restore_from_folder(weft_model *model, const char *folder,
                                                  int64_t *step);

#endif
