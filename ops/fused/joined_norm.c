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

const weft_op_def weft_op_masking_norm = {
    .name = "masking_norm",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_joined_norm_attributes),
    .min_inputs = 5,
    .max_inputs = 6,
    .outputs = 2,
};

const weft_op_def weft_op_joined_statistics = {
    .name = "joined_statistics",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_cast_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 3,
};

const weft_op_def weft_op_norm_grad_sums = {
    .name = "norm_grad_sums",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_joined_norm_attributes),
    .min_inputs = 6,
    .max_inputs = 6,
    .outputs = 3,
};

const weft_op_def weft_op_restoring_norm_grad = {
    .name = "restoring_norm_grad",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_joined_norm_attributes),
    .min_inputs = 6,
    .max_inputs = 6,
    .outputs = 3,
};

const weft_op_def weft_op_norm_grad_input = {
    .name = "norm_grad_input",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_joined_norm_attributes),
    .min_inputs = 8,
    .max_inputs = 9,
    .outputs = 1,
};
