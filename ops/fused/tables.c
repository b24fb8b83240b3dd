/* The fused ops on tables. They are made from nodes that were checked, so they have no rules of
 * their own. */
#include "ops/fused/tables.h"

const weft_op_def weft_op_concat_lookups = {
    .name = "concat_lookups",
    .attributes_size = sizeof(weft_tables_attributes),
    .min_inputs = 2,
    .max_inputs = WEFT_VARIADIC,
    .outputs = 1,
};

const weft_op_def weft_op_scatter_tables = {
    .name = "scatter_tables",
    .attributes_size = sizeof(weft_tables_attributes),
    .min_inputs = 2,
    .max_inputs = WEFT_VARIADIC,
    .outputs = WEFT_VARIADIC,
};

const weft_op_def weft_op_gather_share = {
    .name = "gather_share",
    .attributes_size = sizeof(weft_gather_share_attributes),
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .looks_up = true,
    .checks = 1U << 1,
};
