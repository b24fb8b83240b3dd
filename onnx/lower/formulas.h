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

/* The number's sum with x, and whether x equals it. */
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

/* Each returns whether x is so, and rejects it otherwise. `form` is for the message. */
bool weft_onnx_expect_float(weft_builder *b, const weft_value *x);
bool weft_onnx_expect_rank(weft_builder *b, const weft_value *x, int lowest, int highest,
                           const char *form);
bool weft_onnx_expect_shape(weft_builder *b, const char *name, const weft_value *x,
                            weft_shape shape);

/* The one integer in an input that must be known at import. */
int64_t weft_onnx_known_int(weft_builder *b, const weft_onnx_call *node, int input,
                            int64_t otherwise);

#endif
