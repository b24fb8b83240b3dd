/* Primitives that work element by element.
 *
 * The ops take operands of one rank, whose sizes are equal or 1. The builder functions add the
 * leading axes, so they broadcast as NumPy does. No function converts a dtype by itself. */
#ifndef WEFT_OPS_ELEMENTWISE_H
#define WEFT_OPS_ELEMENTWISE_H

#include "graph/builder.h"

/* Slopes at kinks are PyTorch's. */
typedef enum weft_unary_function {
    /* for every number type */
    WEFT_NEG,
    WEFT_ABS,
    WEFT_SIGN,
    /* for floating-point types */
    WEFT_FLOOR,
    WEFT_CEIL,
    WEFT_ROUND, /* halves to even */
    WEFT_RECIPROCAL,
    WEFT_SQRT,
    WEFT_EXP,
    WEFT_LOG,
    WEFT_SIN,
    WEFT_COS,
    WEFT_ATAN,
    WEFT_ERF,
    WEFT_TANH,
    WEFT_SIGMOID,
    WEFT_SOFTPLUS,
    WEFT_RELU,         /* x > 0 ? x : alpha x */
    WEFT_ELU,          /* x > 0 ? x : alpha (exp(x) - 1) */
    WEFT_CLIP,         /* min(max(x, alpha), beta); slope 1 on [alpha, beta], as torch.clamp */
    WEFT_HARD_SIGMOID, /* clip(alpha x + beta, 0, 1) */
    WEFT_HARD_SWISH,   /* x clip(alpha x + beta, 0, 1) */
    WEFT_SWISH,        /* x sigmoid(alpha x) */
    WEFT_MISH,
    WEFT_GELU,
    WEFT_GELU_TANH,
    WEFT_ASIN,
    WEFT_ACOS,
    WEFT_SINH,
    WEFT_COSH,
    WEFT_ASINH,
    WEFT_ACOSH,
    WEFT_ATANH,
    WEFT_EXPM1, /* exp(x) - 1, and log(1 + x), without the loss of digits near zero */
    WEFT_LOG1P,
    WEFT_UNARY_COUNT
} weft_unary_function;

typedef struct weft_unary_attributes {
    int64_t function;
    double alpha, beta;
} weft_unary_attributes;

/* (x) -> y */
extern const weft_op_def weft_op_unary;
/* (dy, y or x) -> dx, of one shape */
extern const weft_op_def weft_op_unary_grad;

/* Whether the slope is computed from y, so that x need not be kept: for reciprocal, sqrt, exp, tanh
 * and sigmoid, and for relu and elu with alpha >= 0. */
bool weft_unary_grad_reads_output(const weft_unary_attributes *attributes);

typedef enum weft_binary_function {
    WEFT_ADD,
    WEFT_SUB,
    WEFT_MUL,
    WEFT_DIV, /* integers truncate; an integer division by zero is an error */
    WEFT_POW,
    WEFT_MAX,     /* passes NaN on; for bool, "or" */
    WEFT_MIN,     /* likewise; "and" */
    WEFT_MOD,     /* with the divisor's sign */
    WEFT_FMOD,    /* with the dividend's sign */
    WEFT_BIT_AND, /* for integers */
    /* these give bool */
    WEFT_EQUAL,
    WEFT_LESS,
    WEFT_LESS_EQUAL,
    WEFT_BINARY_COUNT
} weft_binary_function;

typedef struct weft_binary_attributes {
    int64_t function;
} weft_binary_attributes;

/* (a, b) -> y. Bool operands only for max, min and the comparisons. */
extern const weft_op_def weft_op_binary;

/* (bool condition, a, b) -> y */
extern const weft_op_def weft_op_select;

typedef struct weft_cast_attributes {
    int64_t dtype;
} weft_cast_attributes;

/* (x) -> y, as weft_convert */
extern const weft_op_def weft_op_cast;
/* If x is the cast of a float32 variable to bfloat16, that variable. Otherwise NULL. */
const weft_value *weft_master_weight(const weft_value *x);

/* (x) -> y with the same bytes, whose dtype has the same size and is not bool. */
extern const weft_op_def weft_op_bit_cast;

/* (terms...) -> their sum. Terms have the result's shape, or have no elements and are skipped. They
 * may be selected rows, and so is the result unless a dense term is among them. */
extern const weft_op_def weft_op_sum;

weft_value *weft_unary(weft_builder *b, weft_unary_function function, weft_value *x);
weft_value *weft_unary_with(weft_builder *b, weft_unary_function function, weft_value *x,
                            double alpha, double beta);
weft_value *weft_binary(weft_builder *b, weft_binary_function function, weft_value *x,
                        weft_value *y);
weft_value *weft_add(weft_builder *b, weft_value *x, weft_value *y);
weft_value *weft_sub(weft_builder *b, weft_value *x, weft_value *y);
weft_value *weft_mul(weft_builder *b, weft_value *x, weft_value *y);
weft_value *weft_div(weft_builder *b, weft_value *x, weft_value *y);
weft_value *weft_scale(weft_builder *b, weft_value *x, double factor);
weft_value *weft_not(weft_builder *b, weft_value *x);
weft_value *weft_select(weft_builder *b, weft_value *condition, weft_value *x, weft_value *y);
weft_value *weft_cast(weft_builder *b, weft_value *x, weft_dtype dtype);
weft_value *weft_bit_cast(weft_builder *b, weft_value *x, weft_dtype dtype);
/* Of tensors and selected rows, or of lists. */
weft_value *weft_sum(weft_builder *b, weft_value *const *terms, int count);
/* Selected rows as a whole table. A tensor is returned as it is. */
weft_value *weft_dense(weft_builder *b, weft_value *x);

#endif
