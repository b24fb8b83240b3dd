/* The squared norm. It is made from nodes that were checked, so it has no rules of its own. */
#include "ops/fused/squared_norm.h"

const weft_op_def weft_op_squared_norm = {
    .name = "squared_norm",
    .min_inputs = 1,
    .max_inputs = WEFT_VARIADIC,
    .outputs = 1,
    .takes_rows = true,
};
