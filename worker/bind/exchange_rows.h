/* The kernels that exchange a table's rows. Their context is the worker. */
#ifndef WEFT_WORKER_BIND_EXCHANGE_ROWS_H
#define WEFT_WORKER_BIND_EXCHANGE_ROWS_H

#include "devices/kernel.h"

extern const weft_kernel_def weft_merge_rows_kernel; /* an all-reduce of selected rows */
extern const weft_kernel_def weft_fetch_rows_kernel; /* a lookup in a table that is split by row */
extern const weft_kernel_def weft_deliver_rows_kernel; /* a reduce-scatter of selected rows */

#endif
