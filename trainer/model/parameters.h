/* Reading and writing a model's parameters and learning rate, as weft/model.h describes. All calls
 * are collective, and their errors have been agreed on unless a transport failed. */
#ifndef WEFT_TRAINER_MODEL_PARAMETERS_H
#define WEFT_TRAINER_MODEL_PARAMETERS_H

#include "trainer/model/model.h"

WEFT_CHECKED weft_status weft_read_parameter(weft_model *model, const char *name, DLTensor *value);
WEFT_CHECKED weft_status weft_write_parameter(weft_model *model, const char *name,
                                              const DLTensor *value);
WEFT_CHECKED weft_status weft_write_learning_rate(weft_model *model, double rate);

/* Refuses a model that keeps no moving average. */
WEFT_CHECKED weft_status weft_save_average(weft_model *model, const char *path);

#endif
