/* What a mask [..., queries, keys] holds on each side of a diagonal.
 *
 * Exporters build a causal mask as a whole matrix: they compare positions or store a triangle, and
 * combine that with a padding mask, element by element. The same steps can be taken once for the
 * past and once for the future, and there the triangle is just a number. */
#ifndef WEFT_ONNX_RECOGNIZE_MASK_SIDES_H
#define WEFT_ONNX_RECOGNIZE_MASK_SIDES_H

#include "core/table.h"
#include "graph/builder.h"

/* For query i and key j, a value equals `past` if j <= i + diagonal, and otherwise `future`. Both
 * broadcast to its shape. They are one value if it has no diagonal, which is never negative. */
typedef struct weft_sides {
    weft_value *past, *future;
    int64_t diagonal;
} weft_sides;

/* Remembers its answers, so that the layers of a model share them. */
typedef struct weft_side_finder {
    weft_builder *b;
    weft_arena *scratch;
    const void *const *stored; /* by value: the contents of a variable that never changes */
    bool *fixed;               /* by value: it is the same in every step, and known now */
    weft_table forms;          /* by value */
} weft_side_finder;

/* The finder answers for the values that the builder's graph has by now. The builder must fold. */
WEFT_CHECKED weft_status weft_side_finder_start(weft_arena *scratch, weft_builder *b,
                                                const void *const *stored,
                                                weft_side_finder *finder);

/* Appends the nodes that the sides need. Errors go to the builder. */
weft_sides weft_sides_of(weft_side_finder *finder, weft_value *x);

#endif
