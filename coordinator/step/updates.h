/* What a training step does with its gradients. */
#ifndef WEFT_COORDINATOR_STEP_UPDATES_H
#define WEFT_COORDINATOR_STEP_UPDATES_H

#include "coordinator/step/parameter.h"
#include "graph/builder.h"

/* Adds the optimizer's updates and the weights' moving average, and marks the gradients' norm as
 * the next output if the optimizer clips. `gradients` has an entry, which may be NULL, for each
 * parameter that has a value. */
WEFT_CHECKED weft_status weft_add_updates(weft_builder *b, const weft_optimizer *optimizer,
                                          const weft_parameter *parameters, int count,
                                          weft_value *const *gradients);

#endif
