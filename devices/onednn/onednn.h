/* The oneDNN back end, which overrides portable kernels in float32 and bfloat16. */
#ifndef WEFT_DEVICES_ONEDNN_ONEDNN_H
#define WEFT_DEVICES_ONEDNN_ONEDNN_H

#include "devices/kernel.h"

extern const weft_backend weft_onednn_backend;

/* Refuses if the processor has no bfloat16 products. */
WEFT_CHECKED weft_status weft_onednn_check_bf16(void);

#endif
