/* The rotary position embedding. It turns pairs (a, b) of the first numbers of each row:
 *
 *     (a, b) -> (a cos - b sin, b cos + a sin) */
#ifndef WEFT_OPS_ROTARY_H
#define WEFT_OPS_ROTARY_H

#include "graph/builder.h"

typedef struct weft_rotary_attributes {
    int64_t turned;      /* how many of a row's numbers are in pairs. The rest are copied */
    int64_t interleaved; /* a pair is two neighbours, and otherwise one number of each half */
} weft_rotary_attributes;

/* (x, cosines, sines) -> y. The two tables have one shape, of x's rank, and their leading axes
 * broadcast to x's. A row of theirs has an entry for each turned number, or one for each pair. */
extern const weft_op_def weft_op_rotary;
/* (dy, cosines, sines) -> dx */
extern const weft_op_def weft_op_rotary_grad;

/* If x is a transpose that keeps its rows, as from [batch, length, heads, width], the rows are
 * turned before it. The transpose then stays next to attention, which reads through it. */
weft_value *weft_rotary(weft_builder *b, weft_value *x, weft_value *cosines, weft_value *sines,
                        weft_rotary_attributes attributes);

#endif
