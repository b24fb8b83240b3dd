/* What the ops' shape and placement rules share. Private to ops/. */
#ifndef WEFT_OPS_RULES_H
#define WEFT_OPS_RULES_H

#include "graph/placement_rule.h"

static inline const weft_shape *weft_input_shape(const weft_node *node, int input) {
    return &node->inputs[input]->shape;
}

/* Gives an output a shape and the first input's dtype. Always succeeds, so as to end a rule. */
weft_status weft_set_output(weft_node *node, int output, const weft_shape *shape);

/* Each refuses with what it found. Ranges of inputs are [first, end), cut to those that exist.
 * For an op that `mixes_floats`, bfloat16 and float32 count as one dtype. */
WEFT_CHECKED weft_status weft_expect_one_dtype(const weft_node *node, int first, int end);
/* Inputs 0 to end - 1 have one floating-point dtype. */
WEFT_CHECKED weft_status weft_expect_floats(const weft_node *node, int end);
WEFT_CHECKED weft_status weft_expect_dtype(const weft_node *node, int input, weft_dtype dtype);
WEFT_CHECKED weft_status weft_expect_shape(const weft_node *node, int first, int end,
                                           weft_shape shape);
WEFT_CHECKED weft_status weft_expect_rank(const weft_node *node, int input, int lowest,
                                          int highest);
/* An attribute, such as an axis or a function, is in [0, end). */
WEFT_CHECKED weft_status weft_expect_below(const weft_node *node, int64_t attribute, int64_t end);

/* The shape rule of a backward op like (dy, y) -> dx, where all are floats of one shape. */
WEFT_CHECKED weft_status weft_infer_like_inputs(weft_node *node);

/* The placement rule of an op that works element by element, on inputs that may broadcast. */
void weft_place_pointwise(const weft_node *node, weft_placing *placing);
/* The same for a copy or a sum, through which partial sums pass too. */
void weft_place_linear(const weft_node *node, weft_placing *placing);

/* The cost of an op that only moves or renames elements. */
double weft_costs_nothing(const weft_node *node);

#endif
