/* Whether a value holds probabilities, found from the range that its nodes confine it to. */
#ifndef WEFT_ONNX_INTENT_LOSS_RANGE_H
#define WEFT_ONNX_INTENT_LOSS_RANGE_H

#include "onnx/intent/samples/trace.h"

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
    bool has_logits;  /* a weight or a logarithm reaches it through no softmax or sigmoid */
    bool is_constant; /* it depends on no input or variable */
} weft_range;

/* One for each value's id, in the probe's arena. */
WEFT_CHECKED weft_status weft_find_ranges(weft_probe *probe, weft_range **ranges);

#endif
