/* The residual norms. They are made from nodes that were checked, so they have no rules of their
 * own. */
#include "ops/fused/residual_norm.h"

const weft_op_def weft_op_residual_norm = {
    .name = "residual_norm",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_residual_norm_attributes),
    .min_inputs = 3,
    .max_inputs = 4,
    .outputs = WEFT_NORM_OUTPUTS,
    .in_place = true,
};

const weft_op_def weft_op_residual_norm_grad = {
    .name = "residual_norm_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_residual_norm_attributes),
    .min_inputs = WEFT_NORM_GRAD_INPUTS,
    .max_inputs = WEFT_NORM_GRAD_INPUTS + WEFT_NORM_MOST_TERMS,
    .outputs = WEFT_NORM_GRAD_OUTPUTS,
    .in_place = true,
};
