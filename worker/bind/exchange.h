/* The kernels of a plan's exchanges, for every device and transport. */
#ifndef WEFT_WORKER_BIND_EXCHANGE_H
#define WEFT_WORKER_BIND_EXCHANGE_H

#include "devices/kernel.h"

/* Its context is the worker. */
extern const weft_backend weft_exchange_backend;

/* Of an executor of any kernel: whether it is an exchange that reads its inputs until its wait. */
bool weft_exchange_holds_inputs(const weft_executor *executor);

/* Whether it is a gather, scatter or transfer whose wait frees memory: its inputs, or its scratch.
 */
bool weft_exchange_holds_memory(const weft_executor *executor);

#endif
