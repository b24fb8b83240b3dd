/* Operators that the user has registered. Their kernels run on the host. */
#ifndef WEFT_WORKER_BIND_CUSTOM_H
#define WEFT_WORKER_BIND_CUSTOM_H

#include "worker/program.h"

/* Before any bind: the user's weft_operator by type. They must outlive the worker. */
void weft_worker_use_operators(weft_worker *worker, const weft_table *operators);

/* As weft_worker_attach, for such an operator. */
WEFT_CHECKED weft_status weft_attach_custom(weft_worker *worker, weft_bound *bound);

/* After the last bind, on a device with streams: allocates pinned memory for their operands. */
WEFT_CHECKED weft_status weft_allocate_operator_staging(weft_worker *worker);

#endif
