/* The GPU's kernels for products and losses, in forms that the table of primitives lacks. */
#ifndef WEFT_TESTS_CUDA_PRODUCTS_H
#define WEFT_TESTS_CUDA_PRODUCTS_H

/* Returns the number of failures. */
int check_products(void);

#endif
