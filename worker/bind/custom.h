/* Operators that the user has registered. Their kernels run on the host. */
#ifndef WEFT_WORKER_BIND_CUSTOM_H
#define WEFT_WORKER_BIND_CUSTOM_H

#include "worker/program.h"

/* Before any bind: the user's weft_operator by type. They must outlive the worker. */
void weft_worker_use_operators(weft_worker *worker, const weft_table *operators);

/* As weft_worker_attach, for such an operator. */
WEFT_CHECKED weft_status weft_attach_custom(weft_worker *worker, weft_bound *bound);
extern const weft_kernel_def weft_custom_kernel;

#endif
