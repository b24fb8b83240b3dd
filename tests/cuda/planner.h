/* The real cuDNN's plans for attention on an H100, on a host that has no GPU. */
#ifndef WEFT_TESTS_CUDA_PLANNER_H
#define WEFT_TESTS_CUDA_PLANNER_H

#include "devices/cuda/attention/sdpa.h"

#define PLANNER_API __attribute__((visibility("default")))

/* The bytes of the plan's workspace, or -1, with the reason, if cuDNN declines. */
PLANNER_API int64_t planned_workspace(const weft_sdpa_form *form, weft_sdpa_reason *reason);

#endif
