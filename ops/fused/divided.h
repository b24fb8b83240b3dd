/* A sum over ranks and the update that reads it, as one node. */
#ifndef WEFT_OPS_FUSED_DIVIDED_H
#define WEFT_OPS_FUSED_DIVIDED_H

#include "ops/exchange.h"
#include "ops/training/update.h"

typedef struct weft_divided_update_attributes {
    weft_exchange_attributes exchange;
    weft_update_attributes update;
} weft_divided_update_attributes;

/* As an update, but its gradient is this rank's term of a dense sum. Workers make these nodes;
 * plans never hold them. */
extern const weft_op_def weft_op_divided_update;

/* Whether the node is an update, and all that reads a dense sum over the data axis. `reads` is from
 * weft_graph_count_reads. */
bool weft_update_is_divisible(const weft_node *node, const int *reads);

#endif
