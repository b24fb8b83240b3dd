/* Tensor lists. Shapes are concrete, so a list's length and elements are known when the graph is
 * built. A list is therefore only a value that points at other values: no node reads a list, and
 * plans hold none. Gradients and placements belong to the elements. */
#ifndef WEFT_OPS_LIST_H
#define WEFT_OPS_LIST_H

#include "graph/builder.h"

typedef struct weft_list_item {
    weft_value *tensor;  /* NULL for an empty element */
    weft_value *offsets; /* where each sequence of a ragged tensor starts, or NULL */
} weft_list_item;

/* Copies the items. */
weft_value *weft_list(weft_builder *b, const weft_list_item *items, int count);

/* What weft_sum does with lists: adds them element by element. The result is as long as the
 * longest, empty elements are skipped, and those that are added must have equal offsets. */
weft_value *weft_sum_lists(weft_builder *b, weft_value *const *lists, int count);

#endif
