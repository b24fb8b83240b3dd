/* Unrolling a plan's schedule into one straight graph for a stage. */
#ifndef WEFT_GRAPH_UNROLL_H
#define WEFT_GRAPH_UNROLL_H

#include "graph/plan.h"

/* The number of the operand's peer in the pipeline's group, for each input and then each output. */
typedef struct weft_transfer_attributes {
    const int64_t *peers;
} weft_transfer_attributes;

/* (values to send...) -> values received, row-major and byte for byte. All are posted together, and
 * those between two ranks match in order. Unrolling makes these nodes; plans never hold them. */
extern const weft_op_def weft_op_transfer;

/* Fills an empty graph with all that the ranks of one stage do in a step, in order and with global
 * shapes: a node for each micro-batch that needs one, and the transfers. It has every input of the
 * plan, in the plan's order, and those that the stage does not read have no rows. */
WEFT_CHECKED weft_status weft_plan_unroll(const weft_plan *plan, int stage, weft_graph *graph);

/* Whether any input or output of the node differs from one micro-batch to the next. */
bool weft_has_varying_operand(const weft_node *node);

/* For each node's id, whether it runs for every micro-batch rather than once in a step. */
WEFT_CHECKED weft_status weft_plan_find_repeated(weft_arena *arena, const weft_graph *graph,
                                                 bool **repeats);

#endif
