/* The product with GELU. It is made from nodes that were checked, so it has no rules. */
#include "ops/fused/matmul_gelu.h"

const weft_op_def weft_op_matmul_gelu = {
    .name = "matmul_gelu",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_matmul_attributes),
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 2,
    .factors = 2,
};
