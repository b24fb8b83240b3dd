/* Matching patterns of primitives, backwards from a value. Every function accepts NULL for a value,
 * and then does not match, so calls nest without a check between them. */
#ifndef WEFT_OPS_MATCH_H
#define WEFT_OPS_MATCH_H

#include "ops/ops.h"

/* No search goes further back than this, so that a long chain of operators costs linear time. */
#define WEFT_MATCH_DEPTH 6

/* The node of `op` whose first output y is. */
const weft_node *weft_match(const weft_value *y, const weft_op_def *op);

/* The x of y = function(x). */
weft_value *weft_match_unary(const weft_value *y, weft_unary_function function);

/* Whether the node, which may be NULL, is a cast to bfloat16. */
bool weft_is_rounding(const weft_node *node);

/* Both are NULL if there is no match. */
typedef struct weft_pair {
    weft_value *left, *right;
} weft_pair;

/* The operands of y = function(left, right). A sum of two terms counts as an addition. */
weft_pair weft_match_binary(const weft_value *y, weft_binary_function function);

static inline weft_pair weft_swapped(weft_pair pair) {
    return (weft_pair){pair.right, pair.left};
}

/* The one number that fills a constant. NaN, which equals nothing, for any other value. */
double weft_match_number(const weft_value *y);

/* The x of y = function(x, number), which has y's shape. A sum or a product may be either way. */
weft_value *weft_match_with_number(const weft_value *y, weft_binary_function function,
                                   double *number);

/* The innermost x of which y is a constant multiple, perhaps y. Multiplies *factor by that. */
weft_value *weft_without_scale(weft_value *y, double *factor);

/* What y is a reshape of, or else y. */
weft_value *weft_without_reshape(weft_value *y);

/* Whether x holds one number for each index of y's last axis, and is otherwise broadcast. */
bool weft_is_row_of(const weft_value *x, const weft_value *y);

/* Whether two constants differ by no more than their rounding to y's type explains. */
bool weft_is_about(const weft_value *y, double found, double expected);

#endif
