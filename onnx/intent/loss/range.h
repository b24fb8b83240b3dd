/* Whether a value holds probabilities, found from the range that its nodes confine it to. */
#ifndef WEFT_ONNX_INTENT_LOSS_RANGE_H
#define WEFT_ONNX_INTENT_LOSS_RANGE_H

#include "graph/graph.h"

/* The last squashing function that a value has come through, with no layer since. */
typedef enum weft_squash {
    WEFT_NOT_SQUASHED,
    WEFT_BY_SIGMOID,
    WEFT_BY_SOFTMAX,
    WEFT_BY_LOG_SOFTMAX,
} weft_squash;

typedef struct weft_range {
    double low, high; /* bounds on every element, whatever the inputs and weights */
    weft_squash squash;
    const weft_node *squasher; /* NULL if not squashed */
} weft_range;

/* One for each value's id. */
WEFT_CHECKED weft_status weft_find_ranges(weft_arena *arena, const weft_graph *graph,
                                          weft_range **ranges);

#endif
