/* The joined norms. They are made from nodes that were checked, so they have no rules of their own.
 */
#include "ops/fused/joined_norm.h"

const weft_op_def weft_op_joined_norm = {
    .name = "joined_norm",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_joined_norm_attributes),
    .min_inputs = 5,
    .max_inputs = 6,
    .outputs = 1,
};

const weft_op_def weft_op_joined_norm_grad = {
    .name = "joined_norm_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_joined_norm_attributes),
    .min_inputs = 6,
    .max_inputs = 6,
    .outputs = 3,
};
