/* Primitives that work along one axis. A line is the elements whose indices differ only on that
 * axis, and each line is computed independently. Operands have one rank, and equal sizes on the
 * other axes. */
#ifndef WEFT_OPS_LINES_H
#define WEFT_OPS_LINES_H

#include "ops/elementwise.h"

/* (x, int64 ids) -> y of the ids' shape: y[i] = x[ids[i]] on each line, for any dtype. Attributes
 * are weft_axis_attributes. Ids are as for weft_op_gather. */
extern const weft_op_def weft_op_gather_elements;

/* In place of a binary function: the update is the result. */
#define WEFT_REPLACE (-1)

typedef struct weft_scatter_elements_attributes {
    int64_t axis;
    int64_t function; /* WEFT_REPLACE, WEFT_ADD, WEFT_MUL, WEFT_MAX or WEFT_MIN */
} weft_scatter_elements_attributes;

/* (x, int64 ids, updates of the ids' shape) -> y. It starts as x, and then on each line, in the
 * order of i, y[ids[i]] = function(y[ids[i]], updates[i]). For any dtype. */
extern const weft_op_def weft_op_scatter_elements;

typedef struct weft_ordered_attributes {
    int64_t axis;
    int64_t reverse;
} weft_ordered_attributes;

/* (x) -> y: y[i] is the sum of x up to and including i, or from i on if reversed. Floats are
 * accumulated in float64. Not for bool. */
extern const weft_op_def weft_op_prefix_sum;

/* (x) -> int64 of the given shape, whose lines may be shorter than x's: the positions of the
 * smallest elements in order, or of the largest if reversed. NaN is the largest number, and equal
 * elements keep their order either way. */
extern const weft_op_def weft_op_arg_sort;

/* These two take ids of any integer type. On the other axes, ids of size one are repeated. */
weft_value *weft_gather_elements(weft_builder *b, weft_value *x, weft_value *ids, int64_t axis);
/* The updates broadcast to the ids. */
weft_value *weft_scatter_elements(weft_builder *b, int64_t function, weft_value *x, weft_value *ids,
                                  weft_value *updates, int64_t axis);
weft_value *weft_prefix_sum(weft_builder *b, weft_value *x, int64_t axis, bool reverse);
weft_value *weft_arg_sort(weft_builder *b, weft_value *x, int64_t axis, int64_t count,
                          bool reverse);

#endif
