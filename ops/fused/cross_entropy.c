/* The fused cross-entropy. It is made from nodes that were checked, so it has no rules. */
#include "ops/fused/cross_entropy.h"

const weft_op_def weft_op_fused_cross_entropy = {
    .name = "fused_cross_entropy",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_fused_cross_entropy_attributes),
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 2,
    .checks = 1U << 1,
};
