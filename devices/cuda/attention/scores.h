/* What the fused and the unfused attention share. */
#ifndef WEFT_DEVICES_CUDA_ATTENTION_SCORES_H
#define WEFT_DEVICES_CUDA_ATTENTION_SCORES_H

#include "devices/cuda/backend.h"

/* For any op of attention, whose q has this shape. The pointers are left NULL. */
weft_score_rules weft_cuda_score_rules(const weft_executor *executor, const weft_shape *q,
                                       int64_t keys);

/* In `run`: fills in the pointers. */
void weft_cuda_bind_score_rules(const weft_executor *executor, weft_score_rules *rules);

/* A tensor of queries by keys exists only in part, for a round of the work. Returns how many of
 * `count` pieces, of `bytes` each, a round takes: at least one, and evenly many. */
int64_t weft_cuda_round_size(const weft_executor *executor, int64_t count, int64_t bytes);

#endif
