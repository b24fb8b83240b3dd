/* A stand-in for a GPU, which the CUDA module's own host code is linked with. It runs the bodies of
 * weft's kernels on the host, and has plain loops for the libraries' arithmetic. Descriptors are
 * made by the real cuBLASLt and cuDNN, and fused chains are compiled by the real NVRTC.
 *
 * Work is done as it is appended, unless it is captured: tests/streams/ is for order and waits.
 * It is set up through the environment:
 *
 *     STAND_IN_MEMORY   the bytes that the GPU has
 *     STAND_IN_DECLINES the libraries have no algorithm for "bias" or "gelu" epilogues, for "bf16"
 *                       convolutions, for fused "attention" or only its "attention_grad", or for
 *                       products with "vectors", or for "all" work
 *     STAND_IN_IDLE     no work is done, for preparing a model that is too large to run
 *     STAND_IN_LIST     the first step's launches are printed; see listing.h
 *     STAND_IN_REPORT   what it counted is printed at exit */
#ifndef WEFT_TESTS_CUDA_STAND_IN_H
#define WEFT_TESTS_CUDA_STAND_IN_H

#include "devices/cuda/backend.h"

typedef struct stand_in_counts {
    int64_t compiled, chains, products, convolutions, replays;
    int64_t attention_plans, attentions;
} stand_in_counts;

extern stand_in_counts counted;

/* For a mistake that a GPU would answer with a wrong number, a crash or a hang. */
#define REQUIRE(condition) ((condition) ? (void)0 : stand_in_abort(#condition, __FILE__, __LINE__))
_Noreturn void stand_in_abort(const char *condition, const char *file, int line);

/* Requires that the GPU is the calling thread's current one, as CUDA would else take another. */
void require_current(void);

/* Appends work, with a copy of its argument. */
void submit(cudaStream_t stream, void (*work)(const void *), const void *argument, size_t size);

bool declines(const char *what);

/* Requires that the bytes lie within one allocation of the GPU's memory. */
void require_on_device(const void *memory, size_t bytes);

/* An element of float32, float64 or bfloat16. */
double read_element(const void *memory, weft_dtype dtype, int64_t at);
/* Writes it, after adding `keep` times what it was, which is not read if that is 0. */
void blend_element(void *memory, weft_dtype dtype, int64_t at, double number, double keep);

/* To 11 significant bits, as tensor cores take a float32 factor. */
static inline double round_to_tf32(double x) {
    int exponent;
    double fraction = frexp(x, &exponent);
    return isfinite(x) ? ldexp(round(ldexp(fraction, 11)), exponent - 11) : x;
}

/* The modules of chains that are loaded now. Tests find it with dlsym. */
WEFT_API extern int stand_in_loaded_modules;

/* The name of a kernel that has not run, or NULL. It passes over the float64 instances, and the
 * kernels that only selected rows or a worker's passes reach. Tests find it with dlsym. */
WEFT_API const char *stand_in_idle_kernel(void);

#endif
