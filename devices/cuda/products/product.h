/* Stacks of matrix products, by cuBLASLt where it has an algorithm and otherwise by weft's own. */
#ifndef WEFT_DEVICES_CUDA_PRODUCTS_PRODUCT_H
#define WEFT_DEVICES_CUDA_PRODUCTS_PRODUCT_H

#include "devices/cuda/layout.h"

typedef struct weft_product {
    weft_matrices matrices; /* without its pointers */
    /* The epilogue applies GELU's tanh form. Nothing else does, so such a product is of use only if
     * an algorithm is `found`. */
    bool applies_gelu, keeps_gelu_input;
    weft_dtype dtype; /* of the arithmetic */
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, y;
    cublasLtMatmulAlgo_t algorithm;
    bool found, adds_bias;
} weft_product;

/* A `supports`: the first two inputs have one type, which is bfloat16 if the result's is, and a
 * bias after them is not rounded. */
bool weft_cuda_takes_factors(const weft_executor *executor);

/* The caller has filled in `matrices` and the GELU's flags. Each pointer will be aligned to 16
 * bytes, or lie a multiple of the stack's strides past one that is. */
WEFT_CHECKED weft_status weft_cuda_prepare_product(const weft_executor *executor, weft_arena *arena,
                                                   bool biased, weft_product *product);

/* `bias` may be NULL. It has the type of the result if `adds_bias`, and else of the arithmetic.
 */
WEFT_CHECKED weft_status weft_cuda_multiply(const weft_executor *executor,
                                            const weft_product *product, const void *a,
                                            const void *b, const void *bias, void *y);

/* Says where the next weft_cuda_multiply keeps its GELU's input, which is like its result. */
WEFT_CHECKED weft_status weft_cuda_aim_gelu_input(const weft_product *product, void *memory);

#endif
