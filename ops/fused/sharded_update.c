/* These ops are made from nodes that were checked, so they have no rules of their own. */
#include "ops/fused/sharded_update.h"

const weft_op_def weft_op_sharded_update = {
    .name = "sharded_update",
    .attributes_size = sizeof(weft_sharded_update_attributes),
    .mutates = 1U << WEFT_UPDATE_PARAMETER | 3U << WEFT_UPDATE_STATE,
    .takes_rows = true,
    .exchanges = true,
    .updates = true,
};

const weft_op_def weft_op_weight_shard = {.name = "weight_shard"};
