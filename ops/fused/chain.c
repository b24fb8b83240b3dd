/* The fused chain. It is made from nodes that were checked, so it has no rules of its own. */
#include "ops/fused/chain.h"

const weft_op_def weft_op_chain = {
    .name = "chain",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_chain_attributes),
    .min_inputs = 1,
    .max_inputs = WEFT_CHAIN_MAX_INPUTS,
    .elementwise = true,
    .in_place = true,
};

const weft_op_def weft_op_summed_chain = {
    .name = "summed_chain",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_chain_attributes),
    .min_inputs = 1,
    .max_inputs = WEFT_CHAIN_MAX_INPUTS,
    .in_place = true,
};
