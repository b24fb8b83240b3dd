/* Small formulas that the lowerings of several families are written with. */
#ifndef WEFT_ONNX_LOWER_FORMULAS_H
#define WEFT_ONNX_LOWER_FORMULAS_H

#include "onnx/lower/rule.h"

/* The most elements of a constant that a lowering computes. It is stored in the plan. */
#define WEFT_ONNX_MAX_TABLE (INT64_C(1) << 24)

/* A constant whose element at row-major index i is formula(context, i). */
weft_value *weft_onnx_tabulate(weft_builder *b, weft_dtype dtype, weft_shape shape,
                               double (*formula)(const void *context, int64_t i),
                               const void *context);

/* The elements of v on one axis of `rank`, so that they broadcast along the others. */
weft_value *weft_onnx_along(weft_builder *b, weft_value *v, int axis, int rank);

/* int64: each element's index on one axis of `shape`, which broadcasts along the others. */
weft_value *weft_onnx_indices(weft_builder *b, const weft_shape *shape, int axis);

/* x with an axis of size one at `axis` of the result. */
weft_value *weft_onnx_add_axis(weft_builder *b, weft_value *x, int64_t axis);

/* x + number, and x == number. */
weft_value *weft_onnx_plus(weft_builder *b, weft_value *x, double number);
weft_value *weft_onnx_equals(weft_builder *b, weft_value *x, double number);

/* x, with ones for its zeros: a divisor that gives neither NaN nor a gradient there. */
weft_value *weft_onnx_nonzero(weft_builder *b, weft_value *x);

/* |x|^p, and x^(1/p). The root's slope at 0 is 0, as that of PyTorch's norms is. */
weft_value *weft_onnx_magnitude_power(weft_builder *b, weft_value *x, int64_t p);
weft_value *weft_onnx_root(weft_builder *b, weft_value *x, int64_t p);

/* weft_matmul without a bias, for integers too. */
weft_value *weft_onnx_matmul(weft_builder *b, weft_value *x, weft_value *y);

/* The type whose number is in an attribute. */
weft_dtype weft_onnx_type_of(weft_builder *b, weft_onnx_call *node, const char *name,
                             weft_dtype otherwise);

/* Each returns whether x meets the expectation, and rejects x otherwise. `form` is for the
 * message. */
bool weft_onnx_expect_float(weft_builder *b, const weft_value *x);
bool weft_onnx_expect_rank(weft_builder *b, const weft_value *x, int lowest, int highest,
                           const char *form);
bool weft_onnx_expect_shape(weft_builder *b, const char *name, const weft_value *x,
                            weft_shape shape);

/* The one integer in an input that must be known at import. */
int64_t weft_onnx_known_int(weft_builder *b, const weft_onnx_call *node, int input,
                            int64_t otherwise);

/* x without the axes whose bits are set, which have size one. */
weft_value *weft_onnx_drop_axes(weft_builder *b, weft_value *x, int64_t axes);

/* x with axes of size one, at the listed places of the result. */
weft_value *weft_onnx_add_axes(weft_builder *b, weft_value *x, weft_onnx_list list);

/* Cuts all of an axis into `count` pieces: of the given sizes, or else each of `chunk` or what is
 * left. */
void weft_onnx_cut(weft_builder *b, weft_value *x, int axis, const int64_t *sizes, int64_t chunk,
                   weft_value **pieces, int count);

/* The vector v, shaped to broadcast along axis 1 of x. */
weft_value *weft_onnx_per_channel(weft_builder *b, weft_value *v, const weft_value *x);

/* Copies of the scalar `fill` in x's shape, but with `size` on one axis. */
weft_value *weft_onnx_margin(weft_builder *b, const weft_value *x, int axis, int64_t size,
                             weft_value *fill);

/* Adds copies of the scalar `fill` at both ends of an axis. */
weft_value *weft_onnx_pad(weft_builder *b, weft_value *x, int axis, int64_t before, int64_t after,
                          weft_value *fill);

/* int64 [count]: 0, 1, 2, ... */
weft_value *weft_onnx_count_up(weft_builder *b, int64_t count);

#endif
