/* Puts back the NaN that oneDNN's max pooling and softmax lose. */
#ifndef WEFT_DEVICES_ONEDNN_NAN_REPAIR_H
#define WEFT_DEVICES_ONEDNN_NAN_REPAIR_H

#include "devices/kernel.h"

/* Each is a kernel's `run`: oneDNN's primitive, and then the repair if one is needed. */

/* oneDNN's maximum starts at the lowest finite number, and passes over NaN. */
WEFT_CHECKED weft_status weft_onednn_run_max_pool(weft_executor *executor);

/* oneDNN's softmax leaves a NaN in its own place, and gives the rest of its line zeros. */
WEFT_CHECKED weft_status weft_onednn_run_softmax(weft_executor *executor);

#endif
