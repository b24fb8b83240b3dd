/* Reductions. Reduced axes stay, with size one. */
#ifndef WEFT_OPS_REDUCE_H
#define WEFT_OPS_REDUCE_H

#include "graph/builder.h"

/* Over no elements the sums are 0, and max and min the type's lowest and highest value. */
typedef enum weft_reduce_function {
    WEFT_REDUCE_SUM,
    WEFT_REDUCE_SQUARES, /* the sum of x^2 */
    WEFT_REDUCE_MAX,     /* passes NaN on; ties share the gradient evenly */
    WEFT_REDUCE_MIN,
    WEFT_REDUCE_COUNT
} weft_reduce_function;

typedef struct weft_reduce_attributes {
    int64_t function;
    int64_t axes; /* bit i: axis i is reduced */
} weft_reduce_attributes;

/* (x) -> y. Bool only for max and min; selected rows only for the sum of all squares. */
extern const weft_op_def weft_op_reduce;

typedef struct weft_arg_reduce_attributes {
    int64_t function; /* WEFT_REDUCE_MAX or WEFT_REDUCE_MIN */
    int64_t axis;
    int64_t last; /* among ties, take the last and not the first */
} weft_arg_reduce_attributes;

/* (x) -> int64 positions */
extern const weft_op_def weft_op_arg_reduce;

weft_value *weft_reduce(weft_builder *b, weft_reduce_function function, weft_value *x,
                        int64_t axes);
weft_value *weft_mean(weft_builder *b, weft_value *x, int64_t axes);
/* Reduces every axis, to a scalar. */
weft_value *weft_reduce_all(weft_builder *b, weft_reduce_function function, weft_value *x);
/* Undoes a broadcast: sums the axes on which `shape`, of x's rank, has size one. */
weft_value *weft_sum_to(weft_builder *b, weft_value *x, const weft_shape *shape);
weft_value *weft_arg_reduce(weft_builder *b, weft_reduce_function function, weft_value *x,
                            int64_t axis, bool last);

#endif
