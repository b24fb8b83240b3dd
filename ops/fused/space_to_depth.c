/* These ops are made from nodes that were checked, so they have no rules of their own. */
#include "ops/fused/space_to_depth.h"

const weft_op_def weft_op_space_to_depth = {
    .name = "space_to_depth",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_window),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
};

const weft_op_def weft_op_depth_to_space = {
    .name = "depth_to_space",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_window),
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
};
