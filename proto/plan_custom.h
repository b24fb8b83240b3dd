/* The nodes of registered operators, to and from a plan's protobuf. Private to proto/. */
#ifndef WEFT_PROTO_PLAN_CUSTOM_H
#define WEFT_PROTO_PLAN_CUSTOM_H

#include "graph/graph.h"
#include "proto/plan.pb-c.h"

/* Sets message->custom, if the op is such a one. */
WEFT_CHECKED weft_status weft_plan_encode_custom(weft_arena *arena, const weft_op_def *op,
                                                 Weft__Pb__Plan__Node *message);

/* The op of a node that has `custom`. It borrows from the message. `graph` has all its values. */
WEFT_CHECKED weft_status weft_plan_decode_custom(const Weft__Pb__Plan__Node *message,
                                                 const weft_graph *graph, const weft_op_def **op);

#endif
