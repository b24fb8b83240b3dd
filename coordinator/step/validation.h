/* The outputs of a validation step. */
#ifndef WEFT_COORDINATOR_STEP_VALIDATION_H
#define WEFT_COORDINATOR_STEP_VALIDATION_H

#include "coordinator/step/step.h"

void weft_add_validation(weft_builder *b, const weft_step_spec *spec);

#endif
