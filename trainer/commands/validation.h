/* One pass over the validation data. */
#ifndef WEFT_TRAINER_COMMANDS_VALIDATION_H
#define WEFT_TRAINER_COMMANDS_VALIDATION_H

#include "trainer/loader/files.h"
#include "trainer/model/model.h"

/* Collective. Fills in the report's loss and metrics, which are the same on all ranks. */
WEFT_CHECKED weft_status weft_validate(weft_model *model, weft_loader *loader,
                                       weft_validation_report *report);

#endif
