/* Primitives that move elements, of any dtype, without arithmetic. Builder functions take axes
 * that may count from the end; attributes hold them from 0. */
#ifndef WEFT_OPS_MOVEMENT_H
#define WEFT_OPS_MOVEMENT_H

#include "graph/builder.h"

/* (x) -> y, the same values. Workers use it to go from one memory layout to another. */
extern const weft_op_def weft_op_copy;

/* (x) -> y, the same values, which count as constants in differentiation. */
extern const weft_op_def weft_op_detach;

/* (x) -> y of the given shape. Workers make it a view. */
extern const weft_op_def weft_op_reshape;

/* (x) -> y of the given shape and x's rank, repeating x along its axes of size one. */
extern const weft_op_def weft_op_broadcast;

typedef struct weft_transpose_attributes {
    int64_t axes[WEFT_MAX_RANK]; /* axis i of y is axis axes[i] of x */
} weft_transpose_attributes;

extern const weft_op_def weft_op_transpose;

typedef struct weft_slice_attributes {
    int64_t axis, start, step; /* step may be negative */
} weft_slice_attributes;

/* (x) -> y of the given shape: y[i] = x[start + i step] along the axis */
extern const weft_op_def weft_op_slice;
/* (x) -> y of the given shape: y[start + i step] = x[i], and zero elsewhere. Slice's adjoint. */
extern const weft_op_def weft_op_pad;

typedef struct weft_axis_attributes {
    int64_t axis;
} weft_axis_attributes;

/* (parts...) -> y */
extern const weft_op_def weft_op_concat;

/* (table, int64 ids) -> y, in which the ids' axes replace the table's axis. A negative id counts
 * from the end, and one out of range is an error that names it and the height. */
extern const weft_op_def weft_op_gather;
/* (floating-point rows, int64 ids) -> a table of the given shape: zeros, with each row added at its
 * id. Gather's adjoint. */
extern const weft_op_def weft_op_scatter;

weft_value *weft_detach(weft_builder *b, weft_value *x);
weft_value *weft_reshape(weft_builder *b, weft_value *x, weft_shape shape);
/* Adds leading axes of size one until x has at least `rank` axes. */
weft_value *weft_with_rank(weft_builder *b, weft_value *x, int rank);
/* Adds leading axes as needed. */
weft_value *weft_broadcast(weft_builder *b, weft_value *x, weft_shape shape);
weft_value *weft_transpose(weft_builder *b, weft_value *x, const int64_t *axes);
weft_value *weft_move_axis(weft_builder *b, weft_value *x, int64_t from, int64_t to);
weft_value *weft_slice(weft_builder *b, weft_value *x, int64_t axis, int64_t start, int64_t length,
                       int64_t step);
/* Adds zeros at both ends of an axis. */
weft_value *weft_pad(weft_builder *b, weft_value *x, int64_t axis, int64_t before, int64_t after);
weft_value *weft_concat(weft_builder *b, weft_value *const *parts, int count, int64_t axis);
/* Integers of any type as int64. Rejects other types. */
weft_value *weft_as_ids(weft_builder *b, weft_value *ids);
/* Takes ids of any integer type. The gradient of a variable's rows (axis 0) is selected rows. */
weft_value *weft_gather(weft_builder *b, weft_value *table, weft_value *ids, int64_t axis);

#endif
