/* Refusals about where the samples lie. Each gives the flag that settles the doubt. */
#ifndef WEFT_ONNX_INTENT_SAMPLES_REFUSALS_H
#define WEFT_ONNX_INTENT_SAMPLES_REFUSALS_H

#include "onnx/intent/samples/axes.h"

/* Before rows are cut into batches, or joined from several ranks: refuses a rival axis. */
WEFT_CHECKED weft_status weft_check_sample_axis(weft_arena *arena, const weft_sample_axes *axes);

/* Before training or validating on `samples` rows in batches of at most `batch`. */
WEFT_CHECKED weft_status weft_check_batches(weft_arena *arena, const weft_sample_axes *axes,
                                            int64_t samples, int64_t batch);

/* Before the outputs of several batches are joined. */
WEFT_CHECKED weft_status weft_check_joining(weft_arena *arena, const weft_onnx_model *model,
                                            const weft_sample_axes *axes);

#endif
