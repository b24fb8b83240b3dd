/* Stacks of matrix products, by cuBLASLt where it has an algorithm and otherwise by weft's own. */
#ifndef WEFT_DEVICES_CUDA_PRODUCT_H
#define WEFT_DEVICES_CUDA_PRODUCT_H

#include "devices/cuda/layout.h"

typedef struct weft_product {
    weft_matrices matrices; /* without its pointers */
    weft_dtype dtype;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, y;
    cublasLtMatmulAlgo_t algorithm;
    bool found, has_epilogue;
} weft_product;

/* The caller has filled in `matrices`. Each pointer will be aligned to 16 bytes, or lie a multiple
 * of the stack's strides past one that is. */
WEFT_CHECKED weft_status weft_cuda_prepare_product(const weft_executor *executor, weft_arena *arena,
                                                   bool biased, weft_product *product);

WEFT_CHECKED weft_status weft_cuda_multiply(const weft_executor *executor,
                                            const weft_product *product, const void *a,
                                            const void *b, const void *bias, void *y);

/* In `prepare`: asks for an input as products take it, row-major and perhaps rounded. */
WEFT_CHECKED weft_status weft_cuda_ask_for_factor(weft_executor *executor, int input);

/* In `run`: the input in that form. A variable is rounded into scratch. */
WEFT_CHECKED weft_status weft_cuda_factor(weft_scratch *scratch, int input, const void **data);

#endif
