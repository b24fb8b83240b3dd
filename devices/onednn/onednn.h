/* The oneDNN back end, which overrides portable kernels in float32. */
#ifndef WEFT_DEVICES_ONEDNN_ONEDNN_H
#define WEFT_DEVICES_ONEDNN_ONEDNN_H

#include "devices/kernel.h"

extern const weft_backend weft_onednn_backend;

/* See weft_cpu_device_use_bf16. `context` is the back end's. */
WEFT_CHECKED weft_status weft_onednn_use_bf16(void *context);

#endif
