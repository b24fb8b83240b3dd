/* A plan on the wire. The encoding is private to one job, whose ranks all run the same weft, so it
 * has no version and may change freely. */
#ifndef WEFT_PROTO_PLAN_H
#define WEFT_PROTO_PLAN_H

#include "core/file.h"
#include "graph/plan.h"

WEFT_CHECKED weft_status weft_plan_encode(weft_arena *arena, const weft_plan *plan,
                                          weft_bytes *bytes);

/* Checks all that it reads, and verifies the graph. The arena owns the result; `bytes` may go. */
WEFT_CHECKED weft_status weft_plan_decode(weft_arena *arena, weft_bytes bytes, weft_plan *plan);

#endif
