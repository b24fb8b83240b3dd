/* Adding up the gradients that autodiff finds for one value. */
#ifndef WEFT_COORDINATOR_STEP_GRADIENT_SUM_H
#define WEFT_COORDINATOR_STEP_GRADIENT_SUM_H

#include "graph/builder.h"

/* Like weft_sum, for terms of one shape. The zero-padded gradients of a tensor's slices are
 * concatenated instead of added. */
weft_value *weft_sum_gradients(weft_builder *b, weft_value *const *terms, int count);

#endif
