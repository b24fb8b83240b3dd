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

typedef struct {
    void *of[OPERANDS]; /* the inputs and then the outputs */
} operands;
