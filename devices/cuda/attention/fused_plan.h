/* Suiting a node of attention on views to cuDNN, and finding cuDNN's plan for it. */
#ifndef WEFT_DEVICES_CUDA_ATTENTION_FUSED_PLAN_H
#define WEFT_DEVICES_CUDA_ATTENTION_FUSED_PLAN_H

#include "devices/cuda/attention/scores.h"
#include "devices/cuda/attention/sdpa.h"
#include "ops/fused/views.h"

typedef struct weft_fused_plan {
    /* The whole node. The counts are there if the mask is one of keys alone. The keep mask has
     * only its sizes. */
    weft_sdpa_tensor tensors[WEFT_SDPA_SLOTS];
    weft_score_rules rules;
    weft_walk mask_rows; /* one for each row of the bias */
    /* A round, which is one call of cuDNN, takes whole samples, or some heads of one sample. */
    weft_sdpa_form round;
    const weft_sdpa_plan *sdpa;
    int64_t workspace_bytes;
} weft_fused_plan;

/* The view of a slot before WEFT_SDPA_LOGSUMEXP, and the operand that holds it. */
const weft_view *weft_cuda_view_of(const weft_executor *executor, int slot,
                                   const weft_operand **operand);

/* False if cuDNN cannot take the node. cuDNN's answers are kept for as long as the device is open,
 * so like layers share one plan. */
bool weft_cuda_plan_fused_attention(const weft_executor *executor, weft_fused_plan *plan);

#endif
