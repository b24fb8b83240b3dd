/* The primitives that convert between placements. Only the coordinator makes these nodes. In the
 * placed graph each output is its input, placed otherwise. */
#ifndef WEFT_OPS_EXCHANGE_H
#define WEFT_OPS_EXCHANGE_H

#include "graph/graph.h"

/* (partial sums of one dtype, all dense or all selected rows...) -> each replicated. It starts
 * where it stands in the graph, and is waited for where one of its results is first needed. */
extern const weft_op_def weft_op_all_reduce;

typedef struct weft_all_gather_attributes {
    int64_t runs; /* as in weft_share; the same on all ranks */
} weft_all_gather_attributes;

/* (split) -> replicated */
extern const weft_op_def weft_op_all_gather;

/* (replicated) -> split, with no traffic. The attributes are a weft_share: y is those runs of x. */
extern const weft_op_def weft_op_take_share;

#endif
