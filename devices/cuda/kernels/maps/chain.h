/* What the source of a fused chain starts with, once it has defined `real`, `counter`, WIDTH and
 * OPERANDS. NVRTC compiles it at run time, and the tests also compile it for the host. */

#ifdef __CUDACC_RTC__
/* NVRTC has no standard headers, and is not given the graph's: this is what the formulas need. */
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
typedef struct weft_builder weft_builder;
typedef struct weft_value weft_value;
typedef int weft_op_def, weft_dtype;
#define FLT_MIN 1.17549435e-38F
#define DBL_MIN 2.2250738585072014e-308
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define WEFT_ENTRY extern "C" __global__
#define WEFT_THREAD ((counter)blockIdx.x * blockDim.x + threadIdx.x)
#else
#define WEFT_ENTRY
#define WEFT_THREAD ((counter)weft_thread_number)
long weft_thread_number;
#endif

#define TYPED(name) name##_real
#include "devices/cuda/kernels/vector.h"
#include "ops/formulas.h"

typedef struct {
    void *of[OPERANDS]; /* the inputs and then the outputs */
} operands;

/* A pack is the WIDTH neighbouring elements that a thread does. Each type of operand has a get and
 * a put for one element, and a load and a store for a pack, whose place is a multiple of WIDTH. */
typedef struct __attribute__((aligned(WIDTH == 1 ? sizeof(real) : 16))) {
    real at[WIDTH];
} pack;

#define EACH WEFT_UNROLL_ALL for (int k = 0; k < WIDTH; k++)

typedef struct __attribute__((aligned(WIDTH))) {
    unsigned char at[WIDTH];
} flags;

WEFT_BODY real get_real(const void *x, counter at) {
    return ((const real *)x)[at];
}

WEFT_BODY void put_real(void *y, counter at, real number) {
    ((real *)y)[at] = number;
}

WEFT_BODY pack load_real(const void *x, counter at) {
    return *(const pack *)((const real *)x + at);
}

WEFT_BODY void store_real(void *y, counter at, pack numbers) {
    *(pack *)((real *)y + at) = numbers;
}

WEFT_BODY real get_bool(const void *x, counter at) {
    return ((const unsigned char *)x)[at];
}

WEFT_BODY void put_bool(void *y, counter at, real number) {
    ((unsigned char *)y)[at] = number != 0;
}

WEFT_BODY pack load_bool(const void *x, counter at) {
    flags stored = *(const flags *)((const unsigned char *)x + at);
    pack numbers;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WIDTH; k++)
        numbers.at[k] = stored.at[k];
    return numbers;
}

WEFT_BODY void store_bool(void *y, counter at, pack numbers) {
    flags stored;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WIDTH; k++)
        stored.at[k] = numbers.at[k] != 0;
    *(flags *)((unsigned char *)y + at) = stored;
}

WEFT_BODY real get_bf16(const void *x, counter at) {
    return weft_widen_bf16(((const uint16_t *)x)[at]);
}

WEFT_BODY void put_bf16(void *y, counter at, real number) {
    ((uint16_t *)y)[at] = weft_round_to_bf16(number);
}

#if WIDTH == 8

WEFT_BODY pack load_bf16(const void *x, counter at) {
    weft_vector vector = weft_load_vector(x, true, at);
    pack numbers;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WIDTH; k++)
        numbers.at[k] = vector.at[k];
    return numbers;
}

WEFT_BODY void store_bf16(void *y, counter at, pack numbers) {
    weft_vector vector;
    WEFT_UNROLL_ALL
    for (int k = 0; k < WIDTH; k++)
        vector.at[k] = numbers.at[k];
    weft_store_vector(y, true, at, vector);
}

#endif

/* Quick forms of the activations, for results that are rounded to bfloat16. An H100 moves a
 * bfloat16 in and out in the time of some 40 instructions, which the exact forms exceed. These err
 * by about 1e-6. */

#ifdef __CUDACC_RTC__

WEFT_BODY float quick_exp(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x * 1.44269504F));
    return y;
}

WEFT_BODY float quick_reciprocal(float x) {
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

#else
#define quick_exp expf
#define quick_reciprocal(x) (1 / (x))
#endif

WEFT_BODY float quick_sigmoid(float x) {
    return quick_reciprocal(1 + quick_exp(-x));
}

WEFT_BODY float quick_gelu_gate(float x) {
    return quick_sigmoid(x * ((float)WEFT_GELU_LINEAR + (float)WEFT_GELU_CUBIC * x * x));
}

WEFT_BODY float quick_normal_density(float x) {
    return (float)WEFT_NORMAL_PEAK * quick_exp(-0.5F * x * x);
}

/* Abramowitz and Stegun, 26.2.17. */
WEFT_BODY float quick_normal_below(float x) {
    float t = quick_reciprocal(1 + 0.2316419F * fabsf(x));
    float series = 0.31938153F +
                   t * (-0.356563782F + t * (1.781477937F + t * (t * 1.330274429F - 1.821255978F)));
    float tail = quick_normal_density(x) * t * series;
    return x < 0 ? tail : 1 - tail;
}

WEFT_BODY real quick_value(weft_unary_function function, real alpha, real beta, real x) {
    switch (function) {
    case WEFT_SIGMOID:
        return quick_sigmoid(x);
    case WEFT_SWISH:
        return x * quick_sigmoid(alpha * x);
    case WEFT_GELU:
        return x * quick_normal_below(x);
    case WEFT_GELU_TANH:
        return x * quick_gelu_gate(x);
    default:
        return weft_unary_value_real(function, alpha, beta, x);
    }
}

WEFT_BODY real quick_slope(weft_unary_function function, real alpha, real beta, real v) {
    switch (function) {
    case WEFT_SWISH:
        return weft_gated_slope_real(v, quick_sigmoid(alpha * v), alpha);
    case WEFT_GELU:
        return quick_normal_below(v) + v * quick_normal_density(v);
    case WEFT_GELU_TANH:
        return weft_gated_slope_real(v, quick_gelu_gate(v),
                                     (real)WEFT_GELU_LINEAR + 3 * (real)WEFT_GELU_CUBIC * v * v);
    default:
        return weft_unary_slope_real(function, alpha, beta, v);
    }
}
