/* A model that is driven with a caller's tensors, and lends it tensors in return. All calls are
 * collective. */
#ifndef WEFT_TRAINER_MODEL_IN_MEMORY_H
#define WEFT_TRAINER_MODEL_IN_MEMORY_H

#include "trainer/model/model.h"

/* Starts the model, plans the example, and loads. */
WEFT_CHECKED weft_status weft_model_start_on(weft_model *model, const weft_model_spec *spec,
                                             weft_tensors example);

/* Chooses the memory in which results and parameters are lent. */
WEFT_CHECKED weft_status weft_model_lend_on(weft_model *model, DLDeviceType type);

/* Ends what the model has lent. The results are the gradients or the outputs, and are left as they
 * are by a step or a failure. */
WEFT_CHECKED weft_status weft_model_compute_on(weft_model *model, weft_action action,
                                               weft_tensors tensors, double *loss,
                                               weft_tensors *results);

#endif
