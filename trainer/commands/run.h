/* `weft run`: inference on a data set's files, with the batches' outputs joined in one file. */
#ifndef WEFT_TRAINER_COMMANDS_RUN_H
#define WEFT_TRAINER_COMMANDS_RUN_H

#include "trainer/model/model.h"

/* Collective. The model is new, and has been entered. */
WEFT_CHECKED weft_status weft_command_run(weft_model *model, const weft_model_spec *spec);

#endif
