/* The kernels of a plan's exchanges, for every device and transport. */
#ifndef WEFT_WORKER_BIND_EXCHANGE_H
#define WEFT_WORKER_BIND_EXCHANGE_H

#include "devices/kernel.h"

/* Its context is the worker. */
extern const weft_backend weft_exchange_backend;

#endif
