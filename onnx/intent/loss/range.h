/* Whether a value holds probabilities, found from the range that its nodes confine it to. */
#ifndef WEFT_ONNX_INTENT_LOSS_RANGE_H
#define WEFT_ONNX_INTENT_LOSS_RANGE_H

#include "onnx/intent/samples/trace.h"

/* The last sigmoid or softmax that a value has passed through, if no layer has followed. */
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
    bool has_logits;  /* a weight or a logarithm feeds it by a path without a softmax or sigmoid */
    bool is_constant; /* it depends on no input or variable */
} weft_range;

/* One for each value's id, in the probe's arena. */
WEFT_CHECKED weft_status weft_find_ranges(weft_probe *probe, weft_range **ranges);

#endif
