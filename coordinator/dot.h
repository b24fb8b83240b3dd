/* A picture of a plan, for Graphviz. */
#ifndef WEFT_COORDINATOR_DOT_H
#define WEFT_COORDINATOR_DOT_H

#include "coordinator/search/estimate.h"
#include "core/file.h"

/* Draws the forward pass, with a column for each stage. The arena owns the text. */
WEFT_CHECKED weft_status weft_draw_plan(weft_arena *arena, const weft_plan *plan,
                                        const weft_estimate *estimate, weft_bytes *text);

#endif
