/* What other back ends need to know of the portable matrix product. */
#ifndef WEFT_DEVICES_CPU_PRODUCTS_MATMUL_H
#define WEFT_DEVICES_CPU_PRODUCTS_MATMUL_H

#include "devices/kernel.h"

/* Whether weft's microkernels compute this matmul faster than a library, which should decline it.
 */
bool weft_cpu_is_small_product(const weft_executor *executor);

#endif
