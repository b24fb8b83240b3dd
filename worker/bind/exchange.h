/* The kernels of a plan's exchanges. */
#ifndef WEFT_WORKER_BIND_EXCHANGE_H
#define WEFT_WORKER_BIND_EXCHANGE_H

#include "comm/rows/tables.h"
#include "devices/kernel.h"

/* The kernels of the collectives. Their context is the worker's groups. */
extern const weft_backend weft_exchange_backend;

/* Of a fetch_rows, or of a reduce_scatter of selected rows. */
weft_table_exchange weft_table_exchange_of(const weft_executor *executor, weft_comm *group);

#endif
