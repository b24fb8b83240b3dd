/* What the source of a fused chain starts with, once it has defined `real`. NVRTC compiles it at
 * run time, and the tests also compile it for the host. */

#ifdef __CUDACC_RTC__
/* NVRTC has no standard headers, and is not given the graph's: this is what the formulas need. */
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
#include "ops/formulas.h"

/* The WIDTH neighbouring elements that a thread does, which one instruction loads or stores. */
typedef struct __attribute__((aligned(WIDTH * sizeof(real)))) {
    real at[WIDTH];
} reals;

typedef struct __attribute__((aligned(WIDTH))) {
    unsigned char at[WIDTH];
} flags;

typedef struct __attribute__((aligned(WIDTH * 2))) {
    unsigned short at[WIDTH];
} bf16s;

typedef union {
    float number;
    unsigned bits;
} float_bits;

WEFT_FORMULA float from_bf16(unsigned short rounded) {
    float_bits x;
    x.bits = (unsigned)rounded << 16;
    return x.number;
}

/* To nearest even. */
WEFT_FORMULA unsigned short to_bf16(float number) {
    float_bits x = {number};
    return number != number ? 0x7fc0 : (x.bits + 0x7fff + (x.bits >> 16 & 1)) >> 16;
}

typedef struct {
    void *of[OPERANDS]; /* the inputs and then the outputs */
} operands;
