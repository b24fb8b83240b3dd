/* Recognising a weighted mean, such as a mixture of experts, attention pooling or interpolation. */
#ifndef WEFT_ONNX_INTENT_LOSS_WEIGHTED_MEAN_H
#define WEFT_ONNX_INTENT_LOSS_WEIGHTED_MEAN_H

#include "graph/builder.h"

/* An operand of a sum of products, with the axis that the sum runs along. */
typedef struct weft_factor {
    const weft_value *value;
    int axis;
} weft_factor;

/* Whether the node is a matrix product without a bias, or a product's sum along one axis. */
bool weft_find_factors(const weft_node *node, weft_factor factors[2]);

/* Whether the factor is known to have no negative number, and to sum to 1 at most along its axis.
 * `evaluate` is NULL unless it depends on no input or variable. */
bool weft_sums_to_one(weft_factor factor, weft_evaluator evaluate);

/* Whether the node is x / sum(x), as in a softmax that is spelled out. */
bool weft_divides_by_own_sum(const weft_node *node);

#endif
