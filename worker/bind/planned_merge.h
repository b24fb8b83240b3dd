/* The all-reduce of selected rows at planned sizes, on a device with streams. */
#ifndef WEFT_WORKER_BIND_PLANNED_MERGE_H
#define WEFT_WORKER_BIND_PLANNED_MERGE_H

#include "devices/kernel.h"

/* Its context is the worker. It takes the nodes to which weft_plan_rows has given sizes. */
extern const weft_kernel_def weft_planned_merge_kernel;

#endif
