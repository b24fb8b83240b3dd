/* The nodes in which a worker runs a plan's sharded updates. Plans never hold them. */
#ifndef WEFT_OPS_FUSED_SHARDED_UPDATE_H
#define WEFT_OPS_FUSED_SHARDED_UPDATE_H

#include "ops/exchange.h"
#include "ops/training/update.h"

typedef struct weft_sharded_update_attributes {
    weft_exchange_attributes exchange;
    weft_update_attributes update;
    int64_t is_summed; /* the gradient is replicated, so only the all-gather exchanges anything */
} weft_sharded_update_attributes;

/* Reduce-scatter, update and all-gather in one. The inputs are an update's: the whole weight, this
 * rank's term of the whole gradient, and flat shards of the state. As for an update, the binder may
 * add the weight's bfloat16 copy. A lazy update's gradient may be selected rows, already summed. */
extern const weft_op_def weft_op_sharded_update;

/* (weight) -> this rank's flat shard, in the weight's own memory, which stays row-major. An update
 * may mutate the shard, and an all_gather of it writes to the weight. */
extern const weft_op_def weft_op_weight_shard;

#endif
