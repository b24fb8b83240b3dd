/* `weft train`: epochs over a data set's files, with validation, a run's folder and a report. */
#ifndef WEFT_TRAINER_COMMANDS_TRAIN_H
#define WEFT_TRAINER_COMMANDS_TRAIN_H

#include "trainer/model/model.h"

/* Collective. The model is new, and has been entered. */
WEFT_CHECKED weft_status weft_command_train(weft_model *model, const weft_model_spec *spec);

#endif
