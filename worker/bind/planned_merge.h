/* The all-reduce of selected rows on a device with streams. */
#ifndef WEFT_WORKER_BIND_PLANNED_MERGE_H
#define WEFT_WORKER_BIND_PLANNED_MERGE_H

#include "devices/kernel.h"

/* Its context is the worker, and its node has been through weft_plan_rows. */
extern const weft_kernel_def weft_planned_merge_kernel;

#endif
