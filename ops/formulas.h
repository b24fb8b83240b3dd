/* The scalar formulas of the primitives, for C and CUDA alike.
 *
 * A template: include it once for each floating-point type, with `real` defined as the type and
 * TYPED(name) as a name that is particular to it. Called with a constant `function`, a formula
 * compiles to that one case. */
#ifndef WEFT_OPS_FORMULAS_H
#define WEFT_OPS_FORMULAS_H

#include <float.h>

#include "ops/elementwise.h"
#include "ops/training/optimizer.h"

#ifdef __CUDACC__
#define WEFT_FORMULA static __host__ __device__ __forceinline__
#else
#include <tgmath.h>
#define WEFT_FORMULA static inline __attribute__((always_inline))
#endif

/* GELU's tanh form is x sigmoid(x (LINEAR + CUBIC x^2)). */
#define WEFT_GELU_LINEAR 1.5957691216057308 /* 2 sqrt(2 / pi) */
#define WEFT_GELU_CUBIC (0.044715 * WEFT_GELU_LINEAR)
#define WEFT_SQRT_HALF 0.70710678118654752
#define WEFT_NORMAL_PEAK 0.39894228040143268 /* 1 / sqrt(2 pi) */
#define WEFT_ERF_PEAK 1.1283791670955126     /* 2 / sqrt(pi) */

#endif

WEFT_FORMULA real TYPED(weft_sign)(real x) {
    return x > 0 ? (real)1 : x < 0 ? (real)-1 : (real)0;
}

WEFT_FORMULA real TYPED(weft_clip)(real x, real low, real high) {
    real raised = x < low ? low : x;
    return raised > high ? high : raised;
}

/* Unlike fmax and fmin, these pass NaN on. */
WEFT_FORMULA real TYPED(weft_max)(real a, real b) {
    return a > b || a != a ? a : b;
}

WEFT_FORMULA real TYPED(weft_min)(real a, real b) {
    return a < b || a != a ? a : b;
}

/* A product in which a factor of zero stops even an infinity, as where PyTorch masks. */
WEFT_FORMULA real TYPED(weft_gate)(real factor, real x) {
    real product = factor * x;
    return factor == 0 ? 0 : product;
}

WEFT_FORMULA real TYPED(weft_sigmoid)(real x) {
    return 1 / (1 + exp(-x));
}

WEFT_FORMULA real TYPED(weft_softplus)(real x) {
    return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
}

WEFT_FORMULA real TYPED(weft_normal_below)(real x) {
    return erfc(-x * (real)WEFT_SQRT_HALF) / 2;
}

WEFT_FORMULA real TYPED(weft_gelu_gate)(real x) {
    return TYPED(weft_sigmoid)(x * ((real)WEFT_GELU_LINEAR + (real)WEFT_GELU_CUBIC * x * x));
}

/* The circular and hyperbolic functions, and their inverses. */
WEFT_FORMULA real TYPED(weft_angular_value)(weft_unary_function function, real x) {
    switch (function) {
    case WEFT_SIN:
        return sin(x);
    case WEFT_COS:
        return cos(x);
    case WEFT_ASIN:
        return asin(x);
    case WEFT_ACOS:
        return acos(x);
    case WEFT_ATAN:
        return atan(x);
    case WEFT_SINH:
        return sinh(x);
    case WEFT_COSH:
        return cosh(x);
    case WEFT_ASINH:
        return asinh(x);
    case WEFT_ACOSH:
        return acosh(x);
    case WEFT_ATANH:
        return atanh(x);
    default:
        return NAN;
    }
}

WEFT_FORMULA real TYPED(weft_unary_value)(weft_unary_function function, real alpha, real beta,
                                          real x) {
    switch (function) {
    case WEFT_NEG:
        return -x;
    case WEFT_ABS:
        return fabs(x);
    case WEFT_SIGN:
        return TYPED(weft_sign)(x);
    case WEFT_FLOOR:
        return floor(x);
    case WEFT_CEIL:
        return ceil(x);
    case WEFT_ROUND:
        return rint(x);
    case WEFT_RECIPROCAL:
        return 1 / x;
    case WEFT_SQRT:
        return sqrt(x);
    case WEFT_EXP:
        return exp(x);
    case WEFT_LOG:
        return log(x);
    case WEFT_EXPM1:
        return expm1(x);
    case WEFT_LOG1P:
        return x == 0 ? x : log1p(x); /* keeps the sign of a zero */
    case WEFT_ERF:
        return erf(x);
    case WEFT_TANH:
        return tanh(x);
    case WEFT_SIGMOID:
        return TYPED(weft_sigmoid)(x);
    case WEFT_SOFTPLUS:
        return TYPED(weft_softplus)(x);
    case WEFT_RELU:
        return TYPED(weft_gate)(x <= 0 ? alpha : 1, x);
    case WEFT_ELU:
        return x > 0 ? x : alpha * expm1(x);
    case WEFT_CLIP:
        return TYPED(weft_clip)(x, alpha, beta);
    case WEFT_HARD_SIGMOID:
        return TYPED(weft_clip)(alpha * x + beta, 0, 1);
    case WEFT_HARD_SWISH:
        return x * TYPED(weft_clip)(alpha * x + beta, 0, 1);
    case WEFT_SWISH:
        return x * TYPED(weft_sigmoid)(alpha * x);
    case WEFT_MISH:
        return x * tanh(TYPED(weft_softplus)(x));
    case WEFT_GELU:
        return x * TYPED(weft_normal_below)(x);
    case WEFT_GELU_TANH:
        return x * TYPED(weft_gelu_gate)(x);
    default:
        return TYPED(weft_angular_value)(function, x);
    }
}

/* The slope of x s, where s is the sigmoid of a function of x whose slope is `inner`. */
WEFT_FORMULA real TYPED(weft_gated_slope)(real x, real s, real inner) {
    return s + x * s * (1 - s) * inner;
}

WEFT_FORMULA real TYPED(weft_angular_slope)(weft_unary_function function, real v) {
    switch (function) {
    case WEFT_SIN:
        return cos(v);
    case WEFT_COS:
        return -sin(v);
    case WEFT_ASIN:
        return 1 / sqrt((1 - v) * (1 + v));
    case WEFT_ACOS:
        return -1 / sqrt((1 - v) * (1 + v));
    case WEFT_ATAN:
        return 1 / (1 + v * v);
    case WEFT_SINH:
        return cosh(v);
    case WEFT_COSH:
        return sinh(v);
    case WEFT_ASINH:
        return 1 / sqrt(v * v + 1);
    case WEFT_ACOSH:
        return 1 / sqrt((v - 1) * (v + 1));
    case WEFT_ATANH:
        return 1 / ((1 - v) * (1 + v));
    default:
        return NAN;
    }
}

/* `v` is y where weft_unary_grad_reads_output says so, and otherwise x. */
WEFT_FORMULA real TYPED(weft_unary_slope)(weft_unary_function function, real alpha, real beta,
                                          real v) {
    real line = alpha * v + beta;
    switch (function) {
    case WEFT_NEG:
        return -1;
    case WEFT_ABS:
        return TYPED(weft_sign)(v);
    case WEFT_RECIPROCAL:
        return -v * v;
    case WEFT_SQRT:
        return 1 / (2 * v);
    case WEFT_EXP:
        return v;
    case WEFT_LOG:
        return 1 / v;
    case WEFT_EXPM1:
        return exp(v);
    case WEFT_LOG1P:
        return 1 / (1 + v);
    case WEFT_ERF:
        return (real)WEFT_ERF_PEAK * exp(-v * v);
    case WEFT_TANH:
        return 1 - v * v;
    case WEFT_SIGMOID:
        return v * (1 - v);
    case WEFT_SOFTPLUS:
        return TYPED(weft_sigmoid)(v);
    case WEFT_RELU:
        return v <= 0 ? alpha : 1;
    case WEFT_ELU:
        return v > 0 ? 1 : alpha >= 0 ? v + alpha : alpha * exp(v);
    case WEFT_CLIP:
        return v >= alpha && v <= beta ? 1 : 0;
    case WEFT_HARD_SIGMOID:
        return line > 0 && line < 1 ? alpha : 0;
    case WEFT_HARD_SWISH:
        return line <= 0 ? 0 : line >= 1 ? 1 : line + alpha * v;
    case WEFT_SWISH:
        return TYPED(weft_gated_slope)(v, TYPED(weft_sigmoid)(alpha * v), alpha);
    case WEFT_MISH: {
        real t = tanh(TYPED(weft_softplus)(v));
        return t + v * (1 - t * t) * TYPED(weft_sigmoid)(v);
    }
    case WEFT_GELU: {
        real z = -v * (real)WEFT_SQRT_HALF; /* so that erfc can share the exponential */
        return erfc(z) / 2 + v * (real)WEFT_NORMAL_PEAK * exp(-z * z);
    }
    case WEFT_GELU_TANH:
        return TYPED(weft_gated_slope)(v, TYPED(weft_gelu_gate)(v),
                                       (real)WEFT_GELU_LINEAR + 3 * (real)WEFT_GELU_CUBIC * v * v);
    case WEFT_SIGN:
    case WEFT_FLOOR:
    case WEFT_CEIL:
    case WEFT_ROUND:
        return 0;
    default:
        return TYPED(weft_angular_slope)(function, v);
    }
}

/* A comparison gives 0 or 1. */
WEFT_FORMULA real TYPED(weft_binary_value)(weft_binary_function function, real a, real b) {
    switch (function) {
    case WEFT_ADD:
        return a + b;
    case WEFT_SUB:
        return a - b;
    case WEFT_MUL:
        return a * b;
    case WEFT_DIV:
        return a / b;
    case WEFT_POW:
        return b == 2 ? a * a : pow(a, b);
    case WEFT_MAX:
        return TYPED(weft_max)(a, b);
    case WEFT_MIN:
        return TYPED(weft_min)(a, b);
    case WEFT_MOD: {
        real rest = fmod(a, b);
        return rest == 0 ? copysign(rest, b) : (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case WEFT_FMOD:
        return fmod(a, b);
    case WEFT_EQUAL:
        return a == b ? 1 : 0;
    case WEFT_LESS:
        return a < b ? 1 : 0;
    case WEFT_LESS_EQUAL:
        return a <= b ? 1 : 0;
    case WEFT_BIT_AND:
    case WEFT_BINARY_COUNT:
        break;
    }
    return NAN;
}

/* What one optimizer step applies to every element. */
typedef struct {
    real gradient_scale, decay; /* the gradient is gradient_scale g + decay p */
    real shrink;                /* AdamW's and Muon's decay, a factor of p */
    real rate;                  /* for Adam, over the first moment's bias correction */
    real momentum, epsilon;
    real first_gain, second_keep, second_gain, root_correction;
} TYPED(weft_step);

WEFT_FORMULA TYPED(weft_step) TYPED(weft_step_of)(const weft_update_attributes *update, double rate,
                                                  int64_t number, double gradient_scale) {
    bool adamw = update->optimizer == WEFT_OPTIMIZER_ADAMW;
    bool decoupled = adamw || update->optimizer == WEFT_OPTIMIZER_MUON;
    bool adam = adamw || update->optimizer == WEFT_OPTIMIZER_ADAM;
    TYPED(weft_step) step;
    step.gradient_scale = (real)gradient_scale;
    step.decay = (real)(decoupled ? 0 : update->weight_decay);
    step.shrink = (real)(decoupled ? 1 - rate * update->weight_decay : 1);
    step.rate = (real)(adam ? rate / (1 - pow(update->beta1, (double)number)) : rate);
    step.momentum = (real)update->momentum;
    step.epsilon = (real)update->epsilon;
    step.first_gain = (real)(1 - update->beta1);
    step.second_keep = (real)update->beta2;
    step.second_gain = (real)(1 - update->beta2);
    step.root_correction = (real)(adam ? 1 / sqrt(1 - pow(update->beta2, (double)number)) : 1);
    return step;
}

/* The state of a unit that gets no gradient decays until it is subnormal, where rounding holds it,
 * and where arithmetic is many times slower. */
WEFT_FORMULA real TYPED(weft_flush)(real x) {
    return fabs(x) < (real)(sizeof x == sizeof(float) ? FLT_MIN : DBL_MIN) ? 0 : x;
}

WEFT_FORMULA real TYPED(weft_step_gradient)(const TYPED(weft_step) * step, real p, real g) {
    /* Without decay an infinite p, as in a mask, must not make the gradient NaN. */
    return step->gradient_scale * g + step->decay * (step->decay != 0 ? p : 0);
}

/* Moves p along `direction`, scaled by the root of `squares`. A layout's padding, in which all is
 * zero, stays zero even if epsilon is. */
WEFT_FORMULA real TYPED(weft_adaptive_move)(const TYPED(weft_step) * step, real p, real direction,
                                            real squares) {
    real divisor = sqrt(squares) * step->root_correction + step->epsilon;
    real quotient = direction / divisor;
    return step->shrink * p - step->rate * (divisor == 0 ? 0 : quotient);
}

/* Each optimizer returns the new parameter, and updates its state. */

WEFT_FORMULA real TYPED(weft_sgd)(const TYPED(weft_step) * step, real p, real g) {
    return p - step->rate * TYPED(weft_step_gradient)(step, p, g);
}

WEFT_FORMULA real TYPED(weft_sgd_momentum)(const TYPED(weft_step) * step, real p, real g,
                                           real *buffer) {
    *buffer = TYPED(weft_flush)(step->momentum * *buffer + TYPED(weft_step_gradient)(step, p, g));
    return p - step->rate * *buffer;
}

WEFT_FORMULA real TYPED(weft_adam)(const TYPED(weft_step) * step, real p, real g, real *first,
                                   real *second) {
    g = TYPED(weft_step_gradient)(step, p, g);
    real mean = TYPED(weft_flush)(*first + step->first_gain * (g - *first));
    real squares = TYPED(weft_flush)(step->second_keep * *second + step->second_gain * g * g);
    *first = mean;
    *second = squares;
    return TYPED(weft_adaptive_move)(step, p, mean, squares);
}

WEFT_FORMULA real TYPED(weft_muon)(const TYPED(weft_step) * step, real p, real g, real *buffer,
                                   real direction) {
    g *= step->gradient_scale;
    *buffer = TYPED(weft_flush)(g + step->momentum * (*buffer - g));
    return step->shrink * p - step->rate * direction;
}

WEFT_FORMULA real TYPED(weft_adagrad)(const TYPED(weft_step) * step, real p, real g,
                                      real *squares) {
    g = TYPED(weft_step_gradient)(step, p, g);
    *squares += g * g;
    return TYPED(weft_adaptive_move)(step, p, g, *squares);
}
